"""An index: opening it, and finding a query's nearest items."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from xxhash import xxh3_64_hexdigest

from medkin.data.audit.copies import find_copies, tie_patients
from medkin.data.membership import among
from medkin.data.paths import text_path
from medkin.data.queries import Paths
from medkin.devices import default_device
from medkin.errors import UserError, nearest
from medkin.index.files import EMBEDDINGS, FORMAT, ITEMS, MODEL, current, read_header, undisturbed
from medkin.index.percentiles import Reference, is_far, neighbour_scores, percentile_ranks
from medkin.inference.outputs import Outputs, codes, distinct
from medkin.inference.predictor import Predictor
from medkin.inference.queries import infer_queries
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.retrieval import Embedded, Ranking
from medkin.retrieval.by_patient import top_patients
from medkin.tasks import Task

# The first indexes lack these columns.
LATER_COLUMNS = ("sketch", "frame", "inputs")
CHECKED_ROWS = 64


def stored_predictions(items: pd.DataFrame, task: Task) -> Tensor | None:
    return torch.tensor(items[task.output_columns].to_numpy(np.float32)) if task.outputs else None


def as_gallery(items: pd.DataFrame, embeddings: Tensor, task: Task, ranking: Ranking) -> Embedded:
    """An index's rows as tensors, with the patients and the likeliest classes that a ranking may need."""
    predictions = stored_predictions(items, task) if ranking.group_first else None
    groups = None if predictions is None else predictions.argmax(1)
    return Embedded(embeddings, None, torch.tensor(pd.factorize(items["patient"])[0]), groups)


def weights_of(items: pd.DataFrame) -> Tensor:
    """The first indexes hold none, and nor do those of pictures."""
    return torch.tensor(items.reindex(columns=["weight"])["weight"].fillna(1).to_numpy(np.float32))


def checksum(items: pd.DataFrame, embeddings: Tensor) -> str:
    """Of some rows of both files, evenly spread. It shows whether they still belong together, and to their header."""
    rows = np.linspace(0, len(items) - 1, CHECKED_ROWS).astype(int)
    return xxh3_64_hexdigest("".join(items["pixels"].iloc[rows]).encode() + embeddings[rows].numpy().tobytes())


def read_items(folder: Path) -> pd.DataFrame:
    try:
        with current(folder, ITEMS).open("rb") as file:
            items = pd.read_parquet(file)
    except (OSError, ValueError) as error:
        raise damaged(folder, error) from error
    return items.assign(**{name: pd.Series(None, items.index, "string") for name in LATER_COLUMNS if name not in items})


def damaged(folder: Path, cause: object) -> UserError:
    return UserError(f"The index {folder} is damaged ({cause}). Export it again, with --overwrite true.")


