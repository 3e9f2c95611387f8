"""An index: opening it, and finding a query's nearest items."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.catalogue import Paths, read_queries
from medkin.errors import UserError, nearest
from medkin.evaluation.outputs import Outputs, codes, distinct
from medkin.index.files import EMBEDDINGS, FORMAT, HEADER, ITEMS, MODEL, current, is_index
from medkin.index.standing import Reference, is_far, neighbour_scores, standing
from medkin.model.checkpoint import Checkpoint, default_device, read_checkpoint
from medkin.model.inference import Inputs, infer
from medkin.retrieval import Embedded, Ranking
from medkin.retrieval.by_patient import top_patients

SHARE = "p:"


def as_gallery(items: pd.DataFrame, embeddings: Tensor, classes: list[str]) -> Embedded:
    """An index's rows as tensors, with the patients and predicted classes that a ranking may need."""
    patients = codes(items["patient"], distinct(items["patient"]))
    return Embedded(embeddings, None, patients, codes(items["predicted"], classes) if classes else None)


@dataclass
class Index:
    """Embeddings (N, D) over a memory map, row for row with `items`, and `header`, the values of index.json."""

    folder: Path
    header: dict[str, Any]
    items: pd.DataFrame
    embeddings: Tensor
    plugins: Collection[str] = ()

    @classmethod
    def open(cls, folder: str | Path, plugins: Collection[str] = ()) -> "Index":
        """`plugins` names the modules of your own whose classes the index's model may use."""
        folder = Path(folder).expanduser()
        if not is_index(folder):
            raise UserError(f"{folder} is not an index, as it has no {HEADER}. Make one with `export`.")
        try:
            header = json.loads(current(folder, HEADER).read_text(encoding="utf-8"))
            version = header["format"]
            if version == FORMAT:
                items = pd.read_parquet(current(folder, ITEMS))
                # Copy-on-write gives torch the writable array that it expects, and leaves the file as it is.
                embeddings = torch.from_numpy(np.load(current(folder, EMBEDDINGS), mmap_mode="c"))
        except (OSError, ValueError, KeyError, EOFError) as error:
            raise UserError(f"The index {folder} is damaged ({error}). Export it again.") from error
        if version != FORMAT:
            raise UserError(f"The index {folder} has format {version}, and this medkin reads {FORMAT}. Upgrade medkin.")
        if len(items) != len(embeddings):
            raise UserError(
                f"The index {folder} has {len(items):,} items for {len(embeddings):,} rows. Export it again."
            )
        return cls(folder, header, items, embeddings, plugins)

    def __len__(self) -> int:
        return len(self.items)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        return read_checkpoint(current(self.folder, MODEL), self.plugins, default_device())

    @cached_property
    def gallery(self) -> Embedded:
        return as_gallery(self.items, self.embeddings, self.header["classes"])

    def ranking(self, measure: str | None = None) -> Ranking:
        """The model's own ranking, or the same with `measure` in its place."""
        own = Ranking.from_dict(self.header["ranking"])
        return own if measure in (None, own.name) else Ranking(str(measure), group_first=own.group_first)

    def outputs(self) -> Outputs:
        """The stored embeddings and answers, for scoring."""
        columns = [SHARE + name for name in self.header["classes"]] or ["predicted_value"] * self.header["regression"]
        answers = torch.tensor(self.items[columns].to_numpy(np.float32)) if columns else None
        return Outputs(self.items, self.embeddings, answers)

    def reference(self, ranking: Ranking) -> Reference:
        known = self.header["standing"]
        if ranking.name not in known:
            known[ranking.name] = neighbour_scores(ranking, self.gallery)
        return known[ranking.name]

    def search(
        self,
        paths: Paths,
        k: int = 10,
        measure: str | None = None,
        by: str = "item",
        expand: int = 0,
        table: str | None = None,
    ) -> pd.DataFrame:
        """The hits of each file, case or folder's items, one row a hit.

        Args:
            paths: A file, a case or a folder, or several.
            k: The hits for each query.
            measure: Rank by this in place of the model's own ranking.
            by: `patient` ranks patients, by the mean over a query's items of their best score with the patient's.
            expand: Search again with the mean of each query and this many of its hits.
            table: The queries' table, for a model that reads columns or masks.
        """
        model = self.checkpoint.model
        with read_queries(paths, model.recipe.options, table) as queries:
            return self.hits(infer(model, Inputs(model, queries.items, queries.options)), k, measure, by, expand)

    def hits(
        self, queries: Outputs, k: int, measure: str | None = None, by: str = "item", expand: int = 0
    ) -> pd.DataFrame:
        if by not in ("item", "patient"):
            raise UserError(f"--by cannot be {by}. {nearest(by, ('item', 'patient'))}")
        if expand < 0:
            raise UserError(f"--expand cannot be {expand}. Give a number of hits, or 0.")
        ranking, device = self.ranking(measure), default_device()
        asked = Embedded(queries.embeddings, groups=None if queries.answers is None else queries.answers.argmax(1))
        asked, gallery = asked.to(device), self.gallery.to(device)
        scores, rows = ranking.top_k(asked, gallery, max(k, expand) if k > 0 else k)
        far = is_far(scores[:, 0].cpu().numpy(), self.reference(ranking))
        if expand:
            together = torch.cat([asked.embeddings[:, None], gallery.embeddings[rows[:, :expand]]], 1)
            asked = asked._replace(embeddings=together.mean(1))
            scores, rows = ranking.top_k(asked, gallery, k)

        items = queries.items.assign(query=queries.items["id"], patient=self.patients_of(queries.items), far=far)
        if by == "patient":
            owners = codes(items["patient"], distinct(items["patient"]))
            scores, rows = top_patients(ranking, asked._replace(patients=owners.to(device)), gallery, k)
            items["far"] = items.groupby("patient")["far"].transform("mean") > 0.5
            items = items.drop_duplicates("patient").assign(query=lambda chosen: chosen["patient"])
        return self.table(items, scores[:, :k].cpu().numpy(), rows[:, :k].cpu().numpy(), self.reference(ranking))

    def patients_of(self, queries: pd.DataFrame) -> pd.Series:
        """A query that names no patient, but is in the index, has its patient there."""
        copies = self.items[self.items["pixels"].isin(queries["pixels"])].drop_duplicates("pixels")
        indexed = queries["pixels"].map(copies.set_index("pixels")["patient"])
        return queries["patient"].where(queries["known_patient"] | indexed.isna(), indexed)

    def table(self, queries: pd.DataFrame, scores: np.ndarray, rows: np.ndarray, reference: Reference) -> pd.DataFrame:
        which, place = np.nonzero(rows >= 0)
        asked, found = (
            queries.iloc[which].reset_index(drop=True),
            self.items.iloc[rows[which, place]].reset_index(drop=True),
        )
        # A stand-in patient is only a file's name, which an unrelated query may share.
        identified = asked["known_patient"] | asked["pixels"].isin(self.items["pixels"])
        columns = {
            "query": asked["query"],
            "rank": place + 1,
            "id": found["id"],
            "label": found["label"],
            "score": scores[which, place],
            "standing": standing(scores[which, place], reference),
            "patient": found["patient"],
            "is_query": asked["pixels"] == found["pixels"],
            "same_patient": identified & (asked["patient"] == found["patient"]),
            "far": asked["far"],
            "predicted": found["predicted"],
            "path": found["path"],
            "slice": found["slice"],
            "row": rows[which, place],
        }
        return pd.DataFrame(columns)
