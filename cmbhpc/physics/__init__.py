"""Spectra from first principles, and the points at which to compute them."""
