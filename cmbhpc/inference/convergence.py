"""Whether ensembles have converged. Samples have the shape (steps, ensembles, walkers, names)."""

from dataclasses import dataclass

import numpy as np
from scipy import fft

from cmbhpc.arrays import Floats

BURN_IN = 0.25
KEPT_AUTOCORRELATION_TIMES = 15  # so the burn-in is at least five
SOKAL_WINDOW = 5
FEWEST_STEPS = 8


def after_burn_in(chain: Floats) -> Floats:
    return chain[int(np.ceil(BURN_IN * len(chain))) :]


def autocorrelation_time(samples: Floats) -> Floats:
    """The integrated time of each parameter, in steps, with Sokal's window.

    Walkers are measured about their common mean. Their own means would hide a walker that lingers
    apart, and would bias the time low in a short chain.
    """
    steps = len(samples)
    walkers = samples.reshape(steps, -1, samples.shape[-1]).T
    centred = np.ascontiguousarray(walkers - walkers.mean(axis=(1, 2), keepdims=True), np.float32)
    length = fft.next_fast_len(2 * steps, real=True)
    power = (np.abs(fft.rfft(centred, length)) ** 2).mean(axis=1, dtype=float)
    covariance = fft.irfft(power, length)[:, :steps] / np.arange(steps, 0, -1)
    times = 2 * np.cumsum(covariance, axis=1) / np.maximum(covariance[:, :1], 1e-300) - 1
    closed = np.arange(steps) >= SOKAL_WINDOW * times
    at_window = times[np.arange(len(times)), closed.argmax(axis=1)]
    return np.asarray(np.where(closed.any(axis=1), at_window, times.max(axis=1)).clip(min=1.0))


def split_rhat(samples: Floats) -> Floats:
    """R-hat of each parameter, between the first and second halves of every ensemble.

    The walkers of an ensemble are not independent, so each half counts as one chain. The larger of
    the plain and the folded statistic is taken, which also sees unequal widths (Vehtari et al.
    2021, Bayesian Analysis 16, 667).
    """
    half, (_, ensembles, _, names) = len(samples) // 2, samples.shape
    halves = samples[len(samples) - 2 * half :].reshape(2, half, *samples.shape[1:])
    chains = halves.transpose(4, 0, 2, 1, 3).reshape(names, 2 * ensembles, -1)
    folded = np.abs(chains - chains.mean(axis=(1, 2), keepdims=True))
    ratios = [
        each.mean(axis=2).var(axis=1, ddof=1) / np.maximum(each.var(axis=2).mean(axis=1), 1e-300)
        for each in (chains, folded)
    ]
    return np.asarray(np.sqrt(1 + np.maximum(*ratios)))


@dataclass(frozen=True)
class Diagnosis:
    """The worst figures over the parameters, after burn-in."""

    steps: int
    autocorrelation_time: float
    ess: float
    rhat: float
    stuck_walkers: int

    @classmethod
    def of(cls, chain: Floats) -> Diagnosis:
        kept = after_burn_in(chain)
        if len(kept) < FEWEST_STEPS:
            return cls(len(chain), float(len(chain)), 0.0, 0.0, 0)
        time = float(autocorrelation_time(kept).max())
        stuck = int((kept[0] == kept[-1]).all(axis=-1).sum())
        return cls(len(chain), time, kept[..., 0].size / time, float(split_rhat(kept).max()), stuck)

    @property
    def _least_steps(self) -> float:
        return KEPT_AUTOCORRELATION_TIMES * self.autocorrelation_time / (1 - BURN_IN)

    @property
    def reliable(self) -> bool:
        """Whether the chain is long enough for its own figures to be believed."""
        return self.steps >= self._least_steps

    def shortfalls(self, *, min_ess: float, max_rhat: float) -> list[str]:
        """What stands between this chain and convergence."""
        if not self.reliable:
            return [f"{self.steps} steps are too few to measure convergence"]
        checks = {
            f"{self.ess:.0f} effective samples of {min_ess:g}": self.ess >= min_ess,
            f"R-hat is {self.rhat:.4f}, above {max_rhat:g}": self.rhat <= max_rhat,
            f"{self.stuck_walkers} walkers never moved": self.stuck_walkers == 0,
        }
        return [problem for problem, passed in checks.items() if not passed]

    def steps_needed(self, *, min_ess: float) -> float:
        """A guess at the length of the converged chain."""
        return max(self._least_steps, self.steps * min_ess / max(self.ess, 1.0))

    def steps_wanted(self, *, min_ess: float) -> int:
        """How far to go before the next look: from a tenth more steps to twice as many."""
        missing = 1.05 * self.steps_needed(min_ess=min_ess) - self.steps
        return int(np.clip(missing, 0.1 * self.steps + 1, self.steps))
