"""Taking items out of an index, its model and its caches."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from medkin.console import listing
from medkin.data.cache.forgetting import forget
from medkin.data.paths import text_path
from medkin.data.run_items import SEEN, digest_of_split
from medkin.errors import UserError
from medkin.index.changes import pictures_in
from medkin.index.origin import caches_of
from medkin.index.queries import rows_named
from medkin.index.related import spelled_alike, with_member
from medkin.index.stored import StoredIndex
from medkin.index.tombstones import marks_of
from medkin.inference.infer import in_chunks
from medkin.model.checkpoint import Checkpoint
from medkin.model.vote import NeighbourVote
from medkin.retrieval import top_k
from medkin.user import cache_folder, if_own, sign

# The vote's copy of an item's embedding is this close to the index's, for its length.
SAME_VOTER = 1e-3


class Removal(NamedTuple):
    """The rows that go, under their numbers, the header and any model that the index then has, and notes."""

    rows: pd.DataFrame
    header: dict[str, Any]
    checkpoint: Checkpoint | None
    notes: list[str]


def rows_to_remove(index: StoredIndex, patients: Sequence[str], ids: Sequence[str]) -> np.ndarray:
    """Every name must match, so that a slip of the hand removes nothing."""
    chosen = spelled_alike(index.table, "patient", pd.Series(patients))
    found = {name.lower() for name in index.table.column("patient").filter(chosen).to_pylist()}
    if lacking := [name for name in patients if name.lower() not in found]:
        raise UserError(
            f"The index has no patient {listing(lacking, 3)}, so nothing is removed. Give patients as hits show them."
        )
    return np.union1d(np.flatnonzero(chosen), rows_named(index, ids, "--id"))


def plan_removal(index: StoredIndex, patients: Sequence[str], ids: Sequence[str]) -> Removal:
    numbers = rows_to_remove(index, patients, ids)
    table, rows, header, notes = index.table, index.table.take(numbers), dict(index.header), []
    pictures = pictures_in(rows)
    copies = (
        with_member(table, "pixels", pictures["pixels"]) if "members" in rows else table.has("pixels", rows["pixels"])
    )
    copies[numbers] = False
    staying = table.take(np.flatnonzero(copies))
    if len(staying):
        notes.append(f"The same pictures are still indexed under other names: {listing(staying['id'], 5)}.")
    header["removed"] = sorted({*header.get("removed", []), *marks_of(rows, staying, table, patients)})
    header["removed_seen"] = bool(header.get("removed_seen") or rows["split"].isin(SEEN).any())
    header["origin"] = origin_without(header, [*rows["patient"].unique(), *rows["case"].unique()])
    first_model = index.checkpoint.fingerprint() if index.has_model else None
    if checkpoint := model_without(index, numbers) if first_model else None:
        header.update(model=checkpoint.fingerprint(), first_model=header.get("first_model", first_model))
        if format_1 := checkpoint.format_1:  # Its record, which is not written again, knew the run's items and tables.
            header.setdefault("tabled", bool(format_1["recipe"]["data"]["table"]))
            header["holds_run"] = digest_of_split(table.frame(["pixels", "split"])) == checkpoint.split_digest
    return Removal(rows, header, checkpoint, notes)


def origin_without(header: dict[str, Any], names: Collection[str]) -> dict[str, Any] | None:
    """The last export's root, table or patterns may be called after the patient. Another user's are not kept."""
    origin = if_own(signed := header.get("origin"))
    words = "|".join(re.escape(json.dumps(name)[1:-1]) for name in names)
    paths = ((signed or {}).get("values") or {}).get("paths")
    if not re.search(rf"(?<![^\W_])({words})(?![^\W_])", json.dumps(paths), re.IGNORECASE):
        return signed
    return origin and sign(origin | {"paths": None})


def model_without(index: StoredIndex, rows: np.ndarray) -> Checkpoint | None:
    """The model, if it holds anything of single items: a vote's embeddings and labels, or format 1's record."""
    checkpoint = index.checkpoint
    model, vote = checkpoint.model, checkpoint.model.classifier
    if isinstance(vote, NeighbourVote) and len(vote.embeddings):
        voters = in_chunks(model, model.embeddings, vote.embeddings)
        gaps = -top_k(voters, index.embeddings[rows], 1, "euclidean")[0][:, 0]
        if not (kept := gaps > SAME_VOTER * voters.norm(dim=1)).all():
            vote.embeddings, vote.targets = vote.embeddings[kept], vote.targets[kept]
            if not kept.any():  # A vote needs a voter, and this one knows no label.
                vote.fit(torch.zeros(1, vote.embeddings.shape[1]), torch.full((1, vote.targets.shape[1]), torch.nan))
            return replace(checkpoint, stored_fingerprint=None)
    return checkpoint if checkpoint.format_1 else None


def caches_to_clear(header: dict[str, Any], also: str | None) -> list[Path]:
    return sorted({cache_folder(None), cache_folder(also), *caches_of(header)})


def erase_from(cache: Path, rows: pd.DataFrame) -> None:
    """`rows` are an index's, or items."""
    pictures = pictures_in(rows)
    paths = [str(text_path(path)) for path in pictures["path"].dropna().unique()]
    forget(cache, pictures["pixels"].tolist(), paths, rows["patient"][rows["known_patient"]].unique().tolist())
