"""The CMB spectra of a primordial magnetic field. docs/magnetic.md has the equations."""
