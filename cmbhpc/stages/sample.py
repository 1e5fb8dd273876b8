"""`cmbhpc sample`."""

import time
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from cmbhpc.errors import InputError
from cmbhpc.inference.convergence import Diagnosis, after_burn_in
from cmbhpc.inference.getdist_files import write_getdist
from cmbhpc.inference.posterior import Posterior, Prior
from cmbhpc.inference.sampler import Chain, Posteriors, Sampler, evaluate
from cmbhpc.inference.summary import check_against, check_problems, constraints, cut_offs
from cmbhpc.inference.theories import (
    camb_theory,
    cvae_theory,
    emulator_theory,
    field_band_powers,
    with_field,
)
from cmbhpc.loading import load_cvae, load_emulator
from cmbhpc.report.tables import parameter_table, show, verdict
from cmbhpc.runtime.pools import Workers, open_pool, pool_name
from cmbhpc.runtime.seeds import stream
from cmbhpc.runtime.threads import cap_threads, usable_cores
from cmbhpc.stages.commands import NO_RESULT
from cmbhpc.stages.job import REPORT_FILES, Job
from cmbhpc.store.files import write_json

STATE = "chain.safetensors"
FORMAT_VERSION = 1
MOST_FAILURES = 0.002  # of the evaluations; more, and CAMB's failures would shape the posterior


def check_sampling(job: Job, theory: str) -> None:
    """Refuse settings that cannot be sampled, before any work starts."""
    settings, section = job.settings, "camb" if theory == "camb" else "surrogate"
    least = 2 * len(Prior.from_settings(job.box, settings.sample).names)
    if settings.sample.chain(theory).walkers < least:
        raise InputError(f"sample.{section}.walkers must be at least {least}, two a parameter")
    if theory == "cvae" and not settings.cvae.conditional:
        raise InputError("a plain VAE (cvae.conditional = false) takes no parameters to sample")
    job.binning.check_lmax(settings.emulator.lmax if theory == "emulator" else settings.camb.lmax)


def sample(job: Job, theory: str) -> int:
    check_sampling(job, theory)
    chosen, product, cores = job.settings.sample, job.chain(theory), len(usable_cores())
    pool = pool_name(chosen.pool, job.world.size, cores)
    if pool == "multiprocessing" or theory != "camb":
        cap_threads(1)  # threads only slow a surrogate, and OpenMP's do not survive a fork
    processes = min(cores, max(chosen.chain(theory).walkers // 2, chosen.chain(theory).ensembles))
    with job.producing(product) as folder:
        job.world.on_root(lambda: job.retire_outdated_results(keep=theory))
        posteriors = _posteriors(job, theory)
        with open_pool(pool, job.world, posteriors, processes=min(processes, 64)) as workers:
            if workers is None:
                return 0
            result, checksum = _sample(job, theory, workers, posteriors, folder / STATE)
        job.finish(product, checksum, verdict(result))
    if result["accepted"]:
        show(parameter_table([result]))
    return 0 if result["accepted"] or result["time_boxed"] else NO_RESULT


def _posteriors(job: Job, theory: str) -> Posteriors:
    theories = {"camb": camb_theory(job.box, job.binning, job.settings.camb.model_dump())}
    if theory == "emulator":
        theories[theory] = emulator_theory(load_emulator(job.run.folder(job.emulator)), job.binning)
    if theory == "cvae":
        theories[theory] = cvae_theory(load_cvae(job.run.folder(job.cvae)))
    if (field := job.settings.sample.field).table:
        modes = job.world.on_root(lambda: field_band_powers(field, job.binning))
        theories = {name: with_field(each, field, modes) for name, each in theories.items()}
    prior = Prior.from_settings(job.box, job.settings.sample)
    return {name: Posterior(each, job.experiment, prior) for name, each in theories.items()}


def _sample(
    job: Job, theory: str, workers: Workers, posteriors: Posteriors, state: Path
) -> tuple[dict[str, Any], str]:
    chosen, prior = job.settings.sample, posteriors[theory].prior
    sampler = Sampler(workers, posteriors, theory, chosen, job.settings.seed)
    chain, diagnosis = sampler.run(state)
    kept = after_burn_in(chain.samples).reshape(-1, len(prior.names))

    unconverged = [f"not converged: {each}" for each in sampler.shortfalls(diagnosis)]
    problems = unconverged + (cut_offs(kept, prior) if diagnosis.reliable else [])
    if chain.cost.failures > MOST_FAILURES * chain.cost.evaluations:
        problems.append(f"CAMB failed at {chain.cost.failures} points: narrow the box")
    if theory != "camb" and not problems:
        if chain.check.get("points") != chosen.check_points:
            started = time.monotonic()
            chain.check = check_against(
                partial(evaluate, workers, posteriors, "camb", "log_probability"),
                kept,
                after_burn_in(chain.log_probability).ravel(),
                prior.names,
                count=chosen.check_points,
                rng=stream(job.settings.seed, "check"),
            ) | {"seconds": time.monotonic() - started}
        problems += check_problems(chain.check, max_shift=chosen.max_shift)
    checksum = chain.save(state)

    out_of_time = chain.cost.seconds >= chosen.chain(theory).max_seconds
    result = {
        "format_version": FORMAT_VERSION,
        "theory": theory,
        "data": job.experiment.name,
        "spectra": list(job.experiment.used),
        "truth": job.truth,
        "accepted": not problems,
        "problems": problems,
        "time_boxed": theory == "camb" and out_of_time and bool(unconverged),
        "parameters": None if problems else constraints(kept, prior),
        "best_fit": {"chi2": chain.peak_chi2, "bins": len(job.experiment.used_bins)},
        "convergence": asdict(diagnosis) if diagnosis.reliable else None,
        "cost": asdict(chain.cost),
        "pool": {"name": workers.name, "workers": workers.size},
        "check": chain.check or None,
    }
    _export(job, result, chain, diagnosis, prior)
    return result, checksum


def _export(
    job: Job, result: dict[str, Any], chain: Chain, diagnosis: Diagnosis, prior: Prior
) -> None:
    """A chain that is no result goes where nobody will take it for one."""
    theory, root = result["theory"], job.run.path
    job.run.remove((*job.chain(theory).exports, *REPORT_FILES))
    title = f"{result['data']} ({', '.join(result['spectra']).upper()}); theory: {theory}"
    folder = root / "chains" / ("" if result["accepted"] else "provisional")
    write_getdist(folder / theory, chain, diagnosis, prior, title=title)
    write_json(root / "results" / f"{theory}.json", result)
