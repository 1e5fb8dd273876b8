import os
import shutil
from pathlib import Path

import pytest
from helpers import ENVIRONMENT, TINY, cli, copy_of
from hypothesis import settings

import cmbhpc
from cmbhpc.runtime.threads import THREAD_VARIABLES, cap_threads

# Test files run side by side, and threads that wait for a busy core are far slower than one thread.
cap_threads(1)
ENVIRONMENT.update(dict.fromkeys(THREAD_VARIABLES, "1"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a costly run stay on one worker, and so do those of one file."""
    for item in items:
        shared = [name for name in ("quick", "tiny_original") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))


@pytest.fixture(scope="session")
def outside_data():
    """Finds a folder of data that the project does not ship."""
    root = Path(os.environ.get("CMBHPC_TEST_DATA", Path(__file__).parents[2] / "shared"))

    def find(name):
        if not (root / name).is_dir():
            missing = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
            missing(f"{root / name} is absent: see docs/development.md")
        return (root / name).resolve()

    return find


@pytest.fixture(scope="session")
def planck(outside_data):
    return outside_data("planck2018")


@pytest.fixture(scope="session")
def plik(outside_data):
    return outside_data("plik_lite")


@pytest.fixture(scope="session")
def quick(tmp_path_factory, planck):
    """The spectra pipeline with its defaults, on Planck's data, and its log."""
    out = tmp_path_factory.mktemp("quick")
    settings = ("sample.camb.max_seconds=5", "maps.cosmologies=0", "analyse.enabled=false")
    yield out, cli("run", out, *settings, options=("--planck", planck))
    shutil.rmtree(out / "data/binned")


@pytest.fixture(scope="session")
def fresh_spectra(tmp_path_factory):
    """CAMB spectra from all over the default box, which no model has seen."""
    out = tmp_path_factory.mktemp("fresh")
    cli("generate spectra", out, "seed=77", "spectra.design=random", "spectra.rows=120", ranks=2)
    return cmbhpc.open_dataset(out / "data/spectra")


@pytest.fixture(scope="session")
def tiny_original(tmp_path_factory):
    """A small simulated run, made by one `mpirun -n 2 cmbhpc run`."""
    out = tmp_path_factory.mktemp("tiny") / "a run [1]"
    return out, cli("run", out, *TINY, ranks=2)


@pytest.fixture
def tiny(tiny_original, tmp_path):
    """A copy of that run, to change."""
    return copy_of(tiny_original[0], tmp_path / "run")
