"""`describe` with descriptors of pictures: one row a picture or a slice."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from medkin.console import progress
from medkin.data.cache.filling import item_id
from medkin.data.cache.prepare import enhance
from medkin.data.cache.scales import Scale, own_scale, share_scale
from medkin.data.catalogue import refuse_idle_options, refuse_unreadable
from medkin.data.options import DataOptions
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.imaging.resize import resize, resize_mask
from medkin.io.channels import GREY, Channels
from medkin.io.decode import decode
from medkin.io.source import Rules, Source
from medkin.model.branches import Descriptors

# On the CPU, each thread decodes and describes files of about this many bytes in all.
BYTES_AT_ONCE, MOST_AT_ONCE = 500_000, 64
# Decoded values that wait to be described together.
VALUES_AT_ONCE = 2**26


class Read(NamedTuple):
    source: int
    pixels: Tensor
    mask: Tensor | None


def first_channels(sources: list[Source], rules: Rules) -> Channels:
    """Grey and colour pictures have the same columns. Only decoding shows a fourth axis, or whether windows apply."""
    for source in sources:
        with suppress(UserError):
            return source.channels or decode(source, rules).channels or GREY
    return GREY


def portions(sources: list[Source], places: Sequence[int]) -> Iterator[list[int]]:
    portion: list[int] = []
    size = 0
    for i in places:
        portion.append(i)
        size += (
            sources[i].files[0][0].stat().st_size
            if sources[i].kind == "picture" and sources[i].files[0]
            else BYTES_AT_ONCE
        )
        if size >= BYTES_AT_ONCE or len(portion) == MOST_AT_ONCE or i == places[-1]:
            yield portion
            portion, size = [], 0


def alike_in_shape(reads: Iterable[Read | None]) -> Iterator[list[Read]]:
    waiting: dict[object, list[Read]] = {}
    held = 0
    for read in filter(None, reads):
        waiting.setdefault((read.pixels.shape[1:], read.mask is None), []).append(read)
        held += read.pixels.numel()
        if held >= VALUES_AT_ONCE:
            yield from waiting.values()
            waiting, held = {}, 0
    yield from waiting.values()


def features_of(descriptors: Descriptors, reads: Iterable[Read | None], device: torch.device) -> dict[int, Tensor]:
    """Each source's rows of features. An empty region has none, and gets NaN."""
    found: dict[int, Tensor] = {}
    for batch in alike_in_shape(reads):
        places, pixels, masks = zip(*batch, strict=True)
        images = torch.cat(pixels).to(device)
        mask = None if masks[0] is None else torch.cat(masks).to(device)
        if mask is None and descriptors.region:
            mask = descriptors.region(images)
        values = descriptors(images, mask)
        if mask is not None:
            values.masked_fill_(~mask.flatten(1).any(1, keepdim=True), torch.nan)
        found |= zip(places, values.cpu().split([len(some) for some in pixels]), strict=True)
    return found


def item_rows(
    specs: list[dict[str, Any]],
    region: dict[str, Any] | None,
    sources: list[Source],
    data: DataOptions,
    device: torch.device,
    unreadable: dict[str, str],
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """The items as `Annotations.label` takes them, their features, and notes. `unreadable` gains what is so."""
    channels = first_channels(sources, data.rules)
    descriptors = Descriptors(specs, region, channels).to(device)
    require_distinct(descriptors.names)
    rows: dict[int, list[tuple[str, int, str | None]]] = {}
    scales: list[Scale | None] = [None] * len(sources)
    planes: dict[int, str | None] = {}

    def read(rules: Rules, i: int) -> Read | None:
        try:
            decoded = decode(sources[i], rules)
        except UserError as error:
            unreadable[sources[i].id] = str(error)
            return None
        # The rest are still decoded, so that the refusal names every broken file.
        if unreadable and not data.skip_unreadable:
            return None
        if (decoded.channels or GREY) != channels:
            raise UserError(
                f"{data.root} holds images of different channels, whose columns differ. Describe them apart."
            )
        pixels, mask, scales[i] = decoded.pixels, decoded.mask, Scale.of(decoded)
        planes[i] = decoded.plane
        if data.size:
            pixels, mask = resize(pixels, data.size), None if mask is None else resize_mask(mask, data.size)
        places = zip_longest(decoded.slices or [], decoded.labels or [], range(len(pixels)))
        rows[i] = [(item_id(sources[i], number), i, label) for number, label, _ in places]
        return Read(i, enhance(pixels, data, device), mask)

    def describe_all(places: Sequence[int], rules: Rules) -> dict[int, Tensor]:
        reader = partial(read, rules)
        if device.type != "cpu":  # The cores decode, and the GPU gets large batches.
            return features_of(descriptors, progress(in_threads(reader, places), "Describing", len(places)), device)
        jobs = list(portions(sources, places))
        done = in_threads(lambda portion: features_of(descriptors, map(reader, portion), device), jobs)
        return {i: values for some in progress(done, "Describing", len(jobs)) for i, values in some.items()}

    described = describe_all(range(len(sources)), own_scale(data)._replace(bit_depth=data.bit_depth or 0))
    scale = share_scale(sources, scales, data)
    refuse_unreadable(unreadable, data)
    # A depth that is given has already been used, which leaves only what may be CT.
    if redo := [i for i in scale.redo if data.bit_depth is None or ((own := scales[i]) and any(own.units))]:
        described |= describe_all(redo, scale.options.rules)
    if not described:
        return pd.DataFrame(columns=["id", "source"]), pd.DataFrame(), scale.notes
    refuse_idle_options(data, scale, planes.values())
    order = sorted(described)
    items = pd.DataFrame(chain.from_iterable(rows[i] for i in order), columns=["id", "source", "source_label"])
    values = pd.DataFrame(torch.cat([described[i] for i in order]).numpy(), columns=descriptors.names)
    return items.assign(plane=items["source"].map(planes)), values, scale.notes


def require_distinct(names: Sequence[str]) -> None:
    if len(set(names)) < len(names):
        raise UserError("Two of --features have the same columns. Describe with one at a time.")
