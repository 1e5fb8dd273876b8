"""Fitting the emulator, and the DDP loop that trains the networks."""
