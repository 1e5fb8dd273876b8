"""The map pipeline's part of `cmbhpc report`."""

from cmbhpc.report.sphere_figures import draw_exact, draw_recovery, draw_reliability
from cmbhpc.report.sphere_tables import exact_table, score_parts
from cmbhpc.report.tables import show
from cmbhpc.stages.job import MAP_FIGURES, PREDICTIONS, Job
from cmbhpc.store.files import read_json
from cmbhpc.store.tensors import load_tensors

SHOWN_SKIES = 4


def report_maps(job: Job) -> bool:
    """Say whether there was anything to report."""
    folder = job.run.path / "results"
    job.run.remove(MAP_FIGURES)
    if not ((folder / "sphere.json").is_file() and job.is_done(job.calibration)):
        return False
    result = read_json(folder / "sphere.json")
    show(*score_parts(result))
    if "unseen" not in result["sets"]:
        return True
    predictions, facts = load_tensors(job.run.folder(job.calibration) / PREDICTIONS)
    draw_recovery(folder / "recovery", result, predictions)
    draw_reliability(folder / "reliability", result)
    if (folder / "exact.json").is_file() and job.is_done(job.exact):
        exact, skies = read_json(folder / "exact.json"), []
        for sky in exact["skies"][:SHOWN_SKIES]:
            if sky["problems"]:
                show(f"The exact chain of {sky['name']} is NO RESULT: {'; '.join(sky['problems'])}")
                continue
            row = {
                key: array[sky["row"] - facts["first_row"]] for key, array in predictions.items()
            }
            show(exact_table(sky, exact["lmax"], result["targets"], row))
            skies.append((sky, row))
        if skies:
            chains = job.run.path / "chains/exact"
            draw_exact(folder / "exact", chains, exact["lmax"], result["targets"], skies)
    figures = sorted(p for pattern in MAP_FIGURES for p in job.run.path.glob(pattern))
    show(f"\nFigures: {', '.join(str(path) for path in figures if path.suffix == '.png')}")
    return True
