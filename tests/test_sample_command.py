"""`cmbhpc sample` and `report` on a small simulated run, in every pool."""

import shutil
import subprocess
import sys
import textwrap

import numpy as np
import pytest
from helpers import ENVIRONMENT, TINY, cli, execute, launcher, result, words

from cmbhpc.store.tensors import load_tensors, save_tensors


def samples(out, theory="emulator"):
    return load_tensors(out / f"chains/state/{theory}/chain.safetensors")[0]["samples"]


def test_a_simulated_run_says_so_and_recovers_its_truth(tiny_original):
    out, log = tiny_original
    assert "SIMULATED" in log
    assert str(out / "results/triangle.png") in log
    assert any(
        "H0" in line and "67.32" in line.split()[-1] for line in log.splitlines() if line.strip()
    )
    for theory in ("emulator", "cvae"):
        found = result(out, theory)
        assert found["pool"] == {"name": "mpi", "workers": 1}
        for name in ("H0", "ns"):
            pull = found["parameters"][name]["mean"] - found["truth"][name]
            assert abs(pull) < 3 * found["parameters"][name]["std"]


def test_a_second_run_repeats_no_work(tiny):
    before = {theory: result(tiny, theory) for theory in ("emulator", "cvae", "camb")}
    log = cli("run", tiny, *TINY, ranks=2)
    assert log.count("done before") == 4
    assert ", 0 of them" not in log
    for theory, old in before.items():
        assert result(tiny, theory) == old


@pytest.mark.slow
def test_every_pool_gives_the_same_chain(tiny):
    chains, two_moves = [], ("sample.camb.max_steps=3", "sample.camb.max_seconds=inf")
    for pool, ranks in (("mpi", 3), ("multiprocessing", 1), ("serial", 1)):
        shutil.rmtree(tiny / "chains")
        cli("sample", tiny, f"sample.pool={pool}", ranks=ranks)
        cli("sample --theory camb", tiny, *two_moves, ranks=ranks, code=3)
        assert result(tiny, "camb")["pool"]["name"] == pool
        chains.append((samples(tiny), samples(tiny, "camb")))
    assert not np.array_equal(chains[0][1][0], chains[0][1][2])
    for chain in chains[1:]:
        assert all(map(np.array_equal, chain, chains[0], strict=True))


def test_a_users_own_files_survive(tiny):
    own = [tiny / "chains" / name for name in ("emulator_2018.txt", "emulator.covmat", "cvae_a.py")]
    for path in own:
        path.write_text("mine")
    stored = (tiny / "config.toml").read_text().partition("\n")[2]
    (tiny / "config.toml").write_text("# my notes\n" + stored)
    cli("sample", tiny, "sample.move=stretch")
    assert [path.read_text() for path in own] == ["mine"] * 3
    assert next(tiny.glob("superseded/config-*.toml")).read_text().startswith("# my notes")


@pytest.mark.slow
def test_a_run_keeps_its_own_settings_and_stops_its_stage_when_killed(tiny):
    shutil.rmtree(tiny / "data/spectra")
    command = words("run", tiny, *TINY, "sample.move=stretch")
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as run:
        lines = iter(run.stderr)
        next(line for line in lines if line.startswith("spectra:"))
        (tiny / "config.toml").write_text("seed = 99")
        next(line for line in lines if line.startswith("cvae (done before)"))
        next(line for line in lines if "--theory emulator" in line)
        while not (tiny / "chains/state/emulator").exists():
            assert run.poll() is None
        run.terminate()
        assert "emulator-chain" not in run.stderr.read()  # which ends when the stage has, too
    assert run.returncode == 130


def test_stricter_criteria_continue_the_chain(tiny):
    before = samples(tiny)
    cli("sample", tiny, "sample.surrogate.min_ess=8000")
    assert result(tiny, "emulator")["convergence"]["ess"] >= 8000
    assert len(samples(tiny)) > len(before)
    assert np.array_equal(samples(tiny)[: len(before)], before)


def assert_withheld(out, log, reason):
    assert reason in log
    assert "+-" not in log
    assert result(out, "emulator")["parameters"] is None
    assert not list(out.glob("chains/emulator*"))
    assert not list(out.glob("results/triangle*"))
    assert (out / "chains/provisional/emulator_1.txt").is_file()


def test_an_unconverged_chain_is_withheld(tiny):
    log = cli(
        "sample", tiny, "sample.surrogate.min_ess=1e6", "sample.surrogate.max_steps=400", code=3
    )
    assert_withheld(tiny, log, "not converged")
    assert "emulator: NO RESULT" in cli("report", tiny)


def test_a_cut_posterior_is_withheld_until_the_bound_is_declared(tiny):
    log = cli("sample", tiny, "data.truth.H0=64.9", code=3)
    assert_withheld(tiny, log, "H0 is cut off by the box at 65")
    assert "< 65." in cli("sample", tiny, "sample.bounds.H0=[65, inf]")
    assert not list(tiny.glob("chains/provisional/emulator*"))
    assert not [*tiny.glob("chains/cvae*"), *tiny.glob("results/cvae*")]  # of another sky
    assert "cvae" not in cli("report", tiny)


def test_a_wrong_surrogate_is_caught_by_camb(tiny):
    path = tiny / "models/emulator/model.safetensors"
    arrays, facts = load_tensors(path)
    save_tensors(path, arrays | {"basis": arrays["basis"] * 1.005}, facts)
    shutil.rmtree(tiny / "chains")
    assert_withheld(tiny, cli("sample", tiny, code=3), "CAMB")
    assert "too much to reweight" in cli("sample", tiny, "sample.max_shift=inf")


@pytest.mark.parametrize(
    ("ranks", "failure", "message"),
    [
        (2, "1 / 0", "ZeroDivisionError"),
        (1, "1 / 0", "ZeroDivisionError"),
        (1, "os._exit(9)", "died"),
    ],
)
def test_a_failing_worker_fails_the_job(tiny, tmp_path, ranks, failure, message):
    script = f"""
        import os, sys
        from cmbhpc import cli
        from cmbhpc.inference import sampler

        sampler._walk = lambda *_: {failure}
        pool = "sample.pool={"mpi" if ranks > 1 else "multiprocessing"}"
        sys.exit(cli.main(["sample", "--out", sys.argv[1], "--set", pool]))
    """
    (tmp_path / "script.py").write_text(textwrap.dedent(script))
    shutil.rmtree(tiny / "chains")
    assert message in execute([*launcher(ranks), tmp_path / "script.py", tiny], code=None)


def test_help_loads_no_library():
    log = execute([sys.executable, "-X", "importtime", "-m", "cmbhpc", "--help"])
    assert "generate" in log
    assert "numpy" not in log
