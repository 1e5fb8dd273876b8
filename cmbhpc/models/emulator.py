"""A polynomial emulator: cosmological parameters to lensed spectra at every multipole."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cmbhpc.arrays import Array, Floats
from cmbhpc.box import Box
from cmbhpc.interpolation.polynomial import Polynomial
from cmbhpc.interpolation.spline import Spline
from cmbhpc.spectra import Spectra, from_logs

# Below this multipole reionisation changes EE a hundredfold, so it is fitted in logarithms.
# From it upwards the spectra are linear in the polynomial, which lets a likelihood fold them.
SPLIT_ELL = 30
NOT_IN_ACOUSTIC_SCALE = ("tau", "logA", "ns", "r")


def reionisation_variables(box: Box, points: Floats, others: Floats | None = None) -> Floats:
    """The points, or `others`, with sqrt(1 + z_re) in the column of tau or else of ombh2.

    That number sets the multipoles of the reionisation bump and its ripples. It is taken up to a
    factor, as in matter domination.
    """
    variables = (points if others is None else others).copy()
    if name := next((name for name in ("tau", "ombh2") if name in box.ranges), None):
        tau, ombh2, omch2 = (box.column(points, name) for name in ("tau", "ombh2", "omch2"))
        variables[:, box.names.index(name)] = np.cbrt(tau * np.sqrt(ombh2 + omch2) / ombh2)
    return variables


@dataclass(frozen=True, eq=False)
class Coordinates:
    """The variables in which spectra are nearly polynomial: ln(theta_star) in place of H0."""

    box: Box
    acoustic: Polynomial

    @staticmethod
    def acoustic_columns(box: Box) -> list[int]:
        """The columns on which theta_star depends; where there is none, any will do."""
        return [i for i, name in enumerate(box.names) if name not in NOT_IN_ACOUSTIC_SCALE] or [0]

    @cached_property
    def _columns(self) -> list[int]:
        return self.acoustic_columns(self.box)

    def log_theta(self, points: Floats) -> Floats:
        return self.acoustic(points[:, self._columns])[:, 0]

    def amplitude(self, points: Floats) -> Floats:
        """10^10 As exp(-2 tau), to which the unlensed small-scale spectra are proportional."""
        return np.exp(self.box.column(points, "logA") - 2 * self.box.column(points, "tau"))

    def __call__(self, points: Floats) -> Floats:
        if "H0" not in self.box.ranges:
            return points
        variables = points.copy()
        variables[:, self.box.names.index("H0")] = self.log_theta(points)
        return variables


@dataclass(frozen=True, eq=False)
class Emulator:
    """Lensed TT, TE and EE anywhere in a box.

    Attributes
    ----------
    large_scales
        Maps `reionisation_variables` to `to_logs` of the spectra below `SPLIT_ELL`.
    small_scales, basis
        From `SPLIT_ELL` up, spectra = amplitude * small_scales @ basis (components, 3, ell).
    error
        What was measured on CAMB spectra that the fit never saw.
    """

    coordinates: Coordinates
    large_scales: Spline
    small_scales: Polynomial
    basis: Floats
    error: dict[str, float] = field(default_factory=dict)

    @property
    def domain(self) -> Box:
        return self.coordinates.box

    @property
    def box(self) -> dict[str, tuple[float, float]]:
        """The range of each parameter, {name: (low, high)}."""
        return dict(self.domain.ranges)

    @property
    def ell(self) -> Array:
        return np.arange(2, SPLIT_ELL + self.basis.shape[-1])

    def spectra(self, parameters: Mapping[str, ArrayLike]) -> Spectra:
        """Spectra for named scalars or arrays, which broadcast.

        Raises
        ------
        OutsideBoxError
            If any point is outside the box.
        """
        shaped = self.domain.points(parameters)
        points = shaped.reshape(-1, shaped.shape[-1])
        components = self.components(points)
        logs = self.large_scales(reionisation_variables(self.domain, points))
        ell, large = self.ell, SPLIT_ELL - 2
        stacked = np.empty((len(points), 3, len(ell)))
        stacked[..., :large] = from_logs(logs.reshape(-1, 3, large))
        for kind in range(3):
            np.matmul(components, self.basis[:, kind], out=stacked[:, kind, large:])
        return Spectra.from_stacked(ell, stacked.reshape(*shaped.shape[:-1], 3, len(ell)))

    def components(self, points: Floats) -> Floats:
        """The weights (n, components) of `basis_spectra`. The points are not checked."""
        weights = self.small_scales(self.coordinates(points))
        weights *= self.coordinates.amplitude(points)[:, None]
        return weights

    def basis_spectra(self) -> Spectra:
        """From `SPLIT_ELL` up, every spectrum is a weighted sum of these."""
        return Spectra.from_stacked(self.ell[SPLIT_ELL - 2 :], self.basis)

    def to_stored(self) -> tuple[dict[str, Array], dict[str, Any]]:
        arrays = (
            self.coordinates.acoustic.to_arrays("acoustic")
            | self.large_scales.to_arrays("large_scales")
            | self.small_scales.to_arrays("small_scales")
        )
        facts = {"model": "emulator", "box": self.domain.to_json(), "error": self.error}
        return arrays | {"basis": self.basis}, facts

    @classmethod
    def from_stored(cls, arrays: Mapping[str, Array], facts: Mapping[str, Any]) -> Emulator:
        return cls(
            Coordinates(Box.from_json(facts["box"]), Polynomial.from_arrays(arrays, "acoustic")),
            Spline.from_arrays(arrays, "large_scales"),
            Polynomial.from_arrays(arrays, "small_scales"),
            arrays["basis"],
            facts["error"],
        )
