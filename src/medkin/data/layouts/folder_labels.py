"""The splits, classes and patients that paths give their sources."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from functools import cache

from medkin.console import listing
from medkin.data.layouts import patient_names
from medkin.data.layouts.folders import Folders, Known, Located, classes_of, is_wrapper, sibling_splits, split_of
from medkin.data.layouts.path_patients import Patient, find_patients, path_notes
from medkin.data.layouts.patient_cuts import id_cut, known_cut, spelling
from medkin.data.layouts.patient_names import are_codes, id_folders, is_visit, plain_patient, without_shard
from medkin.data.options import DataOptions
from medkin.io.source import Source

# The `--data.target` that takes the outermost folders as the classes, whatever their names.
FOLDER_TARGET = "folder"
# This many folders that each hold one patient are the patients' own.
FEWEST_NAMED = 5
NO_CLASSES, KNOWN_CLASSES = "Not taken as classes", "Taken as classes, as the model has such"
_BUCKET = re.compile(r"[a-z]?\d\d+", re.I)


def with_folder_labels(located: list[Located], notes: list[str], options: DataOptions, known: Known) -> list[Source]:
    """The sources with the splits, classes and patients that their paths give, and with unique ids. Adds to `notes`."""
    places = Counter(place for place, _ in located)
    own_folders = [_outer_folders(place, source, places[place]) for place, source in located]
    labels = _classes([_unknown_to_dicom(*pair) for pair in zip(own_folders, located, strict=True)])
    splits = {place: split_of(place) for place in places}
    patients = [Patient(None, 0)] * len(located)
    if options.reader_version > 1 and options.target != FOLDER_TARGET:
        splits, names = _splits_and_names(places)
        renamed, literal = [(names[place], source) for place, source in located], labels
        own_folders = [place[: len(own)] for (place, _), own in zip(renamed, own_folders, strict=True)]
        patients, labels = _patients_and_classes(renamed, own_folders, literal, options, known)
        if learned := _known_classes(own_folders, labels, known.classes):
            labels = learned
            notes.append(f"{KNOWN_CLASSES}: {listing(sorted(filter(None, set(labels))), 3)}.")
        elif lost := sorted(name for name in set(literal) - set(labels) if name):
            notes.append(
                f"{NO_CLASSES}, as they are named like patients, visits, splits or parts of a download: "
                f"{listing(lost, 3)}. If they are classes, pass --data.target {FOLDER_TARGET}."
            )

    id_counts = Counter(source.id for _, source in located if source.kind == "case")
    sources = []
    for (place, source), label, patient in zip(located, labels, patients, strict=True):
        if source.kind == "case" and id_counts[source.id] > 1:
            id = "/".join(place if place[-1:] == (source.id,) else (*place, source.id))
            source = replace(source, id=id, aliases=(source.id, *source.aliases))
        label, split = source.label if source.layout else label, source.split or splits[place]
        sources.append(replace(source, label=label, split=split, patient=source.patient or patient.name))
    notes += path_notes(located, sources, patients)
    return sources


def _splits_and_names(places: Collection[Folders]) -> tuple[dict[Folders, str | None], dict[Folders, Folders]]:
    """Each place's split, and its folders with `covid` for `covid_train` and `train` for `a. Training Set`."""
    siblings, splits, names = sibling_splits(places), {}, {}
    for place in places:
        words = [siblings.get(place[: depth + 1], (name, name)) for depth, name in enumerate(place)]
        as_splits = tuple(split for split, _ in words)
        splits[place] = split_of(as_splits) or split_of(tuple(map(without_shard, as_splits)))
        names[place] = tuple(rest or split for split, rest in words)
    return splits, names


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


def _patients_and_classes(
    located: list[Located], folders: list[Folders], literal: list[str | None], options: DataOptions, known: Known
) -> tuple[list[Patient], list[str | None]]:
    held = _plain_patients(located)
    families = id_folders(held, known.classes)
    # The run's own patients are known again, however few of them are here.
    familiar = {
        (depth, name)
        for depth, name in {folder for place in held for folder in enumerate(place)}
        if re.search(r"\d{3}", name)
        and name.casefold() not in known.classes
        and known_cut(id_cut(name), known.patients)
    }

    def read(families: list[set[tuple[int, str]]]) -> tuple[list[Patient], list[str | None]]:
        patients = find_patients(located, familiar.union(*families), options.patient_pattern, known.patients)
        return patients, _true_classes(located, folders, patients, literal)

    patients, labels = read(families)
    if any(labels) or options.targets not in ([], ["label"]) or len(set(map(split_of, held))) > 1:
        return patients, labels
    # Nothing else is the class, so a few codes are, unless DICOM has a patient for each.
    people = len({source.patient for _, source in located} - {None})
    ids = [own for own in families if own & familiar or people >= len(own) or not are_codes([name for _, name in own])]
    return (patients, labels) if ids == families else read(ids)


def _plain_patients(located: list[Located]) -> dict[Folders, set[str]]:
    """Those that DICOM or a plain name puts in each place. One patient may have several cases."""
    held, in_name = defaultdict(set), cache(plain_patient)
    for place, source in located:
        names = (in_name(name) for name in (*place, source.id.rpartition("/")[2]))
        name = source.patient or next((spelling(name) for name in names if name), "")
        held[place].update([name] if name and (source.patient or not name.startswith("case")) else [])
    return held


def _known_classes(folders: list[Folders], labels: list[str | None], classes: Collection[str]) -> list[str | None]:
    """The outermost folders named as a model's classes, if most sources lie in one and `labels` miss it."""
    if not classes or 2 * sum(label.casefold() in classes for label in labels if label) > len(labels):
        return []
    found = [next((name for name in own if name.casefold() in classes), None) for own in folders]
    return found if 2 * found.count(None) < len(found) else []


def _true_classes(
    located: list[Located], folders: list[Folders], patients: list[Patient], literal: list[str | None]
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
        for pair, own, (_, depth, _) in zip(located, folders, patients, strict=True)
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
    return labels
