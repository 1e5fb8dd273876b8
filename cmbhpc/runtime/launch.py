"""Start cmbhpc commands under mpirun or torchrun, on this machine."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from cmbhpc.errors import LaunchError
from cmbhpc.runtime.progress import on_terminal, say
from cmbhpc.runtime.threads import THREAD_VARIABLES, thread_count, usable_cores

ALONE = (sys.executable,)
LAUNCHER_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    # Open MPI otherwise refuses containers, where one is root, and more ranks than cores.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def mpirun(command: str, ranks: int) -> list[str]:
    """The words that start Python on MPI ranks. The environment's own launcher comes first."""
    program, *options = shlex.split(command) or [""]
    search = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if not (found := shutil.which(program, path=search)):
        raise LaunchError(
            f"{program!r} was not found: load your site's MPI, run `pip install mpich`,"
            " or set launch.mpirun"
        )
    return [found, *options, "-n", str(ranks), sys.executable]


def torchrun(ranks: int) -> list[str]:
    """The words that start Python under torchrun, on loopback: laptops' names may not resolve."""
    return [
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", str(ranks)),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
    ]


def gpu_count() -> int:
    """Asked in another process, which spares this one torch's memory."""
    probe = [sys.executable, "-c", "import torch; print(torch.cuda.device_count())"]
    return int(subprocess.run(probe, capture_output=True, check=True).stdout)


def run_command(
    launcher: Sequence[str], arguments: Sequence[str], *, ranks: int, mute: bool = False
) -> int:
    """Run `cmbhpc ARGUMENTS` and return its exit code. `mute` drops its standard output."""
    defaults = {
        "COLUMNS": str(shutil.get_terminal_size().columns),
        "TTY_COMPATIBLE": str(int(on_terminal())),
    }
    environment = LAUNCHER_ENVIRONMENT | defaults | dict(os.environ) | {"CMBHPC_RANKS": str(ranks)}
    threads = min(thread_count(), max(1, len(usable_cores()) // ranks))
    environment |= dict.fromkeys(THREAD_VARIABLES, str(threads))
    command = [*launcher, "-m", "cmbhpc", *arguments]
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # or the stage would live on
    output = subprocess.DEVNULL if mute else None
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.DEVNULL, stdout=output
    ) as child:
        try:
            return child.wait()
        finally:
            if child.poll() is None:
                say("stopping; the same command resumes")
                child.terminate()
