"""The expansion and the ionisation, from CAMB, as the Boltzmann solver needs them."""

from collections.abc import Mapping
from dataclasses import dataclass

import camb
import numpy as np
from scipy.integrate import cumulative_simpson
from scipy.interpolate import CubicSpline

from cmbhpc.arrays import Floats
from cmbhpc.physics.magnetic.hierarchy import OPACITY
from cmbhpc.physics.magnetic.universe import background_parameters

START = 0.01  # Mpc of conformal time
TABLE_ROWS = 30_000


@dataclass(frozen=True, eq=False)
class History:
    """Conformal times are in Mpc. The columns of `table` are named in `hierarchy`."""

    log_times: Floats
    table: Floats
    depth: Floats
    today: float
    last_scattering: float

    @classmethod
    def of(cls, cosmology: Mapping[str, float]) -> History:
        data = camb.get_background(background_parameters(cosmology))
        matter, radiation = data.grhoc + data.grhob, data.grhog + data.grhornomass

        def hubble(a: Floats) -> Floats:
            return np.asarray(np.sqrt((radiation + matter * a + data.grhov * a**4) / 3) / a)

        # Integrated here, because a compensated mode must cancel against this very expansion.
        log_a = np.linspace(np.log(1e-14), 0, 6000)
        rate = hubble(np.exp(log_a))
        clock = cumulative_simpson(1 / rate, x=log_a, initial=0) + 1 / rate[0]
        log_times = np.linspace(np.log(START), np.log(clock[-1]), TABLE_ROWS)
        times, a = np.exp(log_times), np.exp(CubicSpline(np.log(clock), log_a)(log_times))
        # Early on the plasma is fully ionised, and CAMB's table may not reach so far back.
        known = times.clip(1.0, data.tau0 * (1 - 1e-9))
        thermal = data.get_background_time_evolution(known, ["opacity", "cs2b"])
        growth = np.maximum(np.interp(0.0, log_times, a) / a, 1.0)
        densities = [data.grhoc / a, data.grhob / a, data.grhog / a**2, data.grhornomass / a**2]
        opacity, sound = thermal["opacity"] * growth**2, thermal["cs2b"] * growth
        depth = cumulative_simpson((opacity * times)[::-1], x=-log_times[::-1], initial=0)[::-1]
        table = np.column_stack([hubble(a), *densities, opacity, sound])
        return cls(log_times, table, depth, float(clock[-1]), float(data.tau_maxvis))

    def transparency(self, times: Floats) -> Floats:
        """exp(-optical depth)."""
        return np.exp(-np.interp(np.log(times), self.log_times, self.depth))

    def visibility(self, times: Floats) -> Floats:
        opacity = np.interp(np.log(times), self.log_times, self.table[:, OPACITY])
        return np.asarray(opacity * self.transparency(times))

    def time_at_depth(self, depth: float) -> float:
        return float(np.exp(np.interp(-depth, -self.depth, self.log_times)))
