import json
import os
import shutil
import sys
from types import SimpleNamespace

import ddp_steps
import numpy as np
import pytest
import torch
from ddp_steps import made_up
from helpers import cli, execute, kill_when, launcher, words
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.distributions import Normal, kl_divergence

import cmbhpc
from cmbhpc.runtime.ddp import Replicas, choose_device
from cmbhpc.runtime.world import World
from cmbhpc.settings.schema import Cvae
from cmbhpc.training.batches import Batches
from cmbhpc.training.loop import Diverged, Position, learning_rate
from cmbhpc.training.soap import REFRESH_STEPS, Soap

ALONE = Replicas(torch.device("cpu"))


def test_two_ranks_take_the_same_steps_as_one(tmp_path):
    """With batch norm, an odd batch, and past a refresh of SOAP's bases."""
    too_many = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(os.cpu_count()))
    execute([*launcher(2, torch=True), ddp_steps.__file__, tmp_path], env=too_many)
    first, second = np.load(tmp_path / "0.npz"), np.load(tmp_path / "1.npz")
    assert first["threads"] <= max(1, os.cpu_count() // 2)
    assert all(np.array_equal(first[name], second[name]) for name in first)
    ddp_steps.assert_same(first, ddp_steps.alone())


@given(rows=st.integers(8, 200), batch=st.integers(5, 40), ranks=st.integers(2, 5))
def test_batches_and_noise_do_not_depend_on_the_ranks(rows, batch, ranks):
    def drawn(rank, size, epoch=0):
        copies = Replicas(torch.device("cpu"))
        copies.rank, copies.size = rank, size
        table = np.arange(rows + 3.0)[:, None]
        batches = Batches(
            lambda a, b: table[a:b],
            range(3, rows + 3),
            batch=batch,
            replicas=copies,
            seed=0,
            purpose="x",
        )
        return torch.stack([torch.hstack([b.rows, b.noise(2)]) for b in batches.epoch(epoch)])

    whole = drawn(0, 1)
    assert torch.equal(torch.cat([drawn(rank, ranks) for rank in range(ranks)], dim=1), whole)
    assert whole[..., 0].unique().numel() == whole[..., 0].numel() > rows - batch
    assert not np.isin(drawn(0, 1, epoch=1)[..., 1:], whole[..., 1:]).any()


def test_the_paper_recipe_is_the_papers():
    settings = Cvae(recipe="paper")
    assert (settings.latent, settings.batch, settings.learning_rate) == (5, 2**15, 1e-3)
    assert (settings.beta, settings.alignment, settings.stop_patience) == (0.1, 0.1, 150)
    trainer, _ = made_up(ALONE, recipe="paper", latent=5)
    model = trainer.objective.model
    assert [layer.out_features for layer in model.encoder[::3]] == [107, 53, 26, 13, 6, 2 * 5]
    assert [layer.out_features for layer in model.decoder[::3]] == [6, 13, 26, 53, 107, 215]
    assert [type(layer) for layer in model.decoder[:3]] == [nn.Linear, nn.BatchNorm1d, nn.ReLU]
    assert type(trainer.optimiser) is torch.optim.AdamW


def test_the_paper_loss_is_its_equation_3():
    trainer, batches = made_up(ALONE, recipe="paper")
    model = trainer.objective.model.eval()
    found = trainer.objective(next(batches.epoch(0)))

    batch = next(batches.epoch(0))
    noise = batch.noise(215 + 3).numpy()
    noisy = model.mean.numpy() + batch.rows[:, :215].numpy() @ model.restore.numpy()
    noisy += noise[:, :215] * np.sqrt(np.diag(ddp_steps.EXPERIMENT.covariance))
    means, widths = model.encode(noisy)
    error = np.mean((model.decode(means + widths * noise[:, 215:]) - noisy) ** 2, axis=1)
    first = Normal(torch.tensor(means), torch.tensor(widths))
    centre, log_variance = model.from_parameters(batch.rows[:, 215:])
    second = Normal(centre, (log_variance / 2).exp())
    symmetric = (kl_divergence(first, second) + kl_divergence(second, first)) / 2
    penalties = 0.1 * (kl_divergence(first, Normal(0, 1)) + symmetric).sum(dim=1)
    assert (found - penalties).detach().numpy() == pytest.approx(error, rel=1e-10)


@pytest.mark.parametrize(
    ("ids", "expected"), [(["a", "b"], "cuda"), (["a", "a"], "cpu"), (["a", None], "cpu")]
)
def test_ranks_never_share_a_gpu(monkeypatch, ids, expected):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(uuid="a"))
    world = World()
    world.size, world.from_every_rank = 2, lambda _: ids
    assert choose_device("auto", world).type == expected


