"""The map pipeline's part of `cmbhpc report`."""

from cmbhpc.report.sphere_figures import draw_exact, draw_recovery, draw_reliability
from cmbhpc.report.sphere_tables import exact_table, score_parts
from cmbhpc.report.tables import Part, Picture
from cmbhpc.stages.job import PREDICTIONS, Job
from cmbhpc.store.files import read_json
from cmbhpc.store.tensors import load_tensors

SHOWN_SKIES = 4


def report_maps(job: Job) -> list[Part]:
    folder = job.run.path / "results"
    if not ((folder / "sphere.json").is_file() and job.is_done(job.calibration)):
        return []
    result = read_json(folder / "sphere.json")
    parts: list[Part] = [*score_parts(result)]
    if "unseen" not in result["sets"]:
        return parts
    predictions, facts = load_tensors(job.run.folder(job.calibration) / PREDICTIONS)
    draw_recovery(folder / "recovery", result, predictions)
    draw_reliability(folder / "reliability", result)
    parts += [
        Picture("recovery", "Predicted against true on unseen skies, with calibrated errors."),
        Picture("reliability", "Calibration on unseen skies: honest errors follow the diagonal."),
    ]
    if (folder / "exact.json").is_file() and job.is_done(job.exact):
        exact, skies = read_json(folder / "exact.json"), []
        for sky in exact["skies"][:SHOWN_SKIES]:
            if sky["problems"]:
                parts.append(
                    f"The exact chain of {sky['name']} is NO RESULT: {'; '.join(sky['problems'])}"
                )
                continue
            row = {
                key: array[sky["row"] - facts["first_row"]] for key, array in predictions.items()
            }
            parts.append(exact_table(sky, exact["lmax"], result["targets"], row))
            skies.append((sky, row))
        if skies:
            chains = job.run.path / "chains/exact"
            draw_exact(folder / "exact", chains, exact["lmax"], result["targets"], skies)
            parts.append(Picture("exact", "The network beside the exact posterior and the limit."))
    return parts
