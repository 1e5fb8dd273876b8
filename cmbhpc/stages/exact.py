"""`cmbhpc exact`: the posterior that a perfect network would give, for some test skies."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from cmbhpc.inference.convergence import after_burn_in
from cmbhpc.inference.getdist_files import write_getdist
from cmbhpc.inference.sampler import Posteriors, Sampler
from cmbhpc.inference.sky_likelihood import Observation, SkyPosterior, exact_lmax, measure_spectra
from cmbhpc.inference.summary import constraints
from cmbhpc.loading import load_templates
from cmbhpc.runtime.pools import Workers, open_pool, pool_name
from cmbhpc.runtime.threads import cap_threads, usable_cores
from cmbhpc.stages.commands import NO_RESULT
from cmbhpc.stages.generate_maps import SPLITS
from cmbhpc.stages.job import Job
from cmbhpc.stages.sphere_checks import check_exact
from cmbhpc.store.dataset import open_dataset
from cmbhpc.store.files import json_checksum, write_json

FORMAT_VERSION = 1


def exact(job: Job) -> int:
    check_exact(job)
    chosen, cores = job.settings.exact, len(usable_cores())
    pool = pool_name(job.settings.sample.pool, job.world.size, cores)
    cap_threads(1)
    with job.producing(job.exact) as folder:
        posteriors, skies = job.world.on_root(lambda: _posteriors(job))
        processes = min(cores, chosen.ensembles)
        with open_pool(pool, job.world, posteriors, processes=processes) as workers:
            if workers is None:
                return 0
            job.run.remove(("chains/exact/sky*", "results/exact.json"))
            found = [sky | _sample(job, workers, posteriors, sky["name"], folder) for sky in skies]
        lmax = exact_lmax(job.settings.maps)
        result = {"format_version": FORMAT_VERSION, "lmax": lmax, "skies": found}
        write_json(job.run.path / "results/exact.json", result)
        problems = [f"{sky['name']}: {each}" for sky in found for each in sky["problems"]]
        converged = sum(not sky["problems"] for sky in found)
        seconds = sum(sky["cost"]["seconds"] for sky in found)
        summary = f"{converged} of {len(found)} chains converged in {seconds:.0f} s"
        job.finish(job.exact, json_checksum(result), "; ".join([summary, *problems]))
    return NO_RESULT if problems else 0


def _posteriors(job: Job) -> tuple[Posteriors, list[dict[str, Any]]]:
    job.run.require(job.templates)
    maps, dataset = job.settings.maps, open_dataset(job.run.folder(job.maps))
    templates = load_templates(job.run.folder(job.templates))
    observation = Observation.of(templates, maps, exact_lmax(maps))
    tested = (dataset["split"][:] == SPLITS.index("test")) & (dataset["realisation"][:] == 0)
    posteriors, skies = {}, []
    for row in np.flatnonzero(tested)[: job.settings.exact.skies].tolist():
        name = f"sky{dataset['sky'][row]}"
        posteriors[name] = SkyPosterior(observation, measure_spectra(dataset["maps"][row], maps))
        truth = {each: float(dataset[each][row]) for each in job.sky_box.names}
        limit = np.diag(observation.fisher_covariance(np.array([*truth.values()]), 1.0)) ** 0.5
        fisher = dict(zip(truth, limit.tolist(), strict=True))
        skies.append({"name": name, "row": row, "truth": truth, "fisher_std": fisher})
    return posteriors, skies


def _sample(
    job: Job, workers: Workers, posteriors: Posteriors, name: str, folder: Path
) -> dict[str, Any]:
    settings = job.settings.sample.model_copy(update={"surrogate": job.settings.exact})
    sampler = Sampler(workers, posteriors, name, settings, job.settings.seed)
    state, prior = folder / f"{name}.safetensors", posteriors[name].prior
    chain, diagnosis = sampler.run(state)
    chain.save(state)
    problems = [f"not converged: {each}" for each in sampler.shortfalls(diagnosis)]
    kept = after_burn_in(chain.samples).reshape(-1, len(prior.names))
    if not problems:
        title = f"the exact likelihood of the simulated {name}"
        write_getdist(job.run.path / "chains/exact" / name, chain, diagnosis, prior, title=title)
    return {
        "problems": problems,
        "parameters": None if problems else constraints(kept, prior),
        "convergence": asdict(diagnosis) if diagnosis.reliable else None,
        "cost": asdict(chain.cost),
    }
