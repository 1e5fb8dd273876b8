"""Run the real command line under the real launchers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np

from cmbhpc.runtime.launch import LAUNCHER_ENVIRONMENT, mpirun, torchrun

ENVIRONMENT = LAUNCHER_ENVIRONMENT | dict(os.environ)
TINY = (
    "parameters.H0=[65, 70]",
    "parameters.ns=[0.92, 1.01]",
    "parameters.ombh2=0.0224",
    "parameters.omch2=0.12",
    "parameters.tau=0.054",
    "parameters.logA=3.045",
    "camb.lmax=2700",
    "camb.lens_potential_accuracy=0",
    "spectra.rows=30",
    "binned.rows=8000",
    "cvae.batch=128",
    "cvae.epochs=12",
    "cvae.width=16",
    "cvae.depth=2",
    "cvae.components=10",
    "cvae.latent=2",
    "sample.check_points=16",
    "sample.surrogate.walkers=64",
    "sample.camb.walkers=6",
    "sample.camb.max_seconds=3",
    "maps.cosmologies=0",
    "analyse.enabled=false",
)


def launcher(ranks=1, torch=False):
    if torch:
        return torchrun(ranks)
    return mpirun("mpirun", ranks) if ranks > 1 else [sys.executable]


def words(command, out, *settings, ranks=1, torch=False, options=()):
    sets = [word for setting in settings for word in ("--set", setting)]
    arguments = [*command.split(), "--out", out, *sets, *options]
    return [*launcher(ranks, torch), "-m", "cmbhpc", *map(str, arguments)]


def execute(command, code=0, env=None):
    """All output, after checking the exit code; None accepts any failure."""
    done = subprocess.run(
        list(map(str, command)),
        env=ENVIRONMENT | (env or {}),
        text=True,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        stdin=subprocess.DEVNULL,
        timeout=900,
    )
    assert done.returncode != 0 if code is None else done.returncode == code, done.stdout
    return done.stdout


def cli(*arguments, code=0, env=None, **options):
    return execute(words(*arguments, **options), code, env)


def kill_when(condition, command):
    """Start a command, and SIGKILL its process group once `condition()` holds."""
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with subprocess.Popen(command, env=ENVIRONMENT, start_new_session=True, **quiet) as process:
        while not condition():
            assert process.poll() is None, "it ended before it could be killed"
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)
    time.sleep(0.5)  # MPI's proxy takes a moment to end the ranks


def copy_of(source, target):
    return shutil.copytree(source, target)


def result(out, name):
    return json.loads((out / "results" / f"{name}.json").read_text())


def measured_spectra(sky):
    """D_ell (TT, TE, EE, BB) of a NESTED sky by healpy, from ell = 2 to 2 nside."""
    import healpy as hp

    ell = np.arange(2, 2 * hp.get_nside(sky) + 1)
    c_ell = hp.anafast(hp.reorder(np.asarray(sky, float), n2r=True))
    return c_ell[[0, 3, 1, 2]][:, ell] * ell * (ell + 1) / (2 * np.pi)


def spectra_pulls(sky, spectra):
    """Measured minus true spectra in eight bands, in units of cosmic variance."""
    found = measured_spectra(sky)
    truth, ell = spectra.table()[:, : found.shape[1]], spectra.ell[: found.shape[1]]
    tt, te, ee, bb = truth
    pulls = (found - truth) / np.sqrt(
        [2 * tt**2, tt * ee + te**2, 2 * ee**2, 2 * bb**2] / (2 * ell + 1)
    )
    return np.array(
        [band.sum(axis=1) / band.shape[1] ** 0.5 for band in np.array_split(pulls, 8, 1)]
    )
