"""Drive the Slurm that slurm.sh has started, from a fresh copy of the job scripts."""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from helpers import execute

ROOT = Path(__file__).parents[2]
ENDED = ("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED")
AWKWARD = 'a "run" of Bob\'s $HOME; 100%t [1]'
SITE = """
export SBATCH_PARTITION=batch GLOO_SOCKET_IFNAME=lo
CORES_PER_NODE=1
TRAINING_RANKS_PER_NODE=1
"""


class Checkout:
    """What a user has after `./run.sh setup`, with a site file."""

    def __init__(self, path, site=""):
        self.path = path
        for folder in ("slurm", "hpc/sites"):
            shutil.copytree(ROOT / folder, path / folder)
        (path / ".venv").symlink_to(sys.prefix)
        self.set_site(site)

    def set_site(self, text):
        (self.path / "hpc/sites/site.env").write_text(SITE + text)

    def run(self, *command, code=0):
        return execute(["env", "--chdir", self.path, "--unset=CMBHPC_SITE", *command], code)

    def sbatch(self, *words):
        return self.run("sbatch", *words).split()[-1]

    def submit(self, *words):
        """The id of each job, by its name."""
        lines = re.findall(r"^(\d+) +(\w+)$", self.run("slurm/submit.sh", *words), re.MULTILINE)
        return {name: job for job, name in lines}


def records(job):
    """One for each task of an array."""
    return execute(["scontrol", "--oneliner", "show", "job", job]).strip().splitlines()


def field(job, name):
    return [re.search(rf"\b{name}=(\S*)", line)[1] for line in records(job)]


def log(job):
    paths = (re.search(r"StdOut=(.*\.out) ", line)[1] for line in records(job))
    found = (Path(path.replace("%%", "%")) for path in paths)
    return "".join(path.read_text() for path in found if path.is_file())


def ended(job):
    return all(state in ENDED for state in field(job, "JobState"))


def wait_until(condition, job, seconds=400):
    deadline = time.monotonic() + seconds
    while not (over := ended(job)) and not condition() and time.monotonic() < deadline:
        time.sleep(0.3)
    assert condition(), (
        f"job {job} {'ended' if over else 'took too long'}: {records(job)}{log(job)}"
    )


def wait_for_text(text, job, count=1):
    wait_until(lambda: log(job).count(text) >= count, job)


def finish(job, state="COMPLETED"):
    """Its log, once it has ended in this state."""
    wait_until(lambda: ended(job), job)
    assert set(field(job, "JobState")) == {state}, f"{records(job)}\n{log(job)}"
    return log(job)


def cancel_all():
    subprocess.run(["scancel", f"--user={os.getuid()}"], check=True)
