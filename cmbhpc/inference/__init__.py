"""Posteriors, ensemble MCMC and the checks that a result must pass."""
