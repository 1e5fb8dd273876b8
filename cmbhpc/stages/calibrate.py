"""`cmbhpc calibrate`: fit on the validation set, then judge on the test and external sets."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cmbhpc.analysis.calibration import INTERVALS, METHODS, Calibrators
from cmbhpc.analysis.familiarity import Familiarity
from cmbhpc.analysis.predictor import FIELD, Predictor
from cmbhpc.analysis.scores import accuracy, honesty
from cmbhpc.arrays import Array, Floats
from cmbhpc.box import Box
from cmbhpc.inference.sky_likelihood import Observation
from cmbhpc.loading import load_sphere
from cmbhpc.models.sphere import Moments
from cmbhpc.physics.designs import SpaceFilling
from cmbhpc.runtime.progress import progress
from cmbhpc.runtime.seeds import stream
from cmbhpc.sky.simulate import noise_levels
from cmbhpc.stages.generate_maps import Plan, draw_skies
from cmbhpc.stages.job import MAP_FIGURES, PREDICTIONS, Job
from cmbhpc.stages.sphere_inputs import Skies, ensure_bands
from cmbhpc.store.files import write_json
from cmbhpc.store.tensors import MODEL_FILE, save_tensors
from cmbhpc.training.response_fit import Measured

FORMAT_VERSION = 1
FEWEST_JUDGED = 10  # cosmologies
LEAST_THRESHOLD, NULL_PERCENTILE = 3.0, 99


def calibrate(job: Job) -> None:
    job.world.on_root(lambda: job.run.require(job.sphere))
    if job.skips(job.calibration, MODEL_FILE):
        return
    ensure_bands(job)
    with job.producing(job.calibration) as folder:
        if job.skips(job.calibration, MODEL_FILE):  # restored from superseded/
            return
        sphere, bands = load_sphere(job.run.folder(job.sphere)), Skies.of(job, job.bands)
        rows = range(bands.splits["validation"].start, len(bands.points))
        samples = job.settings.calibration.weight_samples
        raw = Skies.of(job, job.sphere.needs[0]).moments(job.world, sphere, rows, samples)

        validation = bands.splits["validation"]
        own, points = raw[: len(validation)], bands.points[validation]

        def fit() -> tuple[Calibrators, Familiarity]:
            given = own.mean, own.std, points[:, sphere.columns]
            known = Familiarity.fit(bands.response(job), bands.measured()[: validation.stop])
            return Calibrators.fit(*given, worth=_cosmologies(points) / len(points)), known

        method = job.settings.calibration.method
        predictor = Predictor(sphere, *job.world.on_root(fit), method, samples)
        null = None
        if FIELD in predictor.names and sphere.box[FIELD][0] == 0:
            # Half of them set the threshold, and the other half test it.
            empty, half = _without_field(job, predictor), job.settings.calibration.null_skies
            highest = float(np.percentile(predictor.significance(empty[:half]), NULL_PERCENTILE))
            predictor = predictor.with_threshold(
                max(LEAST_THRESHOLD, highest), predictor.calibrated(own), points[:, sphere.columns]
            )
            null = {
                "skies": len(empty.mean) - half,
                "threshold": predictor.threshold,
                "false_detections": int(predictor.detects(empty[half:]).sum()),
            }
        if job.world.is_root:
            _judge(job, predictor, bands, raw, null, folder)


def _cosmologies(points: Floats) -> int:
    return len(np.unique(points, axis=0))


def _without_field(job: Job, predictor: Predictor) -> Moments:
    """On every rank: predictions for twice `calibration.null_skies` fresh skies."""
    count, box, maps = job.settings.calibration.null_skies, job.sky_box, job.settings.maps
    no_field = Box(box.without(FIELD).ranges, box.fixed | {FIELD: 0.0})
    design = SpaceFilling("random", no_field, 2 * count, job.settings.seed, "null")
    single = maps.model_copy(update={"realisations": 1, "patches": min(maps.patches, 1)})
    plan, sphere = Plan(single, design, design), predictor.sphere
    templates = predictor.familiarity.response.templates
    mine, features = np.array_split(np.arange(2 * count), job.world.size)[job.world.rank], []
    with progress("skies without a field", len(mine), show=job.world.is_root) as report:
        for done, sky in enumerate(mine.tolist(), start=1):
            drawn = draw_skies(plan, templates, sphere.footprint.mask, sky, sky + 1).columns
            if drawn:
                features.append(predictor.read(drawn["maps"][0], int(drawn["patch"][0]))[1])
            report(done)
    gathered = [row for part in job.world.from_every_rank(features) for row in part]
    return predictor.calibrated(sphere.moments(np.vstack(gathered), predictor.weight_samples))


def _judge(
    job: Job,
    predictor: Predictor,
    bands: Skies,
    raw: Moments,
    null: dict[str, Any] | None,
    folder: Path,
) -> None:
    first, start = bands.splits["validation"].start, bands.splits["test"].start
    raw, rows = raw[start - first :], bands.measured()[start:]
    found, fisher = predictor.calibrated(raw), _fisher(job, predictor, rows.points)
    refused = np.array(
        [bool(predictor.objections(rows[i : i + 1], found.mean[i])) for i in range(len(rows))]
    )
    tested = len(bands.splits["test"])
    sets = {"test": slice(tested), "external": slice(tested, None), "unseen": slice(None)}
    result = {
        "format_version": FORMAT_VERSION,
        "network": predictor.sphere.architecture.network,
        "targets": predictor.names,
        "method": predictor.method,
        "variance_scaling": predictor.calibrators.scaling.tolist(),
        "null": null,
        "sets": {
            name: _scores(job, predictor, raw[part], rows[part], fisher[part], refused[part])
            for name, part in sets.items()
            if _cosmologies(rows.points[part]) >= FEWEST_JUDGED
        },
    }
    truth = rows.points[:, predictor.sphere.columns]
    arrays = {"truth": truth, "mean": found.mean, "covariance": found.covariance, "fisher": fisher}
    save_tensors(folder / PREDICTIONS, arrays, {"first_row": start})
    job.run.remove(MAP_FIGURES)
    write_json(job.run.path / "results/sphere.json", result)
    calibrated_on = _cosmologies(bands.points[bands.splits["validation"]])
    notes = (
        _set_up(job, bands),
        f"Calibrated on {calibrated_on:,} cosmologies; {_summary(result)}.",
    )
    checksum = save_tensors(folder / MODEL_FILE, *replace(predictor, notes=notes).to_stored())
    job.finish(job.calibration, checksum, _summary(result))


def _fisher(job: Job, predictor: Predictor, points: Floats) -> Floats:
    """The Fisher covariance of the targets at each point."""
    footprint, columns = predictor.sphere.footprint, predictor.sphere.columns
    templates = predictor.familiarity.response.templates
    observation = Observation.of(templates, job.settings.maps, int(footprint.band_edges[-1]) - 1)
    distinct, which = np.unique(points, axis=0, return_inverse=True)
    share, size = footprint.sky_fraction, points.shape[1]
    found = np.reshape(
        [observation.fisher_covariance(p, share) for p in distinct], (-1, size, size)
    )
    return np.asarray(found[which][:, columns][:, :, columns])


def _scores(
    job: Job, predictor: Predictor, raw: Moments, rows: Measured, fisher: Floats, refused: Array
) -> dict[str, Any]:
    sphere, found = predictor.sphere, predictor.calibrated(raw)
    truth, limit = rows.points[:, sphere.columns], np.diagonal(fisher, axis1=1, axis2=2)
    epistemic = np.diagonal(found.epistemic, axis1=1, axis2=2)
    scores = accuracy(raw.mean, truth, sphere.widths) | {
        "cosmologies": _cosmologies(rows.points),
        "rows": len(rows),
        "refused": int(refused.sum()),
        "fisher_r2": (1 - limit.mean(axis=0) / truth.var(axis=0)).tolist(),
        "std_over_fisher": np.median(found.std / np.sqrt(limit), axis=0).tolist(),
        "epistemic_share": np.median(epistemic / found.std**2, axis=0).tolist(),
    }
    for level, ends in zip(INTERVALS, predictor.intervals(found), strict=True):
        inside = (ends[..., 0] <= truth) & (truth <= ends[..., 1])
        scores[f"coverage_{level}"] = inside.mean(axis=0).tolist()
    for method in METHODS:
        covariance, rng = (
            predictor.calibrated(raw, method).covariance,
            stream(job.settings.seed, "tarp"),
        )
        scores[method] = honesty(raw.mean, covariance, truth, sphere.widths, rng)
    if predictor.threshold is not None:
        limited = ~predictor.detects(found)
        holds = inside[:, predictor.names.index(FIELD)]
        scores["upper_limits"] = {"rows": int(limited.sum()), "hold": int(holds[limited].sum())}
    return scores


def _set_up(job: Job, bands: Skies) -> str:
    maps, mask = job.settings.maps, bands.footprint.mask
    masked = "no mask" if mask is None else f"a mask that keeps {mask.mean():.1%}"
    if mask is not None and not np.isin(mask, (0, 1)).all():
        masked += ", whose weights are applied here and must not be in the map already"
    noise = " and ".join(f"{level:.3g}" for level in noise_levels(maps.noise))
    return (
        f"Trained at nside {maps.nside} to ell = {maps.band_limit}, with a beam of {maps.beam:g}"
        f" arcmin, {'the' if maps.pixel_window else 'no'} pixel window, noise of {noise} muK arcmin"
        f" in I and in Q and U, and {masked}."
    )


def _summary(result: dict[str, Any]) -> str:
    if not (unseen := result["sets"].get("unseen")):
        return "not judged, since the test and external sets are too small"
    inner, outer = (unseen[f"coverage_{level}"] for level in INTERVALS)
    return (
        f"on {unseen['cosmologies']:,} unseen cosmologies, mean R^2 {np.mean(unseen['r2']):.3f};"
        f" 68% intervals cover {min(inner):.1%} to {max(inner):.1%},"
        f" and 95% intervals {min(outer):.1%} to {max(outer):.1%}"
    )
