"""The smallest settings with which both pipelines run, and what a run must reproduce."""

import json

import numpy as np

from cmbhpc.store.tensors import load_tensors

FEW_SKIES = (
    "maps.nside=16",
    "maps.parameters.ombh2=0.0224",
    "maps.parameters.omch2=0.12",
    "templates.primary_rows=18",
    "templates.held_out=3",
    "maps.cosmologies=200",
    "maps.validation=0.3",
    "maps.external=10",
    "sphere.recoloured=4000",
    "sphere.batch=64",
    "sphere.epochs=2",
    "calibration.null_skies=100",
    "exact.skies=1",
    "exact.min_ess=200",
    "sample.max_rhat=1.03",
)


def sets(*settings):
    return [word for setting in settings for word in ("--set", setting)]


def checksum(folder):
    return json.loads((folder / "stage.json").read_text())["checksum"]


def losses(folder):
    return np.array(json.loads((folder / "history.json").read_text())["losses"])


def weight_difference(folder, reference):
    """The distance between two models' arrays, over the length of the reference's."""
    ours, theirs = (load_tensors(each / "model.safetensors")[0] for each in (folder, reference))
    names = [name for name in theirs if name.endswith(("weight", ".mean"))]
    distance = sum(np.sum((ours[name] - theirs[name]) ** 2) for name in names)
    return float(np.sqrt(distance / sum(np.sum(theirs[name] ** 2) for name in names)))
