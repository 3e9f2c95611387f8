"""`describe`: handcrafted features, one row an item."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from medkin.commands.processes import one_device
from medkin.commands.settings import Options, gather_options, make_settings, read_value
from medkin.console import listing, progress, say
from medkin.data.cache.filling import item_id
from medkin.data.cache.prepare import enhance
from medkin.data.cache.scales import Scale, own_scale, share_scale
from medkin.data.catalogue import data_root, refuse_idle_options, refuse_unreadable, require_modalities, scan_notes
from medkin.data.layouts.scan import scan
from medkin.data.tables.annotations import Annotations
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.imaging.resize import resize, resize_mask
from medkin.io.channels import GREY, Channels
from medkin.io.decode import decode
from medkin.io.source import Rules, Source
from medkin.model.branches import Descriptors
from medkin.model.parts import Spec, classes_in, complete
from medkin.output import output_if
from medkin.spreadsheet import check_table_path, write_table

# On the CPU, each thread decodes and describes files of about this many bytes in all.
BYTES_AT_ONCE, MOST_AT_ONCE = 500_000, 64
# Decoded values that wait to be described together.
VALUES_AT_ONCE = 2**26


class Read(NamedTuple):
    source: int
    pixels: Tensor
    mask: Tensor | None


def named_part(spec: Spec) -> dict[str, Any]:
    """A descriptor by its class, by a spec, or by a part of its name that no other has, such as `vesselness`."""
    spec = read_value("features", spec)
    if isinstance(spec, str):
        alike = [name for name in classes_in("medkin.features") if spec.lower().replace("_", "") in name.lower()]
        spec = alike[0] if len(alike) == 1 else spec
    return complete(spec)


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


def describe(
    features: Sequence[Spec],
    options: Options | None = None,
    output: str | Path | None = None,
    region: Spec | None = None,
) -> pd.DataFrame:
    """`id`, `label`, `patient` and the named columns, at each image's own resolution unless `data.size` is given."""
    if output:
        check_table_path(output)
    settings = make_settings(gather_options(None, options))
    data = settings.options
    if data.root is None:
        raise UserError("`describe` needs images. Give --data.root.")
    output_file = output_if(output, "features", data.tables)
    specs, device = [named_part(spec) for spec in features], one_device(settings)
    found = scan(data_root(data), data)
    require_modalities(data, found)
    annotations = Annotations(data, found.sources, on_doubt="drop")
    sources, unreadable = annotations.sources, dict(found.unreadable)
    channels = first_channels(sources, data.rules)
    descriptors = Descriptors(specs, named_part(region) if region else None, channels).to(device)
    if len(set(descriptors.names)) < len(descriptors.names):
        raise UserError("Two of --features have the same columns. Describe with one at a time.")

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
    notes = scan_notes(found, annotations) + refuse_unreadable(unreadable, data) + scale.notes
    # A depth that is given has already been used, which leaves only what may be CT.
    if redo := [i for i in scale.redo if data.bit_depth is None or ((own := scales[i]) and any(own.units))]:
        described |= describe_all(redo, scale.options.rules)
    if not described:
        raise UserError(f"No image in {data.root} can be read. {' '.join(notes)}")
    refuse_idle_options(data, scale, planes.values())
    order = sorted(described)
    items = pd.DataFrame(chain.from_iterable(rows[i] for i in order), columns=["id", "source", "source_label"])
    labelling = annotations.label(items.assign(row=items.index, plane=items["source"].map(planes)))
    items = labelling.items.assign(label=labelling.items[labelling.task.column])
    values = pd.DataFrame(torch.cat([described[i] for i in order]).numpy()[items["row"]], columns=descriptors.names)
    table = pd.concat([items[["id", "label", "patient"]], values], axis=1)
    if len(ids := items["id"][values.isna().all(axis=1)]):
        notes.append(f"{len(ids):,} items have an empty mask or region, so their cells are blank: {listing(ids, 3)}.")
    say(*notes, *labelling.notes)
    if output_file:
        output_file.write(partial(write_table, table))
        say(f"Wrote {len(descriptors.names):,} features of {len(table):,} items to {output}")
    return table
