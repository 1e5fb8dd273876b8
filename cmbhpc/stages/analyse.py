"""`cmbhpc analyse`: each study in turn, spread over one pool. A finished study is kept."""

import io
import json
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from dataclasses import replace
from functools import partial
from typing import Any

from sklearn.exceptions import ConvergenceWarning

from cmbhpc.report.analysis_parts import FIGURE_FILES
from cmbhpc.runtime.pools import Workers, open_pool, pool_name
from cmbhpc.runtime.progress import progress
from cmbhpc.runtime.threads import cap_threads, usable_cores
from cmbhpc.runtime.world import World
from cmbhpc.spectra import KINDS
from cmbhpc.stages.analysis_products import (
    check_analysis,
    study_names,
    study_product,
    surveys_are_done,
    sweep_product,
)
from cmbhpc.stages.generate_spectra import generate_surveys
from cmbhpc.stages.job import Job
from cmbhpc.stages.score import ensure_signatures
from cmbhpc.stages.studies import anomalies, fidelity, latent_space, posteriors
from cmbhpc.stages.studies.inputs import Inputs, Pool, Result
from cmbhpc.stages.train_cvae import ensure_emulated_rows
from cmbhpc.store.files import json_checksum, write_json

FORMAT_VERSION = 1
TASKS_A_WORKER = 8  # between two reports of progress
STUDIES: dict[str, Callable[[Inputs, Pool], Result]] = {
    study.__name__: study
    for study in (
        *(fidelity.similarity, fidelity.reconstruction, fidelity.traversals),
        *(latent_space.embedding, latent_space.discrimination, latent_space.ranking),
        *(latent_space.dependence, posteriors.recovery, anomalies.power),
    )
}


def analyse(job: Job) -> None:
    check_analysis(job)
    cores = len(usable_cores())
    pool = pool_name(job.settings.sample.pool, job.world.size, cores)
    job.world.on_root(
        lambda: [job.run.require(each) for each in (job.emulator, job.cvae, job.spectra)]
    )
    if not job.world.on_root(lambda: surveys_are_done(job)):
        generate_surveys(job)
    if not job.is_done(sweep_product(job)):
        ensure_emulated_rows(job)
    alone, experiment = replace(job, world=World()), replace(job.experiment, used=KINDS)
    inputs = Inputs(alone, experiment, job.world.on_root(lambda: ensure_signatures(alone)))
    cap_threads(1)  # the pool fills the cores, and OpenMP's threads do not survive a fork
    with open_pool(pool, job.world, inputs, processes=min(cores, 64)) as workers:
        if workers is not None:
            _train_sweep(inputs, workers)
            for name in study_names(job):
                _study(inputs, name, workers)


def _train_sweep(inputs: Inputs, workers: Workers) -> None:
    job, product, started = inputs.job, sweep_product(inputs.job), time.monotonic()
    if not job.is_done(product):
        with job.producing(product):
            checksums = _map(workers, "sweep", fidelity.train_member, fidelity.members(inputs))
            summary = f"{len(checksums)} models in {time.monotonic() - started:.0f} s"
            job.finish(product, json_checksum(checksums), summary)


def _study(inputs: Inputs, name: str, workers: Workers) -> None:
    job, product, started = inputs.job, study_product(inputs.job, name), time.monotonic()
    path = job.run.path / product.exports[0]
    with job.producing(product):
        if job.is_done(product) and path.is_file():
            job.say(f"{name} (done before): {job.run.record(product)['summary']}")
            return
        job.run.remove(("report.html", *FIGURE_FILES))
        with _fixed_budgets():
            found = STUDIES[name](inputs, partial(_map, workers, name))
        result = json.loads(json.dumps(found, default=lambda array: array.tolist()))
        write_json(path, {"format_version": FORMAT_VERSION} | result)
        job.finish(product, json_checksum(result), f"{time.monotonic() - started:.1f} s")


@contextmanager
def _fixed_budgets() -> Iterator[None]:
    """The small networks may use up their iterations; they are judged on unseen rows."""
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        yield


def _quietly(function: Callable[[Inputs, Any], Any], inputs: Inputs, task: Any) -> Any:
    """Workers' own progress bars would overwrite each other."""
    with redirect_stderr(io.StringIO()), _fixed_budgets():
        return function(inputs, task)


def _map(
    workers: Workers, label: str, function: Callable[[Inputs, Any], Any], tasks: Sequence[Any]
) -> list[Any]:
    results: list[Any] = []
    with progress(label, len(tasks)) as report:
        while len(results) < len(tasks):
            batch = tasks[len(results) : len(results) + TASKS_A_WORKER * workers.size]
            results += workers.map(partial(_quietly, function), batch)
            report(len(results))
    return results
