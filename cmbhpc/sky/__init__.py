"""HEALPix skies: I, Q and U in muK, NESTED, with HEALPix's own (COSMO) sign of U."""
