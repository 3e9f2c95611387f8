"""What a model has seen, as digests: enough to know its items again, and nothing that names a patient."""

import secrets
from dataclasses import dataclass
from typing import Any

import pandas as pd

from medkin.data.splits import EXCLUDED
from medkin.data.store import digest

FIELDS = ["pixels", "item", "patient", "answer"]
SEEN = ("train", "val")
NOBODY = "-"


@dataclass
class History:
    """One row for each item of a run: its split, its pixels' digest, and salted digests of its id and patient.

    Attributes:
        answers: The distinct labels or values that tables gave. A row's `answer` is a place in this list.
        relabels: Whether the data comes without those tables, so that known items take their answers from here.
    """

    salt: str
    rows: pd.DataFrame
    answers: list[Any]
    relabels: bool = False

    @classmethod
    def of(cls, items: pd.DataFrame, tabled: bool = False) -> "History":
        placed = items[items["split"].notna()]
        given = placed["label"].astype(object).fillna(placed["value"])
        places, answers = pd.factorize(given if tabled else given.where(given.isna()))
        history = cls(secrets.token_hex(16), pd.DataFrame(), answers.tolist())
        history.rows = history.digests(placed).assign(split=placed["split"], answer=places.astype(str))
        return history

    def digests(self, items: pd.DataFrame) -> pd.DataFrame:
        def salted(names: pd.Series) -> pd.Series:
            return names.map({name: digest(self.salt, name)[:16] for name in names.unique()}).astype(object)

        patient = salted(items["patient"]).where(items["known_patient"], NOBODY)
        return pd.DataFrame({"pixels": items["pixels"].astype(object), "item": salted(items["id"]), "patient": patient})

    def to_dict(self) -> dict[str, Any]:
        splits = {
            str(name): {field: " ".join(rows[field]) for field in FIELDS} for name, rows in self.rows.groupby("split")
        }
        return {"salt": self.salt, "splits": splits, "answers": self.answers}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "History":
        frames = [
            pd.DataFrame({field: fields[field].split() for field in FIELDS}, dtype=object).assign(split=name)
            for name, fields in stored["splits"].items()
        ]
        return cls(stored["salt"], pd.concat(frames, ignore_index=True), stored["answers"])

    def count(self, *splits: str) -> int:
        return int(self.rows["split"].isin(splits).sum())

    def recognise(self, items: pd.DataFrame) -> pd.DataFrame:
        """The items, with what the run knew of them.

        `split` is the run's own for an item that it had. A new item that shares pixels or a patient with training or
        validation is excluded, and so is a further copy of a test item; `own` tells which is which. Patients that the
        run knew, and this data does not name, come back under their digests.
        """
        found, recorded = self.digests(items), self.rows.reset_index(drop=True)
        match = pd.Series(-1, items.index)
        # An item is known by its pixels and id, or, after a renaming, by its pixels alone.
        for keys in (["pixels", "item"], ["pixels"]):
            left, right = found[match < 0], recorded.drop(match[match >= 0])
            left, right = (side.assign(copy=side.groupby(keys).cumcount()) for side in (left, right))
            pairs = left.reset_index(names="here").merge(right.reset_index(names="there"), on=[*keys, "copy"])
            match[pairs["here"].to_numpy()] = pairs["there"].to_numpy()
        then, own = recorded.reindex(match).set_axis(items.index), match >= 0

        seen_patients = recorded["patient"][recorded["split"].isin(SEEN) & (recorded["patient"] != NOBODY)]
        familiar = found["pixels"].isin(recorded["pixels"]) | found["patient"].isin(seen_patients)
        split = then["split"].astype(object).where(own, items["split"].astype(object).mask(familiar, EXCLUDED))
        forgotten = own & ~items["known_patient"] & (then["patient"] != NOBODY)
        if self.relabels and self.answers:
            answers = then["answer"].map({str(place): answer for place, answer in enumerate(self.answers)})
            column = "label" if isinstance(self.answers[0], str) else "value"
            items = items.assign(**{column: items[column].mask(own, answers)})
        return items.assign(
            own=own,
            split=split,
            patient=items["patient"].mask(forgotten, "patient-" + then["patient"].fillna("").astype(str)),
            known_patient=items["known_patient"] | forgotten,
        )
