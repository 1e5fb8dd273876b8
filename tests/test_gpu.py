"""These need a GPU, and skip without one."""

from itertools import islice

import ddp_steps
import numpy as np
import pytest
import torch
from ddp_steps import assert_same, every_network
from helpers import execute, launcher

from cmbhpc.runtime.ddp import Replicas
from cmbhpc.training.batches import Batch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="torch finds no GPU")
GPU = Replicas(torch.device("cuda"))


@pytest.fixture(scope="module")
def plain():
    return ddp_steps.alone("cuda", cuda_graph=False)


def test_a_replayed_step_is_the_plain_one(plain):
    assert_same(ddp_steps.alone("cuda"), plain)


@pytest.mark.parametrize(("ranks", "device"), [(1, "cuda"), (2, "shared")])
def test_ddp_takes_the_steps_of_one_process(plain, tmp_path, ranks, device):
    execute([*launcher(ranks, torch=True), ddp_steps.__file__, tmp_path, device])
    assert_same(np.load(tmp_path / "0.npz"), plain)


def test_with_the_same_noise_a_gpu_takes_the_steps_of_a_cpu(monkeypatch):
    def drawn(batch, *shape):
        rng = np.random.default_rng([batch.generator.initial_seed(), *shape])
        return torch.tensor(rng.normal(size=shape)).to(batch.rows)

    monkeypatch.setattr(Batch, "noise", lambda batch, columns: drawn(batch, batch.size, columns))
    monkeypatch.setattr(Batch, "signs", lambda batch, columns: batch.noise(columns).sign())
    monkeypatch.setattr(Batch, "shared_noise", drawn)
    assert_same(ddp_steps.alone("cuda", cuda_graph=False), ddp_steps.alone("cpu"))


def test_a_checkpoint_resumes_exactly(tmp_path):
    resumed = every_network(GPU)
    for name, (trainer, batches) in every_network(GPU).items():
        first = batches.steps * 3 // 4  # for the CVAE, past a refresh of SOAP's bases
        for batch in islice(batches.epoch(0), first):
            trainer.train_step(batch, 1e-3)
        trainer.save(tmp_path / "checkpoint")
        other = resumed[name][0]
        other.load(tmp_path / "checkpoint")
        for each in (trainer, other):
            for batch in batches.epoch(0, first):
                each.train_step(batch, 1e-3)
        assert other.evaluate(batches) == pytest.approx(trainer.evaluate(batches), rel=1e-12), name
