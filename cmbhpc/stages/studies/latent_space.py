"""Where cosmologies lie in the latent space: figures 6 to 8, 10 and 11 of the paper."""

import numpy as np

from cmbhpc.analysis.dependence import dependence as measure_dependence
from cmbhpc.analysis.discrimination import FALSE_ALARMS, class_distances, discriminate
from cmbhpc.analysis.embedding import map_latents
from cmbhpc.physics.surveys import CURVATURES
from cmbhpc.stages.studies.inputs import Inputs, Pool, Result


def embedding(inputs: Inputs, pool: Pool) -> Result:
    grids, encode = inputs.grids, inputs.cvae.encode
    latents = encode(np.vstack([group.band_powers for group in grids.values()]))[0]
    chart = map_latents(latents, seed=int(inputs.rng("embedding").integers(2**31)))
    ends = np.cumsum([len(group.band_powers) for group in grids.values()])
    data, centre = chart.place(encode([inputs.experiment.data, inputs.examples["centre"]])[0])
    return {
        "grids": {
            name: inputs.describe_grid(name) | {"places": places}
            for name, places in zip(grids, np.split(chart.places, ends[:-1]), strict=True)
        },
        "mapper_r2": chart.r2,
        "data": {"name": inputs.experiment.name, "place": data},
        "centre": centre,
    }


def _discriminate(inputs: Inputs, task: tuple[str, int]) -> Result:
    name, index = task
    fiducial = inputs.examples["sterile centre" if name == "meffsterile" else "centre"]
    other = inputs.grids[name].band_powers[index] if name in inputs.grids else inputs.examples[name]
    draws, rng = inputs.settings.classified, inputs.rng(f"discrimination {name}", index)
    return discriminate(inputs.cvae, inputs.experiment, fiducial, other, draws=draws, rng=rng)


def discrimination(inputs: Inputs, pool: Pool) -> Result:
    tasks = [(n, i) for n, group in inputs.grids.items() for i in range(len(group.band_powers))]
    points = iter(pool(_discriminate, [*((f"omk {value}", 0) for value in CURVATURES), *tasks]))
    return {
        "draws": inputs.settings.classified,
        "false_alarms": FALSE_ALARMS,
        "curvatures": [{"omk": value} | next(points) for value in CURVATURES],
        "grids": {
            name: inputs.describe_grid(name) | {"points": [next(points) for _ in group.band_powers]}
            for name, group in inputs.grids.items()
        },
    }


def ranking(inputs: Inputs, pool: Pool) -> Result:
    classes = {name: group.band_powers for name, group in inputs.survey("classes").items()}
    experiment, draws, rng = inputs.experiment, inputs.settings.draws, inputs.rng("ranking")
    found = class_distances(inputs.cvae, experiment, experiment.data, classes, draws=draws, rng=rng)
    return {"data": experiment.name, "classes": found}


def dependence(inputs: Inputs, pool: Pool) -> Result:
    (group,), rng = inputs.survey("hypercube").values(), inputs.rng("dependence")
    latents = inputs.cvae.encode(inputs.experiment.with_noise(group.band_powers, rng=rng)[0])[0]
    parameters, count = np.column_stack([*group.parameters.values()]), inputs.settings.permutations
    return {
        "rows": len(latents),
        "permutations": count,
        "parameters": list(group.parameters),
        "trained": list(inputs.job.box.names),
    } | measure_dependence(parameters, latents, permutations=count, rng=rng)
