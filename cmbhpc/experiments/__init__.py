"""Measured band powers: binning, covariance and readers."""
