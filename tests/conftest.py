import os
from pathlib import Path

import pytest
from helpers import ENVIRONMENT, TINY, cli, copy_of
from hypothesis import settings

from cmbhpc.runtime.threads import THREAD_VARIABLES, cap_threads

# Test files run side by side, and threads that wait for a busy core are far slower than one thread.
cap_threads(1)
ENVIRONMENT.update(dict.fromkeys(THREAD_VARIABLES, "1"))

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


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
def tiny_original(tmp_path_factory):
    """A small simulated run, made by one `mpirun -n 2 cmbhpc run`."""
    out = tmp_path_factory.mktemp("tiny") / "a run [1]"
    return out, cli("run", out, *TINY, ranks=2)


@pytest.fixture
def tiny(tiny_original, tmp_path):
    """A copy of that run, to change."""
    return copy_of(tiny_original[0], tmp_path / "run")