def test_the_plateau_schedule():
    def rate(stale_epochs):
        losses = [2.0, 1.0] + [1.0] * stale_epochs
        return learning_rate(Cvae(recipe="paper"), Position(len(losses), 0, 0, losses), 27)

    assert [rate(n) for n in (9, 10, 19, 20, 400)] == pytest.approx(
        [1e-3, 6e-4, 6e-4, 3.6e-4, 1e-8]
    )


def test_early_stopping_keeps_the_best_weights(tmp_path):
    trainer, batches = made_up(ALONE, batch=500, epochs=50, stop_patience=2)
    losses, seen = iter([5.0, 3.0, 4.0, 3.5]), []

    def scripted(_):
        seen.append(trainer.objective.model.decoder[0].weight.clone())
        return next(losses)

    trainer.evaluate = scripted
    trainer.fit(batches, batches, tmp_path / "checkpoint", "test")
    assert trainer.position.epoch == 4
    assert torch.equal(trainer.objective.model.decoder[0].weight, seen[1])
    assert not torch.equal(seen[1], seen[3])


def test_divergence_is_an_error(tmp_path):
    trainer, batches = made_up(ALONE, learning_rate=1e3)
    with pytest.raises(Diverged, match="lower the learning rate"):
        trainer.fit(batches, batches, tmp_path / "checkpoint", "test")


def test_soap_starts_as_adamw_and_then_beats_it():
    generator = torch.Generator().manual_seed(0)
    turn = torch.linalg.qr(torch.randn(12, 12, generator=generator, dtype=float)).Q
    inputs = (
        torch.randn(256, 12, generator=generator, dtype=float) * torch.logspace(0, -2, 12) @ turn
    )
    target = torch.randn(12, 8, generator=generator, dtype=float)

    def errors(optimiser, **extra):
        weights = torch.zeros_like(target, requires_grad=True)
        stepper = optimiser([weights], lr=0.03, betas=(0.9, 0.9), weight_decay=1e-4, **extra)
        history = []
        for _ in range(400):
            stepper.zero_grad()
            (inputs @ (weights - target)).square().sum().backward()
            stepper.step()
            history.append(float((weights.detach() - target).square().mean()))
        return history

    soap, adam = errors(Soap, agree=ALONE.from_root), errors(torch.optim.AdamW)
    assert soap[: REFRESH_STEPS - 1] == pytest.approx(adam[: REFRESH_STEPS - 1], rel=1e-6)
    assert soap[-1] < adam[-1] / 10


@pytest.mark.parametrize("recipe", ["tuned", pytest.param("paper", marks=pytest.mark.slow)])
def test_a_killed_training_resumes_exactly(tiny, tmp_path, recipe):
    settings = (f"cvae.recipe={recipe}", "cvae.epochs=6", "cvae.checkpoint_seconds=0.1")
    one_thread = {"OMP_NUM_THREADS": "1"}
    shutil.rmtree(tiny / "models/cvae")
    killed = shutil.copytree(tiny, tmp_path / "killed")
    cli("train cvae", tiny, *settings, env=one_thread)
    command = ["env", "OMP_NUM_THREADS=1", *words("train cvae", killed, *settings)]
    kill_when((killed / "models/cvae/checkpoint.safetensors").exists, command)
    assert "resuming" in cli("train cvae", killed, env=one_thread)
    checksums = {
        json.loads((out / "models/cvae/stage.json").read_text())["checksum"]
        for out in (tiny, killed)
    }
    assert len(checksums) == 1


def test_the_plain_vae_trains_without_camb_or_mpi(tiny):
    settings = ("cvae.conditional=false", "cvae.epochs=2", "binned.rows=3000")
    log = execute([sys.executable, "-X", "importtime", *words("train cvae", tiny, *settings)[1:]])
    assert "3,000 rows (source: emulated)" in log  # it made the rows that it lacked
    assert " camb.results" not in log
    assert "mpi4py" not in log
    model = cmbhpc.load(tiny / "models/cvae")
    assert list(model.error) == ["from noisy spectra"]
    with pytest.raises(cmbhpc.CmbhpcError, match="plain VAE"):
        model.band_powers({"H0": 67, "ns": 0.96})
