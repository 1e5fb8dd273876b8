"""Ranks, threads, launchers and progress."""
