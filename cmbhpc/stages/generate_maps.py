"""`cmbhpc generate maps`."""

from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from cmbhpc.arrays import Array, Floats
from cmbhpc.box import Box
from cmbhpc.errors import InputError
from cmbhpc.magnetism import UNITS
from cmbhpc.models.templates import Templates
from cmbhpc.physics.designs import SpaceFilling
from cmbhpc.runtime.seeds import seed_sequence, stream
from cmbhpc.settings.maps import Maps
from cmbhpc.sky.pixels import PATCHES, choose_patches, galactic_mask, visible_patches
from cmbhpc.sky.simulate import simulate_sky
from cmbhpc.stages.job import Job
from cmbhpc.stages.make_templates import check_templates, make_templates
from cmbhpc.stages.shards import check_disk, generate
from cmbhpc.store.shards import Rows

SPLITS = ("train", "validation", "test", "external")
SHARD_BYTES = 2**27
_LABELS = ("sky", "cosmology", "realisation", "split", "patch")


@dataclass(frozen=True)
class Plan:
    """Which cosmology, realisation and split each sky is. The external skies come last."""

    chosen: Maps
    main: SpaceFilling
    external: SpaceFilling

    @classmethod
    def of(cls, chosen: Maps, box: Box, seed: int) -> Plan:
        main = SpaceFilling(chosen.design, box, chosen.cosmologies, seed, "maps")
        external = SpaceFilling("random", box, chosen.external, chosen.external_seed, "external")
        return cls(chosen, main, external)

    @property
    def skies(self) -> int:
        return self.main.rows * self.chosen.realisations + self.external.rows

    @property
    def sky_bytes(self) -> int:
        return 3 * 4 * 12 * self.chosen.nside**2 * (self.chosen.patches or PATCHES) // PATCHES

    @property
    def shard_skies(self) -> int:
        """Enough shards to keep every rank busy, but none so large that memory or a kill hurts."""
        automatic = max(1, min(self.skies // 40, SHARD_BYTES // self.sky_bytes, 500))
        return self.chosen.shard_skies or automatic

    def labels(self, sky: int) -> dict[str, int]:
        count, chosen = self.main.rows, self.chosen
        cosmology, realisation = divmod(sky, chosen.realisations)
        if cosmology >= count:
            cosmology, realisation = count + sky - count * chosen.realisations, 0
        first_test = count - round(chosen.test * count)
        starts = (first_test - round(chosen.validation * count), first_test, count)
        split = sum(cosmology >= start for start in starts)
        return {"sky": sky, "cosmology": cosmology, "realisation": realisation, "split": split}

    def source(self, cosmology: int) -> tuple[SpaceFilling, int]:
        """The design that holds a cosmology, and its row there."""
        count = self.main.rows
        return (self.main, cosmology) if cosmology < count else (self.external, cosmology - count)


def check_maps(job: Job) -> Floats | None:
    """Refuse what cannot be generated, before any work starts. Return the mask."""
    chosen, product = job.settings.maps, job.maps
    plan = Plan.of(chosen, job.sky_box, job.settings.seed)
    if not plan.skies:
        raise InputError("maps.cosmologies and maps.external are both 0: there is nothing to make")
    check_templates(job)
    job.world.on_root(lambda: check_disk(job, product, plan.skies * plan.sky_bytes))
    if not (chosen.mask or chosen.galactic_cut):
        return None
    mask = galactic_mask(chosen.nside, chosen.galactic_cut)
    if chosen.mask:
        from cmbhpc.sky.fits import read_mask

        mask *= read_mask(Path(chosen.mask), chosen.nside, chosen.mask_column)
    if (visible := len(visible_patches(mask))) < max(chosen.patches, 1):
        raise InputError(
            f"at nside {chosen.nside} the mask leaves pixels in only {visible} patches"
        )
    job.say(f"the mask keeps {mask.mean():.1%} of the sky")
    return mask


def generate_maps(job: Job) -> None:
    chosen, mask = job.settings.maps, check_maps(job)
    plan = Plan.of(chosen, job.sky_box, job.settings.seed)
    with job.world.held_by_root(job.run.turn(job.templates)):  # one task of an array makes them
        templates = make_templates(replace(job, part=None))
    generate(
        job,
        job.maps,
        partial(draw_skies, plan, templates, mask),
        rows=plan.skies,
        shard_rows=plan.shard_skies,
        row_bytes=None,
        units={"maps": "muK", **dict.fromkeys(_LABELS, ""), **UNITS},
        constants={} if mask is None else {"mask": mask},
        facts={
            "source": "templates",
            "content": "I, Q, U",
            "nside": chosen.nside,
            "ordering": "NESTED",
            "polarisation_convention": "COSMO",
            "splits": SPLITS,
            "box": job.sky_box.to_json(),
        },
    )


def draw_skies(
    plan: Plan, templates: Templates, mask: Floats | None, start: int, stop: int
) -> Rows:
    chosen, visible = plan.chosen, visible_patches(mask)
    maps: list[Floats] = []
    rows: list[dict[str, float]] = []
    failures: list[dict[str, Any]] = []
    for sky in range(start, stop):
        labels = plan.labels(sky)
        design, row = plan.source(labels["cosmology"])
        point = dict(zip(design.box.names, design.points(row, row + 1)[0].tolist(), strict=True))
        key = (design.seed, f"{design.purpose} sky", row, labels["realisation"])
        patches = (
            choose_patches(chosen.patches, stream(*key), visible).tolist()
            if chosen.patches
            else None
        )
        with threadpool_limits(1, "blas"):  # the last bit of a BLAS sum can depend on the threads
            spectra = templates.spectra(design.box.fixed | point)
        pixels = simulate_sky(
            spectra,
            nside=chosen.nside,
            seed=seed_sequence(*key),
            lmax=chosen.band_limit,
            beam=chosen.beam,
            pixel_window=chosen.pixel_window,
            noise=chosen.noise,
            mask=mask,
            patches=patches,
        )
        extreme = float(np.maximum(pixels.max(), -pixels.min()))
        if not extreme <= chosen.outlier_threshold:
            reason = f"a pixel of {extreme:.3g} muK is beyond maps.outlier_threshold"
            failures.append({"index": sky, "point": point, "reason": reason})
            continue
        maps.append(pixels if patches else pixels[None])
        rows += [labels | {"patch": patch} | point for patch in patches or [-1]]
    if not rows:
        return Rows({}, failures)
    columns: dict[str, Array] = {name: np.array([row[name] for row in rows]) for name in rows[0]}
    # One large sky is not copied.
    return Rows(columns | {"maps": maps[0] if len(maps) == 1 else np.concatenate(maps)}, failures)
