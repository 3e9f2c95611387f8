"""The splits, classes and patients that paths give their sources."""

import re
import shlex
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from medkin.console import listing
from medkin.data.layouts import patient_names
from medkin.data.layouts.folders import Folders, Located, classes_of, is_wrapper, split_of, valid_text
from medkin.data.layouts.patient_names import id_folders, is_visit, plain_patient, without_shard
from medkin.io.source import Source

# The `--data.target` that takes the outermost folders as the classes, whatever their names.
FOLDER_TARGET = "folder"
# This many folders that each hold one patient are the patients' own.
FEWEST_NAMED = 5
NO_CLASSES, FROM_PATHS = "Not taken as classes", "Patients are read from the paths"
_BUCKET = re.compile(r"[a-z]?\d\d+", re.I)


class _Patient(NamedTuple):
    """`name` is None unless only the path tells it. With no folder of its own, `depth` is that of the file."""

    name: str | None
    depth: int


def with_folder_labels(
    located: list[Located], notes: list[str] | None = None, patient_pattern: str | None = None, literal: bool = False
) -> list[Source]:
    """The sources with the splits, classes and patients that their paths give, and with unique ids.

    Args:
        notes: The list that it adds its notes to.
        patient_pattern: A folder in which this finds the patient is no class.
        literal: Read no patients from paths, and take folders as classes even if they are named like patients.
    """
    notes, places = [] if notes is None else notes, Counter(place for place, _ in located)
    own_folders = [_outer_folders(place, source, places[place]) for place, source in located]
    labels = _classes([_unknown_to_dicom(*pair) for pair in zip(own_folders, located, strict=True)])
    splits = {place: split_of(place) for place in places}
    patients = [_Patient(None, 0)] * len(located)
    if not literal:
        splits = {place: split or split_of(tuple(map(without_shard, place))) for place, split in splits.items()}
        patients = _patients(located, patient_pattern)
        labels = _true_classes(located, own_folders, patients, labels, notes)

    id_counts = Counter(source.id for _, source in located if source.kind == "case")
    sources = []
    for (place, source), label, patient in zip(located, labels, patients, strict=True):
        if source.kind == "case" and id_counts[source.id] > 1:
            id = "/".join(place if place[-1:] == (source.id,) else (*place, source.id))
            source = replace(source, id=id, aliases=(source.id, *source.aliases))
        label, split = source.label if source.layout else label, source.split or splits[place]
        sources.append(replace(source, label=label, split=split, patient=source.patient or patient.name))
    notes += _patient_notes(located, sources, patients)
    return sources


def _outer_folders(place: Folders, source: Source, count: int) -> Folders:
    """The folders that may be classes: not the own folder of one series or case, nor any of a layout's."""
    if source.layout:
        return ()
    is_own = count == 1 and (source.kind == "series" or source.id == "/".join(place))
    return place[:-1] if is_own else place


def _unknown_to_dicom(folders: Folders, located: Located) -> Folders:
    """Those that are named by neither the patient id nor a UID."""
    source = located[1]
    if source.patient or source.aliases:
        return tuple(name for name in folders if name != source.patient and name not in source.aliases)
    return folders


def _classes(folders: list[Folders]) -> list[str | None]:
    classes = classes_of(set(folders))
    return [classes[own] for own in folders]


def _patients(located: list[Located], pattern: str | None) -> list[_Patient]:
    """Each source's outermost name of a patient."""
    ids = id_folders({place for place, _ in located})
    expression = patient_names.patient_expression(pattern) if pattern else None

    @cache
    def in_folders(place: Folders) -> _Patient:
        for depth, folder in enumerate(place):
            if name := plain_patient(folder, is_folder=True) or ((depth, folder) in ids and folder):
                return _Patient(name, depth)
        return _Patient(None, len(place))

    patients, spellings = [], dict[str, str]()
    for place, source in located:
        name, depth = in_folders(place)
        if not name and (name := plain_patient(source.id.rpartition("/")[2])) in place:
            depth = place.index(str(name))
        if source.patient:
            name, depth = None, min(depth, (*place, source.patient).index(source.patient))
        if expression and (match := expression.search(valid_text(source.id))) and match[1]:
            name, depth = None, min(depth, match.string[: match.end(1)].rstrip("/").count("/"))
        if name:
            name = spellings.setdefault(re.sub(r"(?<=\D)[ _-]", "", name.casefold()), name)
        patients.append(_Patient(name, depth))
    return patients


