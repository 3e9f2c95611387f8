"""`describe`: handcrafted features, one row an item."""

from collections.abc import Iterator, Sequence
from itertools import groupby, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
import torch
from torch import Tensor

from medkin.commands.settings import Options, gather_options, read_value, resolve
from medkin.console import progress, say
from medkin.data.annotations import Annotations
from medkin.data.catalogue import data_root, passed_over, refuse_unreadable
from medkin.data.pictures import item_id
from medkin.data.prepare import enhance
from medkin.data.scan import scan
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.imaging.decode import decode
from medkin.imaging.resize import resize, resize_mask
from medkin.imaging.source import MODALITIES, Source
from medkin.model.branches import Descriptors
from medkin.model.checkpoint import default_device
from medkin.model.parts import Spec, classes_in, complete
from medkin.spreadsheet import check_table_path, write_table

# Files of about this many bytes in all are decoded and described together.
BYTES_AT_ONCE, MOST_AT_ONCE = 500_000, 64


class Read(NamedTuple):
    rows: list[tuple[str, int, bool | None]]
    pixels: Tensor
    mask: Tensor | None


def named_part(spec: Spec) -> dict[str, Any]:
    """A descriptor by its class, by a spec, or by a part of its name that no other has, such as `vesselness`."""
    spec = read_value("features", spec)
    if isinstance(spec, str):
        alike = [name for name in classes_in("medkin.features") if spec.lower().replace("_", "") in name.lower()]
        spec = alike[0] if len(alike) == 1 else spec
    return complete(spec)


def portions(sources: list[Source]) -> Iterator[list[int]]:
    portion: list[int] = []
    size = 0
    for i, source in enumerate(sources):
        portion.append(i)
        size += source.path.stat().st_size if source.kind == "picture" else BYTES_AT_ONCE
        if size >= BYTES_AT_ONCE or len(portion) == MOST_AT_ONCE or i == len(sources) - 1:
            yield portion
            portion, size = [], 0


def describe(
    features: Sequence[Spec],
    options: Options | None = None,
    output: str | Path | None = None,
    region: Spec | None = None,
) -> pd.DataFrame:
    """`id`, `label`, `patient` and the named columns, at each image's own resolution unless `data.size` is given."""
    if output:
        check_table_path(output)
    pairs = gather_options(None, options)
    data, resized = resolve(pairs).options, "data.size" in dict(pairs)
    if data.root is None:
        raise UserError("`describe` needs images. Give --data.root.")
    specs, device = [named_part(spec) for spec in features], default_device()
    found = scan(data_root(data), data.mask_pattern, data.include, data.exclude)
    annotations = Annotations(data, found.sources)
    sources, unreadable = annotations.sources, dict(found.unreadable)
    cases = [source.kind == "brats" for source in sources]
    if any(cases) != all(cases) and sources:
        raise UserError(f"{data.root} holds BraTS cases and other images, whose columns differ. Describe them apart.")
    descriptors = Descriptors(specs, (region and named_part(region)) or None, len(MODALITIES) if any(cases) else 1).to(
        device
    )
    if len(set(descriptors.names)) < len(descriptors.names):
        raise UserError("Two of --features have the same columns. Describe with one at a time.")

    def read(i: int) -> Read | None:
        try:
            decoded = decode(sources[i], data.intensity)
        except UserError as error:
            unreadable[sources[i].id] = str(error)
            return None
        pixels, mask = decoded.pixels, decoded.mask
        if resized:
            pixels, mask = resize(pixels, data.size), mask if mask is None else resize_mask(mask, data.size)
        places = zip_longest(decoded.slices or [], decoded.tumour or [], range(len(pixels)))
        rows = [(item_id(sources[i], number), i, tumour) for number, tumour, _ in places]
        return Read(rows, enhance(pixels, data), mask)

    def measure(portion: list[int]) -> list[tuple[list[Any], Tensor]]:
        readable = list(filter(None, map(read, portion)))
        # The rest are still decoded, so that the refusal names every broken file.
        if unreadable and not data.skip_unreadable:
            return []
        results = []
        for (_, unmasked), group in groupby(readable, lambda one: (one.pixels.shape[1:], one.mask is None)):
            rows, pixels, masks = zip(*group, strict=True)
            values = descriptors(torch.cat(pixels).to(device), None if unmasked else torch.cat(masks).to(device))
            results.append(([row for some in rows for row in some], values.cpu()))
        return results

    jobs = list(portions(sources))
    results = [result for some in progress(in_threads(measure, jobs), "Describing", len(jobs)) for result in some]
    notes = passed_over(found) + refuse_unreadable(unreadable, data)
    if not results:
        raise UserError(f"No image in {data.root} can be read. {' '.join(notes)}")
    items = pd.DataFrame([row for rows, _ in results for row in rows], columns=["id", "source", "tumour"])
    labelling = annotations.label(items.assign(row=items.index))
    items = labelling.items.assign(label=labelling.items["value" if labelling.regression else "label"])
    values = torch.cat([values for _, values in results]).numpy()[items["row"]]
    table = pd.concat([items[["id", "label", "patient"]], pd.DataFrame(values, columns=descriptors.names)], axis=1)
    for line in notes + labelling.notes:
        say(line)
    if output:
        write_table(table, output)
        say(f"Wrote {len(descriptors.names):,} features of {len(table):,} items to {output}")
    return table
