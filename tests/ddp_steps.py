"""Take a few training steps on made-up rows, and store gradients and weights. Run by torchrun."""

import sys

import numpy as np
import torch

from cmbhpc.box import Box
from cmbhpc.experiments.binning import planck_binning
from cmbhpc.experiments.gaussian import Experiment
from cmbhpc.runtime.ddp import TorchWorld, replicas
from cmbhpc.runtime.world import World
from cmbhpc.settings.schema import Cvae
from cmbhpc.settings.sphere import Sphere
from cmbhpc.sky.footprint import Footprint
from cmbhpc.training.batches import Batches
from cmbhpc.training.cvae_objective import CvaeObjective, new_cvae, training_table
from cmbhpc.training.loop import Trainer
from cmbhpc.training.sphere_objective import SphereObjective, new_sphere
from cmbhpc.training.sphere_objective import training_table as training_table_of_maps

BOX = Box({"H0": (60.0, 70.0), "ns": (0.9, 1.0)}, {})
EXPERIMENT = Experiment("made up", planck_binning(), np.zeros(215), np.diag(np.linspace(1, 9, 215)))


def made_up(copies, **settings):
    """A trainer in double precision, and its batches."""
    rng = np.random.default_rng(0)
    points = BOX.scale(rng.random((2000, 2)))
    powers = 50 * np.sin(points / (BOX.high - BOX.low) @ rng.normal(size=(2, 215)))
    chosen = Cvae(**{"batch": 33, "width": 8, "components": 6, "latent": 3} | settings)
    model = new_cvae(chosen, BOX, EXPERIMENT, powers, seed=1)
    table = training_table(model, points, powers).astype(float)
    batches = Batches(
        lambda a, b: table[a:b],
        range(2000),
        batch=chosen.batch,
        replicas=copies,
        seed=2,
        purpose="x",
    )
    return Trainer(CvaeObjective(model, chosen).double(), chosen, copies), batches


def made_up_skies(copies, network, **settings):
    """The same for a network that reads maps, with its batches streamed."""
    chosen = Sphere(network=network, batch=7, optimiser="adamw", **settings)
    model = new_sphere(chosen, BOX, Footprint(64, 191, patches=True), seed=1)
    rng = np.random.default_rng(0)
    inputs, points = rng.normal(size=(21, *model.input_shape)), BOX.scale(rng.random((21, 2)))
    inputs *= rng.uniform(0.5, 2, (21, *[1] * len(model.input_shape)))  # skies differ in power
    table = training_table_of_maps(model, inputs, rng.choice([3, 17], 21), points).astype(float)
    place = {"replicas": copies, "seed": 2, "purpose": "x", "memory": 0}
    batches = Batches(lambda a, b: table[a:b], range(21), batch=7, **place)
    return Trainer(SphereObjective(model, chosen, 21).double(), chosen, copies), batches


def every_network(copies, **settings):
    cases = {recipe: made_up(copies, recipe=recipe, **settings) for recipe in ("paper", "tuned")}
    names = ("paper", "graph", "harmonic")
    return cases | {f"{name} network": made_up_skies(copies, name, **settings) for name in names}


def steps(world, device="cpu", **settings):
    """`shared` puts all ranks on one GPU, joined by gloo, since NCCL refuses that."""
    found = {}
    with replicas(world, "cpu" if device == "shared" else device) as copies:
        if device == "shared":
            copies.device = torch.device("cuda", 0)
        for recipe, (trainer, batches) in every_network(copies, **settings).items():
            for step, batch in enumerate(batches.epoch(0)):
                trainer.train_step(batch, 1e-3)
                if step == 0:
                    weights = trainer.objective.parameters()
                    found[f"{recipe} gradient"] = torch.cat([w.grad.flatten() for w in weights])
            state = trainer.objective.state_dict().values()
            found[f"{recipe} weights"] = torch.cat([tensor.flatten() for tensor in state])
            found[f"{recipe} loss"] = torch.tensor(trainer.evaluate(batches))
    return {name: tensor.cpu().numpy() for name, tensor in found.items()}


def alone(device="cpu", **settings):
    return steps(World(), device, **settings)


def assert_same(found, reference):
    for name, expected in reference.items():
        tolerance = 1e-12 * np.abs(expected).max() if "gradient" in name else 1e-6
        limit = np.maximum(1e-7 * abs(expected), tolerance)
        assert np.all(abs(found[name] - expected) <= limit), name


if __name__ == "__main__":
    torch_world = TorchWorld()
    found = steps(torch_world, *sys.argv[2:], cuda_graph=False)
    np.savez(f"{sys.argv[1]}/{torch_world.rank}.npz", threads=torch.get_num_threads(), **found)
