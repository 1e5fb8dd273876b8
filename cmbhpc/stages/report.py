"""`cmbhpc report`: whatever the run has finished with its present settings."""

from dataclasses import asdict, replace
from typing import Any

from cmbhpc.loading import load_cvae, load_emulator
from cmbhpc.report.speed import compare_speeds
from cmbhpc.report.tables import accuracy_table, parameter_table, show, speed_table, verdict
from cmbhpc.report.triangle import draw_triangle
from cmbhpc.runtime.seeds import stream
from cmbhpc.runtime.world import World
from cmbhpc.stages.commands import THEORIES
from cmbhpc.stages.job import REPORT_FILES, Job
from cmbhpc.stages.report_maps import report_maps
from cmbhpc.stages.train_emulator import camb_rows
from cmbhpc.store.files import read_json, write_json
from cmbhpc.store.tensors import MODEL_FILE


def report(job: Job) -> None:
    if not job.world.is_root:
        return
    job, folder = replace(job, world=World()), job.run.path / "results"
    has_maps = report_maps(job)
    results = {
        theory: read_json(folder / f"{theory}.json")
        for theory in THEORIES
        if job.is_done(job.chain(theory)) and (folder / f"{theory}.json").is_file()
    }
    accuracy, speeds = _accuracy(job), compare_speeds(results)
    job.run.remove(REPORT_FILES)
    if not (results or accuracy):
        if not has_maps:
            show(f"{job.run.path} has nothing to report with these settings: see `cmbhpc status`")
        return
    write_json(folder / "report.json", {"accuracy": accuracy, "speed": [*map(asdict, speeds)]})
    if accuracy:
        show(accuracy_table(accuracy))
    if results:
        show(speed_table(speeds))
    if any(speed.rate_is_projected for speed in speeds):
        hours = job.settings.sample.camb.min_ess / (speeds[-1].ess_per_core_second or 0) / 3600
        show(
            "\nProjected: from CAMB's measured time an evaluation and the surrogate's evaluations"
            f" an effective sample. {job.settings.sample.camb.min_ess:g} effective samples would"
            f" take CAMB a projected {60 * hours:.0f} core-minutes."
        )
    show("", *(f"{theory}: {verdict(result)}" for theory, result in results.items()))
    if accepted := [result for result in results.values() if result["accepted"]]:
        roots = {
            result["theory"]: job.run.path / "chains" / result["theory"] for result in accepted
        }
        title = accepted[0]["data"].removeprefix("a ")
        draw_triangle(roots, folder / "triangle", title=title, truth=job.truth)
        show(parameter_table(accepted), f"\nTriangle plot: {folder / 'triangle.png'}")
    if job.truth:
        show("The sky is simulated. For the real one: cmbhpc fetch planck2018, then --planck DIR")


def _accuracy(job: Job) -> dict[str, Any]:
    """Both surrogates against the CAMB spectra that neither has seen, over all of the bins."""
    ready = [
        product.name
        for product in (job.emulator, job.cvae)
        if job.is_done(product) and (job.run.folder(product) / MODEL_FILE).is_file()
    ]
    if not (ready and job.is_done(job.spectra) and job.settings.spectra.design != "one-at-a-time"):
        return {}
    points, spectra, _ = camb_rows(job, held_out=True)
    experiment, clean, errors = job.experiment, job.binning(spectra), {}
    if "emulator" in ready:
        emulated = load_emulator(job.run.folder(job.emulator)).spectra(job.box.named(points))
        errors["emulator"] = experiment.error_figures(job.binning(emulated), clean)
    if "cvae" in ready:
        from cmbhpc.training.cvae_objective import measure_error

        cvae, rng = load_cvae(job.run.folder(job.cvae)), stream(job.settings.seed, "report")
        measured = measure_error(cvae, experiment, points, clean, rng=rng)
        errors |= {f"cvae, {path}": figures for path, figures in measured.items()}
    return {"spectra": len(points), "bins": job.binning.size, "delta_chi2": errors}
