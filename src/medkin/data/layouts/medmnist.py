"""MedMNIST's one file, with the arrays `train_images`, `train_labels` and so on."""

import os
from pathlib import Path
from zipfile import is_zipfile

import numpy as np

from medkin.data.layouts.folders import Folders
from medkin.data.layouts.layout import Layout
from medkin.errors import UserError
from medkin.io.formats import reading
from medkin.io.npz import open_array
from medkin.io.source import Source
from medkin.tasks.multilabel import join_labels

SPLITS = ("train", "val", "test")
BESIDE = (".npz", ".csv", ".json", ".md", ".txt", ".zip")


class MedMNIST(Layout):
    name = "medmnist"

    def find_cases(self, folder: Path, place: Folders, files: list[str], subfolders: list[str]) -> list[Source]:
        """Only where the root is the archive, or a folder of nothing else to read."""
        archives = [name for name in files if name.lower().endswith(".npz")]
        if place or subfolders or not archives or not all(name.lower().endswith(BESIDE) for name in files):
            return []
        if len(archives) > 1:
            raise UserError(f"it holds several .npz files; give one, such as {archives[0]}, as --data.root")
        with reading(path := folder / archives[0]):
            if not is_zipfile(path):
                raise UserError("it is cut short or is no NumPy archive; copy or download it again")
            with np.load(path) as archive:
                splits = [split for split in SPLITS if f"{split}_images" in archive]
                if not splits:
                    raise UserError(
                        "it has no array train_images, val_images or test_images; save them as MedMNIST does"
                    )
                return [source for split in splits for source in _sources(path, split, archive.get(f"{split}_labels"))]


def archive_of(path: Path) -> Path | None:
    """The archive, for the path of one of its images, such as chestmnist.npz/test/00012."""
    archive = path.parent.parent
    return archive if archive.suffix.lower() == ".npz" and os.path.isfile(archive) else None  # noqa: PTH113


def _sources(path: Path, split: str, labels: np.ndarray | None) -> list[Source]:
    array = open_array(path, name := f"{split}_images")
    array.stream.close()
    count, kind = array.shape[0], "volume" if array.frame_shape[0] > 1 else "picture"
    if labels is not None and len(labels) != count:
        raise UserError(f"it has {count:,} {name} and {len(labels):,} labels; give each image one row of labels")
    sources = []
    for row, label in enumerate([None] * count if labels is None else map(_label, labels)):
        id = f"{split}/{row:0{len(str(count - 1))}}"  # Ids sort as the rows are stored, which is how they can be read.
        about = {"label": label, "split": split, "aliases": (f"{split}/{row}",), "member": (name, row)}
        sources.append(Source(id, kind, path / id, ((path,),), layout=MedMNIST.name, **about))  # type: ignore[arg-type]
    return sources


def _label(row: np.ndarray) -> str:
    """A class's number, or the numbers of the columns that hold a 1."""
    return str(row.item()).removesuffix(".0") if row.size == 1 else join_labels(map(str, np.flatnonzero(row)), ())
