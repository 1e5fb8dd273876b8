"""Refuse settings with which no network can be trained and calibrated. This loads no torch."""

from cmbhpc.errors import InputError
from cmbhpc.sky.footprint import Footprint
from cmbhpc.stages.job import Job

# Pixels: each network merges siblings four or five times, and the filter bank needs a few bands.
SMALLEST_INPUT = {"harmonic": 256, "graph": 256, "paper": 1024}
FEWEST_COSMOLOGIES = {"training": 100, "validation": 30}


def check_input_size(job: Job, network: str) -> None:
    maps = job.settings.maps
    footprint = Footprint(maps.nside, maps.band_limit, maps.patches > 0)
    if footprint.pixels < SMALLEST_INPUT[network] or len(footprint.band_edges) < 5:
        raise InputError(
            f"{footprint.pixels} pixels up to ell = {maps.band_limit} are too few for the"
            f" {network} network: raise maps.nside or maps.lmax"
        )


def check_sphere(job: Job) -> None:
    maps, varied = job.settings.maps, job.sky_box.names
    check_input_size(job, job.settings.sphere.network)
    if not varied:
        raise InputError("a network has nothing to infer: give one of maps.parameters a range")
    for name in set(job.settings.sphere.targets) - set(varied):
        raise InputError(f"sphere.targets: maps.parameters.{name} has no range")
    validation, test = (round(share * maps.cosmologies) for share in (maps.validation, maps.test))
    counts = {"training": maps.cosmologies - validation - test, "validation": validation}
    for split, least in FEWEST_COSMOLOGIES.items():
        if counts[split] < least:
            raise InputError(
                f"a network needs {least} {split} cosmologies, not {counts[split]}:"
                " raise maps.cosmologies, or change maps.validation"
            )


def why_no_exact(job: Job) -> str:
    maps = job.settings.maps
    if maps.patches or maps.mask or maps.galactic_cut:
        return "the exact likelihood is for whole skies, without patches or a mask"
    if maps.band_limit >= 3 * maps.nside:
        return "the exact likelihood needs maps.lmax below 3 nside, or multipoles alias"
    if not (job.settings.exact.skies and round(maps.test * maps.cosmologies) and job.sky_box.names):
        return "exact.skies, the test set or the set of varied parameters is empty"
    return ""


def check_exact(job: Job) -> None:
    if reason := why_no_exact(job):
        raise InputError(reason)
    if job.settings.exact.walkers < (least := 2 * len(job.sky_box.names)):
        raise InputError(f"exact.walkers must be at least {least}, two a parameter")
