"""The families that describe a region's intensities, from one discretisation and one walk along its lines."""

from collections.abc import Collection

import torch
from torch import Tensor
from torch.nn.functional import pad

from medkin.errors import UserError
from medkin.features.radiomics.first_order import first_order
from medkin.features.radiomics.glcm import glcm
from medkin.features.radiomics.glrlm import glrlm
from medkin.features.radiomics.glszm import glszm, join
from medkin.features.radiomics.region import Region
from medkin.imaging.pixels import histogram

MOST_LEVELS = 1024
VALUES_AT_ONCE = 2**21


def discretise(values: Tensor, bins: int, bin_width: float | None) -> Tensor:
    """Each row's grey levels from 1 (IBSI 2.7). Bins of a fixed width have their edges at its multiples."""
    values = values.double()
    low, high = values.amin(1, keepdim=True), values.amax(1, keepdim=True)
    if not (high - low).isfinite().all():
        raise UserError(
            "Radiomics got a region that holds NaN or infinity: replace them, or leave them out of the mask."
        )
    if bin_width is None:
        return ((values - low) * bins / (high - low).clamp(min=1e-300)).clamp_(max=bins - 1).int() + 1
    levels = (values / bin_width).floor_() - (low / bin_width).floor() + 1
    if (most := levels.max()) > MOST_LEVELS:
        raise UserError(
            f"Radiomics got bin_width={bin_width:g}, which cuts a region into {most:,.0f} grey levels: "
            f"give a width that leaves at most {MOST_LEVELS:,}."
        )
    return levels.int()


def intensity_features(
    values: Tensor, region: Region, families: Collection[str], bins: int, bin_width: float | None
) -> dict[str, Tensor]:
    """Each family's (C, F), from the values (C, N) of the region's voxels."""
    if len(values) > 1 and values.numel() > VALUES_AT_ONCE:
        each = [intensity_features(one, region, families, bins, bin_width) for one in values.split(1)]
        return {family: torch.cat([own[family] for own in each]) for family in each[0]}
    levels = discretise(values, bins, bin_width)
    counts = histogram(levels[:, None, None], int(levels.max()) + 1)[:, 1:].double()
    found = {"first_order": first_order(values, counts)} if "first_order" in families else {}
    return found | (_texture(levels, counts, region, families) if set(families) - {"first_order"} else {})


def _texture(levels: Tensor, counts: Tensor, region: Region, families: Collection[str]) -> dict[str, Tensor]:
    """Pairs and runs are averaged over the directions in which the region has neighbours."""
    channels, size, highest = len(levels), counts.shape[1] + 1, levels.amax(1)
    levels = pad(levels, (1, 0))  # Voxel 0 is the break between lines.
    zones = torch.arange(levels.numel(), device=levels.device)
    found: dict[str, list[Tensor]] = {family: [] for family in ("glcm", "glrlm") if family in families}
    flat = region.inside.view(torch.uint8).flatten()
    steps = [step for step in region.steps if (flat[step:] & flat[:-step]).max()] or region.steps[:1]
    together = max(1, VALUES_AT_ONCE // max(levels.numel(), channels * size**2))
    for start in range(0, len(steps), together):
        lines = region.lines(steps[start : start + together])
        voxels, directions = lines.flatten(), len(lines)
        greys = torch.stack([own.index_select(0, voxels) for own in levels.short()]).view(-1, lines.shape[1])
        if "glcm" in families:
            found["glcm"].append(
                glcm(greys, highest.repeat_interleave(directions), size).view(channels, directions, -1)
            )
        if "glrlm" in families or "glszm" in families:
            row = greys.flatten()
            repeats = ((row[:-1] == row[1:]) & row[1:].bool()).nonzero()[:, 0]
        if "glrlm" in families:
            runs = glrlm(greys, repeats, counts.repeat_interleave(directions, 0))
            found["glrlm"].append(runs.view(channels, directions, -1))
        for some in repeats.split(VALUES_AT_ONCE) if "glszm" in families else ():
            channel = some // len(voxels)
            at, offset = some - channel * len(voxels), channel * levels.shape[1]
            zones = join(zones, voxels.index_select(0, at) + offset, voxels[1:].index_select(0, at) + offset)
    means = {family: torch.cat(parts, 1).mean(1) for family, parts in found.items()}
    if "glcm" in means and not (flat[steps[0] :] & flat[: -steps[0]]).max():
        means["glcm"].fill_(torch.nan)
    return means | ({"glszm": glszm(zones, levels, size)} if "glszm" in families else {})
