"""Whether the ranks, threads and GPUs of this job can work. Every rank runs each check."""

import os
import shlex
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack

from cmbhpc.errors import LaunchError
from cmbhpc.runtime.finding import Finding
from cmbhpc.runtime.launch import mpirun
from cmbhpc.runtime.mpi import MpiWorld, load_mpi
from cmbhpc.runtime.threads import thread_count, usable_cores
from cmbhpc.runtime.world import World, under_torchrun

BROADCAST_BYTES, BROADCAST_SECONDS = 20_000_000, 60


def _node() -> str:
    return os.environ.get("SLURMD_NODENAME", socket.gethostname())


def check_ranks(world: World, launcher: str) -> Iterator[Finding]:
    hosts = set(world.from_every_rank(_node()))
    places = f"a world of {world.size} on {len(hosts)} node{'s' * (len(hosts) > 1)}"
    if isinstance(world, MpiWorld):
        yield Finding("ok", f"MPI joined {places}")
        yield from _check_messages(world)
    elif under_torchrun():
        yield Finding("ok", f"torchrun joined {places}")
    else:
        yield Finding("ok", "one process; to check a job, start this command with its launcher")
        yield _check_library(launcher)


def _check_messages(world: MpiWorld) -> Iterator[Finding]:
    MPI = load_mpi()
    if MPI.Query_thread() < MPI.THREAD_SERIALIZED:
        yield Finding("problem", "this MPI allows no threads: load a build of it that does")
    # Small messages pass even where ranks cannot read each other's memory.
    world.wait_for_all()
    buffer, started = bytearray(BROADCAST_BYTES), time.monotonic()
    request = world.comm.Ibcast(buffer)
    while not request.Test():
        if time.monotonic() - started > BROADCAST_SECONDS:
            raise LaunchError("MPI hangs on large messages: in Apptainer, add --sharens")
    seconds = max(world.from_every_rank(time.monotonic() - started))
    yield Finding("ok", f"{MPI.get_vendor()[0]} sent 20 MB to every rank in {seconds:.3f} s")


def _check_library(launcher: str) -> Finding:
    import mpi4py

    mpi4py.rc.initialize = False  # login nodes often forbid starting ranks
    try:
        vendor = load_mpi().get_vendor()[0]
        program = mpirun(launcher, 1)[0]
    except LaunchError as error:
        return Finding("problem", str(error))
    found = f"mpi4py loads {vendor}, and the launcher is {shlex.quote(program)}"
    banner = subprocess.run([program, "--version"], capture_output=True, text=True).stdout
    is_open_mpi = "Open MPI" in banner or "OpenRTE" in banner
    if "slurm" in banner or is_open_mpi == (vendor == "Open MPI"):
        return Finding("ok", found)
    return Finding("problem", f"{found}, of another MPI: set launch.mpirun to that of {vendor}")


def check_threads(world: World) -> Iterator[Finding]:
    node = _node()
    ranks = world.from_every_rank((node, usable_cores(), thread_count()))
    cores = len(set().union(*(usable for host, usable, _ in ranks if host == node)))
    cores = min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)))  # not every site binds
    threads = [count for host, _, count in ranks if host == node]
    found = f"{len(threads)} x {max(threads)} threads on {cores} cores of {node}"
    if sum(threads) > cores:
        mend = "start fewer ranks a node, or ask for more cores"
        yield Finding("warning", f"{found}, which they must share: {mend}")
    elif 2 * sum(threads) <= cores:
        mend = "start more ranks, or raise OMP_NUM_THREADS"
        yield Finding("warning", f"{found}, so most may idle: {mend}")
    elif world.is_root:
        yield Finding("ok", found)


def check_gpus(world: World, wanted: str, held: ExitStack) -> Iterator[Finding]:
    """Sum over the group that training would use. `held` keeps it, and torchrun's world, open."""
    import torch

    from cmbhpc.runtime.ddp import replicas

    gpus = torch.cuda.device_count()
    if not gpus and (shutil.which("nvidia-smi") or os.environ.get("SLURM_GPUS_ON_NODE")):
        mend = "ask Slurm for one, check the driver with nvidia-smi, and give Apptainer --nv"
        mend = mend if torch.version.cuda else "install a CUDA build, or use the CUDA image"
        yield Finding("warning", f"torch {torch.__version__} finds no GPU: {mend}")
    try:
        copies = held.enter_context(replicas(world, wanted))
    except LaunchError as error:
        yield Finding("problem", str(error))
        return
    copies.wait()
    device = copies.device
    if gpus and wanted != "cpu" and (device.type == "cpu" or gpus > world.local_size):
        yield Finding("warning", f"{world.local_size} ranks see {gpus} GPUs: start one rank a GPU")
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else "CPU"
    yield Finding("ok", f"torch {torch.__version__} would train on {world.size} x {name}")
