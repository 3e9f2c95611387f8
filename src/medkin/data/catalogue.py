"""From a root and its tables to one row an item."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import torch

from medkin.console import listing
from medkin.data.audit.copies import find_copies, tie_patients
from medkin.data.cache.pictures import cache_items
from medkin.data.cache.store import CACHE_VERSION, SCRATCH
from medkin.data.layouts.scan import Scan, scan
from medkin.data.options import DataOptions
from medkin.data.paths import path_text
from medkin.data.phantoms import is_synthetic, write_phantoms
from medkin.data.tables.annotations import Annotations
from medkin.devices import CPU
from medkin.errors import UserError
from medkin.user import cache_folder

Paths = str | Path | Iterable[str | Path]
SKIPPED, PASSED_OVER = "Skipped as unreadable: ", "Passed over: "
SKIP = " To go on without, pass --data.skip_unreadable true."


@dataclass
class Catalogue:
    """Every readable item, prepared and cached.

    Attributes:
        options: As given, with the bit depth settled.
        items: The columns of `cache_items` and of `Annotations.label`. Where no patient is known, `known_patient` is
            false and `patient` is the picture's or volume's own id, which its copies share. `copy` is shared by the
            copies of a picture, and `group` by the patients that copies tie together.
        per_case: Whether the target labels whole volumes, which are then scored as wholes.
        unreadable: Why each source that is left out could not be read.
        unmatched: For each table, how many rows match nothing.
        mistyped: The rows that match nothing while an image has no row.
        notes: What the user should know, a line each.
    """

    options: DataOptions
    items: pd.DataFrame
    target: str
    regression: bool
    per_case: bool
    synthetic: bool
    unreadable: dict[str, str]
    unmatched: dict[str, int]
    mistyped: list[str]
    notes: list[str]


def data_root(options: DataOptions) -> Path:
    """The user's root or, with none, the phantoms."""
    cache = cache_folder(options.cache_dir)
    if options.root is None:
        if options.tables:
            raise UserError("--data.table needs --data.root, the folder of the images that it describes.")
        return write_phantoms(cache / f"phantoms-{CACHE_VERSION}")
    if not options.root.strip():
        raise UserError("--data.root is empty. Name the folder of images.")
    root = Path(options.root).expanduser()
    if cache.is_relative_to(root.resolve()) and not any(
        p.startswith(".") for p in cache.parts[len(root.resolve().parts) :]
    ):
        raise UserError(f"The cache {cache} lies inside the data folder {root}. Set --data.cache_dir to another place.")
    return root


def refuse_unreadable(unreadable: dict[str, str], options: DataOptions, remedy: str = SKIP) -> list[str]:
    """Stop at unreadable files, naming them all, or, if the user allows it, return notes that list them."""
    reasons = [unreadable[name] for name in sorted(unreadable)]
    if reasons and not options.skip_unreadable:
        count = f"{len(reasons):,} cannot be read: " if len(reasons) > 1 else ""
        raise UserError(f"{count}{' | '.join(reasons)}{remedy}")
    return [SKIPPED + reason for reason in reasons]


def passed_over(found: Scan) -> list[str]:
    counts = ", ".join(f"{reason} ({count:,})" for reason, count in sorted(found.passed_over.items()))
    return [f"{PASSED_OVER}{counts}."] if counts else []


def name_patients(items: pd.DataFrame) -> pd.DataFrame:
    """Give each item with no known patient its own picture's or volume's id, which its copies share."""
    items = items.assign(copy=find_copies(items))
    first_copy = items.sort_values("case").groupby("copy")["case"].transform("first")
    stand_in = items["case"].where(items["slice"].notna(), first_copy)
    known = items["patient"].notna()
    items = items.assign(known_patient=known, patient=items["patient"].where(known, stand_in))
    return items.assign(group=tie_patients(items))


def copy_notes(items: pd.DataFrame) -> list[str]:
    copies = items["id"][items["copy"].duplicated()]
    if copies.empty:
        return []
    return [
        f"Copies of another item, never its hits nor used in another split: {len(copies):,} ({listing(copies, 3)})."
    ]


def build(
    found: Scan, options: DataOptions, strict: bool, synthetic: bool, device: torch.device, remedy: str = SKIP
) -> Catalogue:
    annotations = Annotations(options, found.sources, strict)
    items, unreadable, depth = cache_items(annotations.sources, options, device)
    unreadable |= found.unreadable
    notes = passed_over(found) + refuse_unreadable(unreadable, options, remedy) + depth.notes
    labelling = annotations.label(items)
    if labelling.items.empty:
        raise UserError(f"No image is left to use in {options.root}. {' '.join(notes + labelling.notes)}")
    about = labelling.target, labelling.regression, labelling.per_case, synthetic
    items = name_patients(labelling.items)
    notes += labelling.notes + copy_notes(items)
    faults = unreadable, annotations.unmatched, annotations.mistyped
    return Catalogue(replace(options, bit_depth=depth.bits), items, *about, *faults, notes)


def read_catalogue(options: DataOptions, strict: bool = True, device: torch.device = CPU) -> Catalogue:
    """The items under `options.root`. Without `strict`, a target or class that the data lacks is only noted.

    `device` runs the denoising.
    """
    root = data_root(options)
    found = scan(root, options.mask_pattern, options.include, options.exclude)
    if options.root is None:
        found.passed_over.clear()
    return build(found, options, strict, is_synthetic(root.absolute()), device)


@contextmanager
def read_queries(
    paths: Paths, options: DataOptions, table: str | None = None, device: torch.device = CPU
) -> Iterator[Catalogue]:
    """The items of some files, cases or folders, in the order given. They leave nothing in the cache."""
    places = [Path(path).expanduser() for path in ([paths] if isinstance(paths, str | Path) else paths)]
    if not places:
        raise UserError("No paths were given. Name a file, a case or a folder.")
    found = scan(places[0], options.mask_pattern)
    for place in places[1:]:
        more = scan(place, options.mask_pattern)
        found.sources.extend(more.sources)
        found.unreadable.update(more.unreadable)
    if len({source.id for source in found.sources}) < len(found.sources):
        found = replace(found, sources=[replace(source, id=path_text(source.path)) for source in found.sources])
    with TemporaryDirectory(prefix=SCRATCH) as scratch:
        own = replace(options, root=str(places[0]), table=table, classes=None, cache_dir=scratch, skip_unreadable=False)
        yield build(found, own, strict=False, synthetic=is_synthetic(places[0].absolute()), device=device, remedy="")
