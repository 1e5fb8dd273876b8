"""The image that tests/cluster/apptainer.sh has built."""

import os
import shlex
import sys
from pathlib import Path

import pytest
from helpers import TINY, cli, copy_of, execute, launcher
from scheduler import AWKWARD, Checkout, finish, wait_for_text
from small_runs import FEW_SKIES, checksum, sets

IMAGE = os.environ["CMBHPC_TEST_IMAGE"]
# As for any user of a cluster: no privileges, and here no home folder either.
UNPRIVILEGED = ("--no-privs", "--no-home")
SETTINGS = (*TINY, *FEW_SKIES)


def in_image(out, *options):
    return ["apptainer", "exec", *UNPRIVILEGED, "--bind", out, *options, IMAGE]


def offline(*command):
    """With loopback alone."""
    return execute(
        ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *command]
    )


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """By two ranks of the host's launcher."""
    out, mpirun = tmp_path_factory.mktemp("generated"), launcher(2)[:-1]
    words = ["cmbhpc", "generate", "spectra", "--out", out, *sets(*SETTINGS)]
    assert "on 2 ranks" in execute([*mpirun, *in_image(out, "--sharens"), *words])
    return out


def test_the_image_computes_what_the_host_does(generated, tmp_path):
    cli("generate spectra", tmp_path, *SETTINGS)
    assert checksum(generated / "data/spectra") == checksum(tmp_path / "data/spectra")


def test_it_is_read_only_and_runs_its_own_code(tmp_path):
    where = "import cmbhpc, os; print(cmbhpc.__file__, os.access(cmbhpc.__file__, os.W_OK))"
    found = execute([*in_image(tmp_path, "--bind", Path.cwd()), "python", "-c", where])
    assert found.splitlines()[-1].startswith("/opt/cmbhpc/")
    assert found.endswith(" False\n")


def test_the_hosts_mpi_library_can_replace_the_images(tmp_path):
    library = next(Path(sys.prefix, "lib").glob("libmpi.so.*"))
    host = ("--sharens", "--bind", sys.prefix, "--env", f"MPI4PY_LIBMPI={library}")
    script = f"""if True:
        from mpi4py import MPI
        assert {str(library)!r} in open("/proc/self/maps").read()
        print("bytes:", len(MPI.COMM_WORLD.bcast(bytes(20_000_000))) * MPI.COMM_WORLD.size)"""
    assert "40000000" in execute(
        [*launcher(2)[:-1], *in_image(tmp_path, *host), "python", "-c", script]
    )


def test_both_pipelines_run_offline_with_empty_caches(generated, tmp_path):
    out, cache = copy_of(generated, tmp_path / "run"), tmp_path / "cache"
    cache.mkdir()
    image = in_image(tmp_path, "--bind", f"{cache}:/tmp/cmbhpc-cache-{os.getuid()}")
    log = offline(*image, "cmbhpc", "run", "--out", out, *sets(*SETTINGS, "maps.pixel_window=true"))
    assert log.count("s on 2 x cpu") == 2
    assert (out / "results/triangle.png").is_file()
    assert list(cache.glob("numba/**/*.nbi"))
    assert list(cache.glob("matplotlib/fontlist*"))


def test_the_job_scripts_run_in_it_on_two_nodes(tmp_path):
    site = f"IMAGE={shlex.quote(IMAGE)}\nAPPTAINER_OPTIONS=({' '.join(UNPRIVILEGED)})"
    checkout, out = Checkout(tmp_path / "a checkout", site), tmp_path / f"{AWKWARD}, a:b"
    (checkout.path / ".venv").unlink()
    words = ("--nodes", "2", "--out", out, *sets(*TINY, "cvae.epochs=60"))
    assert "sent 20 MB" in finish(checkout.submit("--only", "doctor", *words)["doctor"])
    job = checkout.submit("--only", "train_cvae", *words)["train_cvae"]
    wait_for_text("cvae: training on 2", job)
    execute(["scancel", "--batch", "--signal=USR1", job])
    log = finish(job)
    for text in ("s on 2 ranks", "stopped and saved", "cvae: resuming", "cvae: 60 epochs"):
        assert text in log
