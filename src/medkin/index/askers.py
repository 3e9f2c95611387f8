"""Who each query is, as far as an index can tell."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from torch import Tensor

from medkin.data.units import members_of
from medkin.index.related import with_member
from medkin.index.stored import StoredIndex
from medkin.index.table import ItemTable

# An embedding made again, in another batch or on another device, is this close to the stored one, for its length.
SAME_EMBEDDING = 1e-4


def patients_by_picture(table: ItemTable, pixels: np.ndarray) -> dict[str, str]:
    """The patient of the first row that has each of these pictures or, as a case or patient, pools it."""
    if "members" in table.names:
        rows = table.take(np.flatnonzero(with_member(table, "pixels", pd.Series(pixels)))[::-1], ["members", "patient"])
        return {member["pixels"]: patient for members, patient in rows.to_numpy() for member in members}
    return dict(table.take(table.find("pixels", pixels)[::-1], ["pixels", "patient"]).to_numpy().tolist())


@dataclass
class Askers:
    """Arrays with a place for each query. Text is held as objects, with None for a gap.

    Attributes:
        patients: The patient that the query names or, if it names none, that of its picture in the index.
        indexed_patients: The latter alone. A table may have given the picture another patient than its header does.
        identified: Whether the patient is known at all. A stand-in is a file's name, which anyone's file may have.
        far: Whether the search has found it unlike anything indexed.
        discount: What divides its hits' similarity. A model can be sure of a picture that is nothing like its own.
    """

    names: np.ndarray
    pixels: np.ndarray
    patients: np.ndarray
    indexed_patients: np.ndarray
    identified: np.ndarray
    novelty: np.ndarray
    key_items: np.ndarray
    far: np.ndarray
    discount: np.ndarray

    @classmethod
    def of(cls, index: StoredIndex, items: pd.DataFrame) -> Askers:
        """The `items` need only an `id`."""

        def column(name: str) -> np.ndarray:
            return (
                items[name].to_numpy(object, copy=True, na_value=None) if name in items else np.full(len(items), None)
            )

        names, pixels, patients, known = map(column, ("id", "pixels", "patient", "known_patient"))
        patients, known, indexed = np.where(pd.isna(patients), names, patients), known.astype(bool), column("")
        if "row" in items:
            indexed = patients.copy()
        elif pd.notna(pixels).any():
            indexed = np.array(list(map(patients_by_picture(index.table, pixels).get, pixels)), object)
        patients = np.where(known | pd.isna(indexed), patients, indexed)
        who = names, pixels, patients, indexed, known | pd.notna(indexed)
        novelty, count = column("novelty").astype(float), len(items)
        return cls(*who, novelty, column("key_item"), np.zeros(count, bool), np.ones(count))

    @property
    def are_indexed(self) -> np.ndarray:
        return pd.notna(self.indexed_patients)

    def by_patient(self) -> list[np.ndarray]:
        """The places of each patient's queries."""
        return members_of(pd.DataFrame({"patient": self.patients}), "patient")

    def take(self, places: np.ndarray) -> Askers:
        return Askers(*(values[places] for values in vars(self).values()))

    def recognise(self, index: StoredIndex, embeddings: Tensor, nearest: np.ndarray) -> None:
        """A vector or an array has no digest, and is its `nearest` row if it has that embedding."""
        ours, theirs = embeddings.numpy(), index.embeddings.numpy()[nearest]
        same = np.linalg.norm(ours - theirs, axis=1) <= SAME_EMBEDDING * np.linalg.norm(theirs, axis=1)
        if len(places := np.flatnonzero(same & pd.isna(self.pixels))):
            rows = index.table.gather(nearest[places], ["pixels", "patient"])
            self.pixels[places], self.identified[places] = rows["pixels"].to_pylist(), True
            self.patients[places] = self.indexed_patients[places] = rows["patient"].to_pylist()

    def own_rows(self, index: StoredIndex, places: np.ndarray) -> np.ndarray:
        """For each row, whether it has the patient or the picture of any of these queries."""
        patients = [*self.patients[places][self.identified[places]], *self.indexed_patients[places]]
        return index.table.has("patient", patients) | index.table.has("pixels", self.pixels[places])

    def strangers(self, index: StoredIndex) -> list[str]:
        """The queries that are not indexed, and name no patient who is."""
        rows = index.table.has("patient", self.patients[self.identified & ~self.are_indexed])
        present = np.isin(self.patients, index.table.column("patient").filter(rows).unique().to_pylist())
        return list(dict.fromkeys(self.names[~(self.are_indexed | (self.identified & present))]))