@dataclass
class Index:
    """Embeddings (N, D) over a memory map, row for row with `items`, and `header`, the values of index.json."""

    folder: Path
    header: dict[str, Any]
    items: pd.DataFrame
    embeddings: Tensor
    plugins: Collection[str] = ()
    device: torch.device = field(default_factory=default_device)

    @classmethod
    def open(cls, folder: str | Path, plugins: Collection[str] = ()) -> Index:
        """`plugins` names the modules of your own whose classes the index's model may use."""
        place = Path(folder).expanduser()

        def read() -> Index:
            header = read_header(place)
            if (version := header["format"]) != FORMAT:
                raise UserError(
                    f"The index {place} has format {version}, and this medkin reads {FORMAT}. Upgrade medkin."
                )
            items = read_items(place)
            try:
                # Copy-on-write gives torch the writable array that it expects, and leaves the file as it is.
                embeddings = torch.from_numpy(np.load(current(place, EMBEDDINGS), mmap_mode="c"))
            except (OSError, ValueError, EOFError) as error:
                raise damaged(place, error) from error
            if len(items) != len(embeddings):
                raise damaged(place, f"it has {len(items):,} items for {len(embeddings):,} rows")
            # Rows may be added to or taken from both files by hand, and the checksum then says nothing.
            if header.get("rows") == len(items) and header["checksum"] != checksum(items, embeddings):
                raise damaged(place, f"{EMBEDDINGS} or {ITEMS} has been replaced or reordered")
            return cls(place, header, items, embeddings, plugins)

        return undisturbed(place, read)

    def __len__(self) -> int:
        return len(self.items)

    @property
    def task(self) -> Task:
        # The first indexes have no `kind`.
        kind = "regression" if self.header.get("regression") else "classification"
        return Task.from_dict({"kind": kind} | self.header)

    @cached_property
    def checkpoint(self) -> Checkpoint:
        folder = self.folder
        checkpoint = undisturbed(folder, lambda: read_checkpoint(current(folder, MODEL), self.plugins, Predictor))
        if (checkpoint.stored_fingerprint or checkpoint.fingerprint()) != self.header["model"]:
            raise UserError(
                f"{folder / MODEL} is not the model that made this index's embeddings. Put that one back, or "
                "export the index again."
            )
        checkpoint.model.to(self.device)
        return checkpoint

    @cached_property
    def gallery(self) -> Embedded:
        """On the device, where it stays for later searches."""
        return as_gallery(self.items, self.embeddings, self.task, self.ranking()).to(self.device)

    def ranking(self, measure: str | None = None) -> Ranking:
        """The model's own ranking, or the same with `measure` in its place."""
        stored = Ranking.from_dict(self.header["ranking"])
        return stored if measure in (None, stored.name) else Ranking(str(measure), group_first=stored.group_first)

    def outputs(self) -> Outputs:
        """The stored embeddings and predictions, for scoring."""
        items = self.items.assign(copy=find_copies(self.items), group=tie_patients)
        return Outputs(items, self.embeddings, stored_predictions(items, self.task))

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
        box: Sequence[float] | None = None,
    ) -> pd.DataFrame:
        """The hits of each file, case or folder's items, one row a hit.

        Args:
            paths: A file, a case or a folder, or several.
            k: The hits for each query.
            measure: Rank by this in place of the model's own ranking.
            by: `patient` ranks patients, by the mean over a query's items of their best score with the patient's.
            expand: Search again with the mean of each query and this many of its hits.
            table: The queries' table, for a model that reads columns, masks or boxes, or that pools patients.
            box: One file's region: x, y, width and height in its own pixels.
        """
        queries = infer_queries(self.checkpoint.model, paths, table, box)[1]
        return self.hits(self.as_indexed(queries), k, measure, by, expand)

    def as_indexed(self, outputs: Outputs) -> Outputs:
        """Some queries' outputs, in which a DICOM slice that is indexed has the numbers that it has there.

        Alone it would have its own window or range, and not its series'.
        """
        model, items = self.checkpoint.model, outputs.items
        if model.recipe.columns or model.recipe.pools or items["frame"].isna().all():
            return outputs
        if model.recipe.masked or not model.reads_items_alone:
            if not (items["slice"].isna() & among(items["frame"], self.items["frame"])).any():
                return outputs
            return Outputs.together([self.in_its_series(outputs.take(items.index == row)) for row in items.index])
        indexed = self.items["frame"][among(self.items["frame"], items["frame"])].drop_duplicates()
        rows = items["frame"].map(pd.Series(indexed.index, indexed.to_numpy(object)))
        rows = rows[rows.notna() & ~among(items["pixels"], self.items["pixels"])].astype(int)
        items, stored = outputs.items.copy(), rows.tolist()
        items.loc[rows.index, "pixels"] = self.items["pixels"].iloc[rows].to_numpy()
        outputs.embeddings[rows.index.tolist()] = self.embeddings[stored]
        predictions = stored_predictions(self.items.iloc[stored], self.task)
        if outputs.predictions is not None and predictions is not None:
            outputs.predictions[rows.index.tolist()] = predictions
        return replace(outputs, items=items)

    def in_its_series(self, query: Outputs) -> Outputs:
        """One indexed DICOM slice with a box of its own, embedded as its series shows it, if that is still there."""
        (item,) = query.items.to_dict("records")
        boxes, indexed = item["original"].source.boxes, self.items[self.items["frame"].isin([item["frame"]])]
        if not boxes or len(boxes) > 1 or indexed.empty or indexed["pixels"].isin([item["pixels"]]).any():
            return query
        with suppress(UserError):
            series = infer_queries(self.checkpoint.model, text_path(indexed["path"].iloc[0]), box=boxes[0][:4])[1]
            if (own := (series.items["frame"] == item["frame"]) & ~series.items["frame"].duplicated()).any():
                found = series.take(own)
                return replace(found, items=query.items.assign(pixels=found.items["pixels"]))
        return query

    def hits(
        self, queries: Outputs, k: int, measure: str | None = None, by: str = "item", expand: int = 0
    ) -> pd.DataFrame:
        if by not in ("item", "patient"):
            raise UserError(f"--by cannot be {by}. {nearest(by, ('item', 'patient'))}")
        if expand < 0:
            raise UserError(f"--expand cannot be {expand}. Give a number of hits, or 0.")
        ranking, device, gallery = self.ranking(measure), self.device, self.gallery
        groups = None if queries.predictions is None else queries.predictions.argmax(1)
        asked = Embedded(queries.embeddings, groups=groups).to(device)
        scores, rows = ranking.top_k(asked, gallery, max(k, expand) if k > 0 else k)
        far = is_far(scores[:, 0].cpu().numpy(), self.reference(ranking))
        if expand:
            together = torch.cat([asked.embeddings[:, None], gallery.embeddings[rows[:, :expand]]], 1)
            asked = asked._replace(embeddings=together.mean(1))
            scores, rows = ranking.top_k(asked, gallery, k)

        items = queries.items.assign(query=queries.items["id"], patient=self.patients_of(queries.items), far=far)
        if by == "patient":
            owners = codes(items["patient"], distinct(items["patient"]))
            weights = weights_of(items).to(device), weights_of(self.items).to(device)
            scores, rows = top_patients(ranking, asked._replace(patients=owners.to(device)), gallery, k, weights)
            items["far"] = items.groupby("patient")["far"].transform("mean") > 0.5
            items = items.drop_duplicates("patient").assign(query=lambda chosen: chosen["patient"])
        return self.table(items, scores[:, :k].cpu().numpy(), rows[:, :k].cpu().numpy(), self.reference(ranking))

    def patients_of(self, queries: pd.DataFrame) -> pd.Series:
        """A query that names no patient, but is in the index, has its patient there."""
        copies = self.items[among(self.items["pixels"], queries["pixels"])].drop_duplicates("pixels")
        indexed = queries["pixels"].map(copies.set_index("pixels")["patient"])
        return queries["patient"].where(queries["known_patient"] | indexed.isna(), indexed)

    def table(self, queries: pd.DataFrame, scores: np.ndarray, rows: np.ndarray, reference: Reference) -> pd.DataFrame:
        which, place = np.nonzero(rows >= 0)
        asked = queries.iloc[which].reset_index(drop=True)
        found = self.items.iloc[rows[which, place]].reset_index(drop=True)
        # A stand-in patient is only a file's name, which an unrelated query may share.
        identified = asked["known_patient"] | among(asked["pixels"], self.items["pixels"])
        columns = {
            "query": asked["query"],
            "rank": place + 1,
            "id": found["id"],
            "label": found["label"],
            "score": scores[which, place],
            "standing": percentile_ranks(scores[which, place], reference),
            "patient": found["patient"],
            "is_query": asked["pixels"] == found["pixels"],
            "same_patient": identified & (asked["patient"] == found["patient"]),
            "far": asked["far"],
            "predicted": found["predicted"],
            "path": found["path"],
            "slice": found["slice"],
            "row": rows[which, place],
        }
        if "key_item" in found:
            columns |= {"key_item": found["key_item"], "query_key_item": asked["key_item"]}
        return pd.DataFrame(columns)
