"""BraTS cases and tables, as any edition keeps them."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from medkin.data.layouts.folders import Folders, is_hidden
from medkin.data.layouts.layout import Layout
from medkin.data.layouts.mask_names import is_mask_folder
from medkin.io.brats import MODALITIES, TUMOUR_LABELS, read_case, read_modalities
from medkin.io.formats import DICOM_SUFFIXES, NIFTI_SUFFIXES, stem
from medkin.io.source import Source

_CHANNELS = {"t1": 0, "t1n": 0, "t1ce": 1, "t1c": 1, "t1gd": 1, "t2": 2, "t2w": 2, "flair": 3, "t2f": 3}
_MODALITY = re.compile(rf"(?:(.+)[_-])?({'|'.join(_CHANNELS)})\.nii(?:\.gz)?", re.I)
_SEGMENTATION = re.compile(r"(?:(.+)[_-])?segm?\.nii(?:\.gz)?", re.I)
_CASE = re.compile(r"brats(?:1[89]_\w+_\d|20_[a-z]+_\d{3}|2021_\d{5}|-[a-z-]+-\d{5}-\d{3})", re.I)
_DECATHLON = re.compile(r"BRATS_\d+\.nii(?:\.gz)?")
_RSNA_SERIES = ("t1w", "t1wce", "t2w", "flair")
# The editions of 2017 to 2019 give a case the same name after the year.
_EARLY_EDITION = re.compile(r"\bbrats1[789]_")


class BraTS(Layout):
    name = "brats"
    segmentation_target = ("tumour", "tumor")
    segmentation_labels = TUMOUR_LABELS
    folder_target = "grade"
    header_aliases: ClassVar = {
        "mgmt": ("mgmtvalue",),
        "resection": ("resectionstatus", "extentofresection"),
        "survival": ("survivaldays",),
    }

    def find_cases(self, folder: Path, place: Folders, files: list[str], subfolders: list[str]) -> list[Source]:
        """A case that lacks a modality has no files for that channel."""
        # Kaggle unpacks x.nii.gz into a folder x.nii that holds the file under another name.
        volumes = {name: folder / name for name in files if name.lower().endswith(NIFTI_SUFFIXES)}
        for name in subfolders:
            if name.lower().endswith(".nii") and (inner := _listing(folder / name, NIFTI_SUFFIXES)):
                volumes[name] = inner[0]
        stacked = [case for path in volumes.values() if (case := _decathlon_case(path))]
        cases = stacked or _rsna_case(folder, subfolders) or _nifti_cases(folder, volumes, bool(subfolders))
        if any(map(is_mask_folder, place)):  # The Decathlon's labels are named just as its cases are.
            return [case for case in cases if sum(map(bool, case.files)) >= 3]
        return cases

    def normalise_id(self, name: str) -> str:
        return _EARLY_EDITION.sub("brats18_", name) if "brats1" in name else name

    def is_id_header(self, header: str) -> bool:
        return "brats" in header

    def restore_id(self, cell: str) -> str:
        return cell.lstrip("0").zfill(5) if cell.isdecimal() else cell


def _decathlon_case(path: Path) -> Source | None:
    if not _DECATHLON.fullmatch(path.name):
        return None
    name = stem(path.name)
    labels = path.parent.with_name(path.parent.name.replace("images", "labels") or "labels")
    candidates = [labels / f"{name}{suffix}" for suffix in NIFTI_SUFFIXES if labels != path.parent]
    return _case(name, path, ((path,),), next(filter(Path.exists, candidates), None))


def _nifti_cases(folder: Path, volumes: dict[str, Path], has_subfolders: bool) -> list[Source]:
    named = bool(_CASE.fullmatch(folder.name))
    groups: dict[str, dict[int, Path]] = defaultdict(dict)
    for name, path in sorted(volumes.items()):
        if match := _MODALITY.fullmatch(name):
            groups[match[1] or folder.name].setdefault(_CHANNELS[match[2].lower()], path)
    # A lone x_t1.nii is an ordinary volume, unless its name says BraTS.
    cases = {name: own for name, own in groups.items() if len(own) >= 3 or name.lower().startswith("brats")}
    if named and len(cases) <= 1 and (groups or not has_subfolders):
        cases = {folder.name: next(iter(cases.values() or groups.values()), {})}

    matches = ((_SEGMENTATION.fullmatch(name), path) for name, path in sorted(volumes.items(), reverse=True))
    segmentations = {match[1] or folder.name: path for match, path in matches if match}
    alone = len(cases) == 1
    # BraTS20_Training_355 holds W39_1998.09.19_Segm.nii.
    misnamed = next(iter(segmentations.values())) if alone and len(segmentations) == 1 else None
    found = []
    for name, own in cases.items():
        files = tuple((own[channel],) if channel in own else () for channel in range(len(MODALITIES)))
        found.append(_case(name, folder if alone else min(own.values()), files, segmentations.get(name, misnamed)))
    return found


def _rsna_case(folder: Path, subfolders: list[str]) -> list[Source]:
    series = {
        name.lower(): _listing(folder / name, DICOM_SUFFIXES) for name in subfolders if name.lower() in _RSNA_SERIES
    }
    files = [path for paths in series.values() for path in paths]
    # Folders named for MRI sequences may be classes instead.
    renamed = len(series) >= 3 and all(path.name.startswith("Image-") for path in files)
    if not files or not (renamed or re.fullmatch(r"\d{5}", folder.name)):
        return []
    return [_case(folder.name, folder, tuple(series.get(name, ()) for name in _RSNA_SERIES), None)]


def _listing(folder: Path, suffixes: tuple[str, ...]) -> tuple[Path, ...]:
    paths = sorted(folder.iterdir())
    return tuple(path for path in paths if path.name.lower().endswith(suffixes) and not is_hidden(path.name))


def _case(name: str, path: Path, files: tuple[tuple[Path, ...], ...], segmentation: Path | None) -> Source:
    grade = next((part.upper() for part in path.parts[-2:-4:-1] if part.upper() in ("HGG", "LGG")), None)
    patient = re.sub(r"(?<=-\d{5})-\d{3}$", "", name)
    aliases: tuple[str, ...] = ()
    if match := re.fullmatch(r"(BraTS2021_)?(\d{5})", name, re.I):
        aliases = (match[2] if match[1] else f"BraTS2021_{name}",)
    source = Source(name, "case", path, files, segmentation, label=grade, patient=patient, aliases=aliases)
    return replace(source, channels=MODALITIES, layout=BraTS.name, reader=read_case, volumes=read_modalities)
