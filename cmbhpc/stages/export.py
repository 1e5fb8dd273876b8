"""`cmbhpc export`: one stored sky as a HEALPix FITS file."""

from pathlib import Path

import numpy as np

from cmbhpc import __version__
from cmbhpc.box import Box
from cmbhpc.errors import InputError
from cmbhpc.sky.fits import write_sky
from cmbhpc.sky.pixels import patch_slice
from cmbhpc.sky.simulate import noise_levels
from cmbhpc.store.dataset import open_dataset


def export_sky(folder: Path, sky: int, target: Path) -> None:
    """Pixels that were masked, or are in no stored patch, become UNSEEN. Weights are undone."""
    if target.exists():
        raise InputError(f"{target} exists already: remove it, or name another file")
    if target.suffix == ".gz":
        raise InputError(f"export writes plain FITS: name it {target.stem}, and gzip it afterwards")
    dataset = open_dataset(folder)
    numbers = dataset["sky"][:]
    rows = np.flatnonzero(numbers == sky)
    if not len(rows):
        raise InputError(
            f"{folder} has no sky {sky}; its skies run from {numbers[0]} to {numbers[-1]}"
        )
    manifest, first = dataset.manifest, int(rows[0])
    nside = manifest["nside"]
    pixels = np.full((3, 12 * nside**2), np.nan, np.float32)
    for patch, stored in zip(dataset["patch"][rows], dataset["maps"][rows], strict=True):
        pixels[:, slice(None) if patch < 0 else patch_slice(nside, patch)] = stored
    if "mask" in dataset:
        mask = dataset["mask"][:]
        pixels /= np.where(mask > 0, mask, np.nan)

    box, chosen = Box.from_json(manifest["box"]), manifest["settings"]["maps"]
    cosmology = box.fixed | {name: float(dataset[name][first]) for name in box.names}
    noise = noise_levels(chosen["noise"]).tolist()
    header = {
        "CREATOR": f"cmbhpc {__version__}",
        "SKY": sky,
        "SPLIT": manifest["splits"][dataset["split"][first]],
        "FWHM": chosen["beam"],
        "PIXWIN": chosen["pixel_window"],
        "NOISE_I": noise[0],
        "NOISE_P": noise[1],
        "MASKED": "mask" in dataset,
        "BANDLIM": manifest["settings"]["band_limit"],
        "MODES": " ".join(manifest["settings"]["total"]),
        "LENSED": chosen["lensed"],
        "PMFNORM": chosen["normalisation"],
        **{name.upper(): value for name, value in cosmology.items()},
    }
    write_sky(target, pixels, header)