def _true_classes(
    located: list[Located],
    folders: list[Folders],
    patients: list[_Patient],
    literal: list[str | None],
    notes: list[str],
) -> list[str | None]:
    """The classes once patients, visits and shards are set aside. `literal` are those that the folders would give."""

    @cache
    def above(names: Folders, patient: str) -> Folders:
        # An archive may file p10000032 under p10.
        kept = (
            name for name in names if not is_visit(name) and not (_BUCKET.fullmatch(name) and patient.startswith(name))
        )
        return tuple(filter(None, map(without_shard, kept)))

    @cache
    def below(names: Folders) -> Folders:
        return tuple(name for name in names if not is_wrapper(name) and not split_of((name,)))

    halves = [
        (
            above(_unknown_to_dicom(own[:depth], pair), "".join(pair[0][depth : depth + 1])),
            below(_unknown_to_dicom(own[depth + 1 :], pair)),
        )
        for pair, own, (_, depth) in zip(located, folders, patients, strict=True)
    ]
    levels = defaultdict(set)
    for inner in {inner for _, inner in halves}:
        for level, name in enumerate(inner):
            levels[level].add(name)
    chosen = [level for level, names in sorted(levels.items()) if patient_names.are_classes_under_patients(names)]
    labels = _classes([outer + inner[chosen[0] : chosen[0] + 1] if chosen else outer for outer, inner in halves])
    if labels != literal and len({label.casefold() for label in labels if label}) == 1:
        labels = [None] * len(labels)  # What is left is the download's own folder.
    people = {(label, source.patient) for label, (_, source) in zip(labels, located, strict=True)}
    if FEWEST_NAMED <= len(people) == len(set(labels)) == len({patient for _, patient in people if patient}):
        labels = [None] * len(labels)  # Each folder holds one of DICOM's patients, under another name.
    if lost := sorted(name for name in set(literal) - set(labels) if name):
        notes.append(
            f"{NO_CLASSES}, as they are named like patients, visits or parts of a download: "
            f"{listing(lost, 3)}. If they are classes, pass --data.target {FOLDER_TARGET}."
        )
    return labels


def _patient_notes(located: list[Located], sources: list[Source], patients: list[_Patient]) -> list[str]:
    homes: dict[str, dict[object, int]] = defaultdict(dict)
    for i, ((place, _), source, (name, depth)) in enumerate(zip(located, sources, patients, strict=True)):
        if name:
            homes[name].setdefault(place[:depth] if depth < len(place) else (source.label, source.split), i)
    if not homes:
        return []
    notes = [f"{FROM_PATHS}: {len(homes):,} ({listing(homes, 3)}). A table or --data.patient_pattern gives others."]
    if shared := [name for name, own in homes.items() if len(own) > 1]:
        first, second, *_ = homes[shared[0]].values()
        place, depth = located[first][0], patients[first].depth
        if place[depth : depth + 1] == (shared[0],):
            pattern = "^(" + "[^/]+/" * depth + "[^/]+)"
        else:
            pattern = "(?i)^(.*?" + re.sub(r"\d+", r"\\d+", re.escape(shared[0])) + ")"
        notes.append(
            f"{len(shared):,} patients are in several folders, as in {sources[first].id} and {sources[second].id}. "
            "Each counts as one person, and is left out of training if also in a val or test folder. If the numbers "
            f"start again in each folder, pass --data.patient_pattern {shlex.quote(pattern)}"
        )
    return notes
