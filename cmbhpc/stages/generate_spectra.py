"""`cmbhpc generate spectra`, `binned` and `surveys`: rows from CAMB or from the emulator."""

from collections.abc import Callable
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from cmbhpc.arrays import Array, Floats
from cmbhpc.loading import load_emulator
from cmbhpc.parameters import COSMOLOGY
from cmbhpc.physics.designs import Design, OneAtATime, SpaceFilling
from cmbhpc.physics.surveys import SURVEYS
from cmbhpc.spectra import KINDS, Spectra
from cmbhpc.stages.analysis_products import survey_design, survey_product
from cmbhpc.stages.job import Job
from cmbhpc.stages.shards import generate
from cmbhpc.store.run import Product
from cmbhpc.store.shards import Rows

EMULATED_SHARD_ROWS = 25_000
UNITS = {
    **{name: parameter.unit for name, parameter in COSMOLOGY.items()},
    **dict.fromkeys(KINDS, "muK^2"),
    "theta_star": "0.01 rad",
    "index": "",
}


def generate_spectra(job: Job) -> None:
    settings, chosen = job.settings, job.settings.spectra
    design: Design = SpaceFilling(chosen.design, job.box, chosen.rows, settings.seed, "spectra")
    if chosen.design == "one-at-a-time":
        design = OneAtATime(job.box, chosen.grid_points, chosen.centre)
    if settings.camb.lmax >= job.binning.ell[-1]:
        _ = job.experiment  # makes the simulated sky, so that training needs no CAMB
    ell = np.arange(2, settings.camb.lmax + 1)
    generate(
        job,
        job.spectra,
        partial(_camb_rows, job, design, lambda sky: {kind: getattr(sky, kind) for kind in KINDS}),
        rows=design.rows,
        shard_rows=chosen.shard_rows or _camb_shard_rows(design),
        row_bytes=12 * len(ell),
        units=UNITS,
        constants={"ell": ell},
        facts={"source": "camb", "content": "lensed D_ell", "box": job.box.to_json()},
    )


def generate_binned(job: Job) -> None:
    chosen = job.settings.binned
    design = SpaceFilling(chosen.design, job.box, chosen.rows, job.settings.seed, "binned")
    emulated = chosen.source == "emulator"
    _generate_band_powers(job, job.binned, design, emulated=emulated, shard_rows=chosen.shard_rows)


def generate_surveys(job: Job) -> None:
    for name in SURVEYS:
        _generate_band_powers(job, survey_product(job, name), survey_design(job, name))


def _generate_band_powers(
    job: Job,
    product: Product,
    design: Design,
    *,
    emulated: bool = False,
    shard_rows: int | None = None,
) -> None:
    binning = job.binning
    binning.check_lmax(job.settings.emulator.lmax if emulated else job.settings.camb.lmax)
    generate(
        job,
        product,
        _emulated_rows(job, design)
        if emulated
        else partial(_camb_rows, job, design, lambda sky: binning.split(binning(sky))),
        rows=design.rows,
        shard_rows=shard_rows or (EMULATED_SHARD_ROWS if emulated else _camb_shard_rows(design)),
        row_bytes=4 * binning.size + 8 * (len(design.box.names) + 1),
        units=UNITS,
        constants={f"ell_{kind}": binning.centres[kind] for kind in KINDS},
        facts={
            "source": "emulated" if emulated else "camb",
            "content": "lensed band powers, as D_ell",
            "box": design.box.to_json(),
        },
    )


def _camb_shard_rows(design: Design) -> int:
    """Small enough to keep every rank busy to the end, and to lose little to a kill."""
    return min(max(design.rows // 80, 1), 1000)


def _labels(design: Design, index: Array, points: Floats) -> dict[str, Array]:
    return {"index": index, **design.box.named(points)}


def _camb_rows(
    job: Job,
    design: Design,
    to_columns: Callable[[Spectra], dict[str, Floats]],
    start: int,
    stop: int,
) -> Rows:
    from cmbhpc.physics.boltzmann import CambFailure, solve

    points = design.points(start, stop)
    kept, rows, failures = [], [], []
    for offset, point in enumerate(points):
        cosmology = design.box.cosmology(point)
        try:
            sky, theta_star = solve(cosmology, **job.settings.camb.model_dump())
        except CambFailure as error:
            failures.append({"index": start + offset, "point": cosmology, "reason": str(error)})
            continue
        kept.append(offset)
        single = {kind: power.astype(np.float32) for kind, power in to_columns(sky).items()}
        rows.append(single | {"theta_star": np.array(theta_star)})
    if not rows:
        return Rows({}, failures)
    columns = {name: np.stack([row[name] for row in rows]) for name in rows[0]}
    return Rows(_labels(design, start + np.array(kept), points[kept]) | columns, failures)


def _emulated_rows(job: Job, design: Design) -> Callable[[int, int], Rows]:
    job.world.on_root(lambda: job.run.require(job.emulator))
    emulator = load_emulator(job.run.folder(job.emulator))
    basis = job.binning(emulator.basis_spectra())

    def compute(start: int, stop: int) -> Rows:
        points = design.points(start, stop)
        band_powers = np.empty((len(points), basis.shape[1]), np.float32)
        with threadpool_limits(1):  # the last bit of a BLAS sum can depend on the threads
            for first in range(0, len(points), 500):  # pieces that stay in the cache
                piece = slice(first, first + 500)
                band_powers[piece] = emulator.components(points[piece]) @ basis
        labels = _labels(design, np.arange(start, stop), points)
        return Rows(labels | job.binning.split(band_powers))

    return compute
