"""Posteriors: the likelihood, emcee ensembles in pools, and the verdict on a chain."""
