"""The one training loop: DDP, a schedule, early stopping, and checkpoints that resume exactly."""

import math
import time
import warnings
from dataclasses import asdict, dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from cmbhpc.errors import CmbhpcError
from cmbhpc.runtime.ddp import Replicas, Vote
from cmbhpc.runtime.progress import progress, say
from cmbhpc.runtime.stopping import Stopped, stop_requests
from cmbhpc.settings.base import Training
from cmbhpc.store.tensors import load_tensors, save_tensors
from cmbhpc.training.batch_norm import synchronise_batch_norm
from cmbhpc.training.batches import Batch, Batches
from cmbhpc.training.cuda_graph import Replayed
from cmbhpc.training.soap import Soap


class Diverged(CmbhpcError):
    """The loss is no longer a number."""


@dataclass
class Position:
    """Where training stands. With the seed, it fixes every random number still to come."""

    epoch: int = 0
    step: int = 0
    seconds: float = 0.0
    losses: list[float] = field(default_factory=list)  # on the validation rows, one an epoch

    def __str__(self) -> str:
        return f"in epoch {self.epoch + 1}, after step {self.step}"

    @property
    def best_epoch(self) -> int:
        return self.losses.index(min(self.losses))


def learning_rate(settings: Training, position: Position, steps: int) -> float:
    """A function of the position alone, so a schedule has no state of its own to lose."""
    done = (position.epoch * steps + position.step + 0.5) / (settings.epochs * steps)
    rate = settings.learning_rate * min(1.0, done / max(settings.warmup, 1e-30))
    if settings.schedule == "decay":
        return rate * min(1.0, (1 - done) / (1 - settings.warmup))
    best, stale, cuts = math.inf, 0, 0
    for loss in position.losses:
        best, stale = min(best, loss), 0 if loss < best else stale + 1
        if stale == settings.plateau_patience:
            stale, cuts = 0, cuts + 1
    return max(rate * settings.plateau_factor**cuts, settings.min_learning_rate)


