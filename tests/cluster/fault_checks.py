"""The long form of the fault test: `./run.sh test -n 0 -s tests/cluster/fault_checks.py`."""

import os
from dataclasses import replace

import pytest
from helpers import TINY, cli, copy_of, execute, words
from kills import ANY_RANKS, CHAIN, CVAE, SPECTRA, Stage, disturbed_runs
from small_runs import FEW_SKIES, checksum, losses, weight_difference

SEED = int(os.environ.get("CMBHPC_FAULT_SEED", "0"))
SETTINGS = (
    *TINY,
    *FEW_SKIES,
    "binned.rows=200000",
    "binned.shard_rows=1000",
    "cvae.batch=512",
    "cvae.epochs=4",
    "maps.cosmologies=2000",
    "sphere.recoloured=22000",
    "sphere.batch=256",
    "sphere.fine_tune_epochs=1",
    "sample.surrogate.min_ess=30000",
    "sample.camb.max_steps=7",
    "sample.camb.max_seconds=inf",
)
BOTH_LAUNCHERS = ((2, False), (2, True))
SPHERE = Stage("train sphere", "sphere", "models/sphere", BOTH_LAUNCHERS)
# Each stage, its number of kills, and the seconds within which they come.
CASES = (
    (SPECTRA, 8, 1.0),
    (Stage("generate binned", "binned", "data/binned", ANY_RANKS), 6, 0.4),
    (Stage("generate maps", "maps", "data/maps", ANY_RANKS), 8, 0.8),
    (replace(CVAE, launchers=BOTH_LAUNCHERS), 8, 2.5),
    (SPHERE, 6, 3.5),
    (CHAIN, 8, 1.5),
    (Stage("sample --theory camb", "camb-chain", "chains/state/camb", ANY_RANKS[1:], 3), 6, 4.0),
)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    out = tmp_path_factory.mktemp("undisturbed")
    cli("generate spectra", out, *SETTINGS, ranks=2)
    cli("train emulator", out)
    for stage, _, _ in CASES[1:]:
        cli(stage.command, out, ranks=2, code=stage.code)
    return out


@pytest.mark.parametrize(("stage", "kills", "window"), CASES, ids=[case[0].name for case in CASES])
def test_kills_change_nothing(undisturbed, tmp_path, stage, kills, window):
    out = copy_of(undisturbed, tmp_path / "run")
    for _ in disturbed_runs(stage, out, kills=kills, window=window, seed=SEED):
        assert stage.content(out) == stage.content(undisturbed)


@pytest.mark.parametrize("stage", [CVAE, SPHERE], ids=["cvae", "sphere"])
def test_training_on_other_ranks_ends_alike(undisturbed, tmp_path, stage):
    out, reference = copy_of(undisturbed, tmp_path / "run"), undisturbed / stage.folder
    others = replace(stage, launchers=((1, False), (3, False)))
    for _ in disturbed_runs(others, out, kills=3, window=3.0, seed=SEED):
        found = losses(out / stage.folder)
        print(found, losses(reference), weight_difference(out / stage.folder, reference))
        assert found[-1] == pytest.approx(losses(reference)[-1], rel=0.01)


def test_a_disk_that_really_fills(undisturbed, tmp_path):
    """A tmpfs in a namespace of its own. Something else fills it after the check of free space."""
    script = """
        mount -t tmpfs -o size=2m none "$1" && cd "$1" && shift
        (until compgen -G 'run/data/spectra/shards/000003-*'; do sleep 0.01; done
         cat /dev/zero >filler) &
        "$@"; echo "exit code $?"
        wait; rm filler
        "$@" && cp -r run/data/spectra ../spectra
    """
    (tmp_path / "disk").mkdir()
    command = words("generate spectra", "run", *SETTINGS)
    log = execute(["unshare", "-rm", "bash", "-c", script, "-", tmp_path / "disk", *command])
    assert "No space left on device). Earlier work is intact" in log
    assert "exit code 2" in log
    assert checksum(tmp_path / "spectra") == checksum(undisturbed / "data/spectra")
