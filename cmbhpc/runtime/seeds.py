"""Independent random streams from one seed."""

import zlib

import numpy as np


def seed_sequence(seed: int, purpose: str, *counters: int) -> np.random.SeedSequence:
    return np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()), *counters))


def stream(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Random numbers that depend on these arguments alone: not on the rank, nor on past draws."""
    return np.random.default_rng(seed_sequence(seed, purpose, *counters))
