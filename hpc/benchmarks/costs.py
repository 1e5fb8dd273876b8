"""Measure unit costs on one core, and project both papers' campaigns onto nodes of such cores.

OMP_NUM_THREADS=1 python hpc/benchmarks/costs.py RUN      (a finished quick run)
"""

import json
import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import training_steps
from scaling import copy_with_inputs

import cmbhpc
from cmbhpc.magnetism import FIDUCIAL, PRIMARY
from cmbhpc.runtime.launch import LAUNCHER_ENVIRONMENT, torchrun
from cmbhpc.runtime.world import World
from cmbhpc.sky.bands import BandMeter
from cmbhpc.sky.footprint import Footprint
from cmbhpc.stages.generate_maps import Plan
from cmbhpc.stages.job import Job
from cmbhpc.store.run import RunFolder
from cmbhpc.training.template_fit import direct_lmax

NODES, CORES = (1, 4, 16, 64, 256), 128
PROFILES = ("paper", "cluster")
MOST_EPOCHS = 1000  # the paper's CVAE stops early, at an epoch that cannot be foreseen
BINNED_SHARDS = (1000, 30)  # rows: the default, and few enough for 256 nodes


def seconds(work, repeats=2):
    work()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def output(*command):
    environment = LAUNCHER_ENVIRONMENT | dict(os.environ)
    return subprocess.run(command, env=environment, check=True, capture_output=True).stdout


def chain_steps(run, sample):
    """The emulator's chain, with the CAMB chain's walkers, move and goal."""
    same = {f"surrogate.{key}": getattr(sample.camb, key) for key in ("walkers", "min_ess")}
    options = [f"--set=sample.{key}={v}" for key, v in (same | {"move": sample.move}).items()]
    with tempfile.TemporaryDirectory(dir=run.parent) as out:
        copy_with_inputs(run, Path(out), "binned")
        output(sys.executable, "-m", "cmbhpc", "sample", f"--out={out}", *options)
        return json.loads(Path(out, "results/emulator.json").read_text())["convergence"]["steps"]


def unit_costs():
    lmax, point = 3071, FIDUCIAL | {"B1Mpc": 5.0}
    spectra, meter = cmbhpc.sky_spectra(point, lmax=lmax), BandMeter(Footprint(1024, lmax, True))

    def sky(count):
        return cmbhpc.simulate_sky(
            spectra, nside=1024, seed=0, patches=list(range(0, 48, 6)[:count])
        )

    patch = sky(1)[0]
    return {
        "CAMB": seconds(lambda: cmbhpc.camb_spectra({}, lmax=3000), 20),
        "primary": seconds(
            lambda: cmbhpc.sky_spectra(point, lmax=direct_lmax(lmax), modes=(PRIMARY,))
        ),
        "modes": seconds(lambda: cmbhpc.pmf_spectra(B1Mpc=5.0, lmax=direct_lmax(lmax))),
        "sky, 1": seconds(lambda: sky(1)),
        "sky, 8": seconds(lambda: sky(8)),
        "bands": seconds(lambda: meter(patch, 0), 10),
    }


def shared(units, cost, each=1):
    """Core-seconds, and the time on some cores, for tasks of `each` units."""
    return units * cost, lambda cores: math.ceil(math.ceil(units / each) / cores) * each * cost


def training(rows, chosen, one, two):
    """Amdahl's law through the times of a step on one rank and on two."""
    steps = rows // chosen.batch * min(chosen.epochs, MOST_EPOCHS)
    fixed = min(max(2 * two - one, 0), one)
    return steps * one, lambda cores: steps * (fixed + (one - fixed) / min(cores, chosen.batch))


def campaign(name, unit, steps, run):
    settings = training_steps.profile(name)
    job, maps, chain = Job(settings, RunFolder(run), World()), settings.maps, settings.sample.camb
    plan, walked = Plan.of(maps, job.sky_box, 0), chain_steps(run, settings.sample)
    halves = shared(chain.walkers // 2, unit["CAMB"] * 2 * chain.ensembles * walked)
    direct = [shared(job.direct_rows(PRIMARY), unit["primary"], 5)]
    direct.append(shared(job.direct_rows("modes"), unit["modes"]))
    rows = round(maps.cosmologies * (1 - maps.validation - maps.test))
    rows *= maps.realisations * maps.patches
    rows += settings.sphere.recoloured * (settings.sphere.network == "harmonic")
    binned, epochs = settings.binned.rows, min(settings.cvae.epochs, MOST_EPOCHS)
    trained = round(binned * (1 - settings.cvae.validation))
    return {
        **{
            f"{binned:,} CAMB rows, {each:,} a shard": shared(binned, unit["CAMB"], each)
            for each in BINNED_SHARDS
        },
        f"CVAE, {epochs:,} epochs": training(trained, settings.cvae, *steps[f"{name}:cvae"]),
        f"CAMB chain, {walked:,} steps": halves,
        "Templates": (sum(d[0] for d in direct), lambda cores: sum(d[1](cores) for d in direct)),
        f"{plan.skies:,} skies": shared(plan.skies, unit[f"sky, {maps.patches}"], plan.shard_skies),
        "Band powers": shared(plan.skies, maps.patches * unit["bands"], plan.shard_skies),
        f"Map network, {settings.sphere.epochs} epochs": training(
            rows, settings.sphere, *steps[f"{name}:sphere"]
        ),
        "Skies without a field": shared(
            2 * settings.calibration.null_skies * (job.sky_box.ranges["B1Mpc"][0] == 0),
            unit["sky, 1"] + unit["bands"],
        ),
    }


def duration(span):
    size, unit = (3600, "h") if span >= 3600 else (60, "min") if span >= 60 else (1, "s")
    return f"{span / size:.2g} {unit}" if span < 10 * size else f"{span / size:.0f} {unit}"


if __name__ == "__main__":
    unit, cases = unit_costs(), [f"{name}:{net}" for name in PROFILES for net in ("cvae", "sphere")]
    timed = [
        json.loads(output(*words, training_steps.__file__, *cases))
        for words in ([sys.executable], torchrun(2))
    ]
    steps = {case: [each[case] / 1e3 for each in timed] for case in cases}
    print(json.dumps(unit | steps, indent=1))
    for name in PROFILES:
        print(f"\n| `{name}.toml` | Core-hours | {' | '.join(map(str, NODES))} |")
        for stage, (total, on) in campaign(name, unit, steps, Path(sys.argv[1])).items():
            times = " | ".join(duration(on(nodes * CORES)) for nodes in NODES)
            if total:
                print(f"| {stage} | {total / 3600:.3g} | {times} |")