class Trainer:
    """Minimises `objective`, a module that takes a `Batch` and gives a loss for each row."""

    def __init__(self, objective: nn.Module, settings: Training, replicas: Replicas) -> None:
        self.objective, self.settings, self.replicas = objective, settings, replicas
        synchronise_batch_norm(objective.to(replicas.device), replicas)
        self._parallel = objective
        self._replays = settings.replays and replicas.device.type == "cuda" and replicas.size == 1
        self._replayed: Replayed | None = None
        if replicas.group and not self._replays:
            with warnings.catch_warnings():  # the option's new name needs torch 2.13
                warnings.filterwarnings("ignore", "`broadcast_buffers` is deprecated")
                self._parallel = DistributedDataParallel(
                    objective,
                    process_group=replicas.group,
                    broadcast_buffers=False,
                    gradient_as_bucket_view=True,
                )
        self.optimiser = self._make_optimiser()
        self.position = Position()
        self.best: dict[str, Tensor] = {}

    def _make_optimiser(self) -> torch.optim.Optimizer:
        chosen, weights = self.settings, self.objective.parameters()
        rate, betas, decay = chosen.learning_rate, chosen.betas, chosen.weight_decay
        if chosen.optimiser == "soap":
            agree = self.replicas.from_root
            return Soap(weights, lr=rate, betas=betas, weight_decay=decay, agree=agree)
        return torch.optim.AdamW(weights, lr=rate, betas=betas, weight_decay=decay, fused=True)

    def train_step(self, batch: Batch, rate: float) -> None:
        for group in self.optimiser.param_groups:
            group["lr"] = rate
        if self._replays and not self._replayed:
            self._replayed = Replayed(self._find_gradients, self.objective, batch)
        (self._replayed or self._find_gradients)(batch)
        self.optimiser.step()

    def _find_gradients(self, batch: Batch) -> None:
        self.optimiser.zero_grad()
        mixed = self.settings.precision == "bfloat16"
        with torch.autocast(self.replicas.device.type, torch.bfloat16, enabled=mixed):
            losses = self._parallel(batch)
        # DDP averages the ranks' gradients, but their parts of the batch may differ in size.
        (losses.sum() * (self.replicas.size / batch.size)).backward()
        if self.settings.max_gradient_norm < math.inf:
            nn.utils.clip_grad_norm_(self.objective.parameters(), self.settings.max_gradient_norm)

    @torch.no_grad()
    def evaluate(self, batches: Batches) -> float:
        """The mean loss, always with the same noise. Every rank gets the same number."""
        self.objective.eval()
        total = torch.stack([self.objective(b).double().sum() for b in batches.epoch(0)]).sum()
        self.objective.train()
        return float(self.replicas.total(total)) / (batches.steps * batches.size)

    @property
    def finished(self) -> bool:
        position, settings = self.position, self.settings
        stale = position.epoch - 1 - position.best_epoch if position.losses else 0
        return position.epoch >= settings.epochs or stale >= settings.stop_patience

    def fit(self, training: Batches, validation: Batches, checkpoint: Path, label: str) -> None:
        """Train from the present position, and leave the best epoch's weights in the objective."""
        position, root = self.position, self.replicas.rank == 0
        saved, vote = time.monotonic(), Vote(self.replicas)
        with progress(label, self.settings.epochs, show=root) as report, stop_requests() as stop:
            if root and not self.finished:
                say(f"{label}: training on {self.replicas.size} x {self.replicas.device.type}")
            while not self.finished:
                note = f"validation loss {position.losses[-1]:.4g}" if position.losses else ""
                for batch in training.epoch(position.epoch, position.step):
                    self.train_step(batch, learning_rate(self.settings, position, training.steps))
                    position.step += 1
                    report(position.epoch + position.step / training.steps, note)
                    stopping = vote.any_rank(stop.is_set())
                    due = time.monotonic() - saved >= self.settings.checkpoint_seconds
                    if root and (stopping or due):
                        position.seconds += time.monotonic() - saved
                        self.save(checkpoint)
                        saved = time.monotonic()
                    if stopping:
                        self.replicas.wait()  # a launcher ends all ranks once one has left
                        raise Stopped(f"{label} stopped and saved {position}")
                self._end_epoch(self.evaluate(validation))
            position.seconds += time.monotonic() - saved
            if root:
                self.save(checkpoint)  # the stage has more to do, and may be stopped
            self.replicas.wait()
        self.objective.load_state_dict(self.best)

    def _end_epoch(self, loss: float) -> None:
        position = self.position
        if not math.isfinite(loss):
            raise Diverged(
                f"the validation loss is {loss} after epoch {position.epoch + 1}:"
                " lower the learning rate"
            )
        position.losses.append(loss)
        if position.best_epoch == position.epoch:
            self.best = {name: t.clone() for name, t in self.objective.state_dict().items()}
        position.epoch, position.step = position.epoch + 1, 0

    def save(self, path: Path) -> None:
        """All ranks hold the same state, so one writes it, and any number may read it."""
        parts = {"weights": self.objective.state_dict(), "best": self.best}
        parts |= {str(number): s for number, s in self.optimiser.state_dict()["state"].items()}
        arrays = {
            f"{part}/{name}": tensor.cpu().numpy()
            for part, tensors in parts.items()
            for name, tensor in tensors.items()
        }
        save_tensors(path, arrays, asdict(self.position))

    def resume(self, checkpoint: Path, label: str) -> None:
        """On every rank: load the checkpoint, if rank 0 finds one."""
        if self.replicas.from_root(self.replicas.numbers(checkpoint.is_file())):
            self.load(checkpoint)
            if self.replicas.rank == 0:
                say(f"{label}: resuming {self.position}")

    def load(self, path: Path) -> None:
        arrays, facts = load_tensors(path)
        parts: dict[str, dict[str, Tensor]] = {"best": {}}
        for key, array in arrays.items():
            part, _, name = key.partition("/")
            parts.setdefault(part, {})[name] = torch.tensor(array)
        self.objective.load_state_dict(parts.pop("weights"))
        self.best, self.position = parts.pop("best"), Position(**facts)
        moments = {int(number): tensors for number, tensors in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
