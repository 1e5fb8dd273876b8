"""Kills, full disks, damage and rival jobs. tests/cluster/fault_checks.py is the long form."""

import resource
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress

import numpy as np
import pytest
import torch
from ddp_steps import made_up
from helpers import ENVIRONMENT, cli, words
from hypothesis import given
from hypothesis import strategies as st
from kills import CHAIN, CVAE, SPECTRA, disturbed_runs
from small_runs import checksum, sets

import cmbhpc
from cmbhpc.cli import main
from cmbhpc.errors import StoreError
from cmbhpc.runtime.ddp import Replicas
from cmbhpc.runtime.stopping import Stopped
from cmbhpc.store.shards import Rows, ShardWriter
from cmbhpc.training.loop import Trainer


@pytest.fixture
def call(capsys):
    """A command in this process, which has torch loaded already."""

    def run(command, out, *settings, code=0, options=()):
        assert main([*command.split(), "--out", str(out), *sets(*settings), *options]) == code
        return "".join(capsys.readouterr())

    return run


@contextmanager
def room_for(size):
    """No file may grow beyond `size` bytes; unlike a small disk, this needs no root."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def stop_at_step(monkeypatch, step):
    take_step = Trainer.train_step

    def signalling(self, *arguments):
        take_step(self, *arguments)
        if (self.position.epoch, self.position.step) == (0, step):
            signal.raise_signal(signal.SIGUSR1)

    monkeypatch.setattr(Trainer, "train_step", signalling)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "kills"),
    [(SPECTRA, 2), (CVAE, 1), (CHAIN, 1)],
    ids=["generation", "training", "sampling"],
)
def test_killed_ranks_change_nothing(tiny, stage, kills):
    undisturbed = stage.content(tiny)
    for _ in disturbed_runs(stage, tiny, kills=kills, window=0.3, seed=0):
        assert stage.content(tiny) == undisturbed


def test_a_signal_saves_the_training_which_then_ends_the_same(monkeypatch, tmp_path):
    def train(checkpoint):
        trainer, batches = made_up(Replicas(torch.device("cpu")), epochs=2, checkpoint_seconds=1e6)
        trainer.resume(checkpoint, "test")
        trainer.fit(batches, batches, checkpoint, "test")
        return trainer.position.losses

    undisturbed = train(tmp_path / "a")
    stop_at_step(monkeypatch, 5)
    with pytest.raises(Stopped, match="saved in epoch 1"):
        train(tmp_path / "b")
    assert train(tmp_path / "b") == undisturbed
    assert signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL


def test_a_checkpoint_survives_other_settings_and_a_full_disk(tiny, call, monkeypatch):
    stop_at_step(monkeypatch, 5)
    checkpoint, finished = (
        tiny / "models/cvae/checkpoint.safetensors",
        checksum(tiny / "models/cvae"),
    )
    call("train cvae", tiny, "cvae.epochs=2", code=75)
    saved = checkpoint.read_bytes()
    assert "cut off, 0 epochs and " in call("status", tiny)
    assert "restored" in call("train cvae", tiny, "cvae.epochs=12")
    assert checksum(tiny / "models/cvae") == finished
    with room_for(len(saved) // 2):
        assert f"no room for {checkpoint}" in call("train cvae", tiny, "cvae.epochs=2", code=2)
    assert checkpoint.read_bytes() == saved

    for damaged in (saved[:-9], saved[:-9] + bytes([saved[-9] ^ 1]) + saved[-8:]):
        checkpoint.write_bytes(damaged)
        assert f"{checkpoint} is damaged" in call("train cvae", tiny, code=2)
    checkpoint.write_bytes(saved)
    assert "resuming in epoch 1" in call("train cvae", tiny)


def test_generation_on_a_full_disk_resumes(tiny, call):
    folder, expected = tiny / "data/spectra", checksum(tiny / "data/spectra")
    next(folder.glob("shards/000007-*")).unlink()
    with room_for(20_000):
        assert "no room for" in call("generate spectra", tiny, code=2)
    assert not list(tiny.rglob("*.partial"))
    assert "29 of them done before" in call("generate spectra", tiny)
    assert checksum(folder) == expected


def test_doctor_finds_damage_which_generation_mends(tiny, call):
    shard = next(tiny.glob("data/spectra/shards/000004-*"))
    intact, model = shard.read_bytes(), tiny / "models/cvae/model.safetensors"
    shard.write_bytes(intact[:1000])
    model.write_bytes(model.read_bytes()[:-1])
    found = cli("doctor", tiny, code=2)
    assert f"{shard} is missing or damaged" in found
    assert f"{model} is damaged" in found
    assert "found 2 problems" in found
    assert "damaged: computing it again" in call("generate spectra", tiny)
    assert shard.read_bytes() == intact


def test_a_lost_manifest_hides_no_damage_and_an_array_mends_it(tiny, call):
    folder = tiny / "data/spectra"
    shard, manifest = next(folder.glob("shards/000004-*")), folder / "manifest.json"
    intact = shard.read_bytes()
    manifest.unlink()
    shard.write_bytes(intact[:50])
    found = cli("doctor", tiny, code=2)
    assert f"{manifest} is missing" in found
    assert f"{shard} is damaged" in found
    shard.write_bytes(intact)
    for part in ("0/2", "1/2"):
        call("generate spectra", tiny, options=("--part", part))
    assert len(cmbhpc.open_dataset(folder)) == 30


@given(name=st.sampled_from(["manifest.json", "shards/000001*", "data.h5"]), data=st.data())
def test_a_flipped_bit_never_changes_what_a_dataset_reads(tmp_path_factory, name, data):
    folder, table, mask = tmp_path_factory.mktemp("rows"), np.arange(90.0), np.linspace(0, 1, 900)
    writer = ShardWriter(folder)
    shards = [writer.ensure(i, lambda i=i: Rows({"x": table.reshape(3, -1)[i]})) for i in range(3)]
    writer.finish(shards, units={"x": "m"}, constants={"mask": mask}, facts={})
    path = next(folder.glob(name))
    content = bytearray(path.read_bytes())
    content[data.draw(st.sampled_from(range(len(content))))] ^= 1 << data.draw(st.integers(0, 7))
    path.write_bytes(content)
    with suppress(StoreError):
        dataset = cmbhpc.open_dataset(folder)
        assert dataset["x"].unit == "m"
        assert np.array_equal(dataset["x"][:], table)
        assert np.array_equal(dataset["mask"], mask)


def test_a_second_job_is_turned_away_and_the_first_stops_cleanly(tiny, call):
    command = words("sample --theory camb", tiny, "sample.camb.max_seconds=inf", ranks=2)
    with subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE, text=True) as first:
        try:
            next(line for line in first.stderr if "resuming" in line)
            assert "camb-chain      running, " in call("status", tiny)
            for other in ((), ("seed=1",)):
                assert "another job is writing" in call(
                    "sample --theory camb", tiny, *other, code=2
                )
        finally:
            first.terminate()
        assert "camb chain stopped and saved after step" in first.stderr.read()
    assert not (tiny / "superseded").exists()


def test_tasks_of_an_array_make_the_dataset_between_them(tiny, call):
    folder, small = tiny / "data/binned", "binned.shard_rows=1000"
    call("generate binned", tiny, small)
    expected = checksum(folder)
    shutil.rmtree(folder)
    assert "3 of 8 are there" in call("generate binned", tiny, options=("--part", "1/3"))
    assert "cut off, 3 of 8 shards" in call("status", tiny)
    assert (
        call("plan", tiny, "cvae.epochs=1", options=("--inputs-of", "cvae")) == "generate binned\n"
    )
    call("generate binned", tiny, options=("--part", "0/2"))
    assert not (folder / "manifest.json").exists()
    assert "8,000 rows" in call("generate binned", tiny, options=("--part", "1/2"))
    assert checksum(folder) == expected
