"""The patients that paths give, and the patterns to offer where those may be wrong."""

import re
import shlex
from collections import defaultdict
from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from medkin.console import listing
from medkin.data.layouts.folders import Folders, Located, valid_text
from medkin.data.layouts.patient_cuts import Cut, id_cut, settled, spelling
from medkin.data.layouts.patient_names import patient_expression, plain_patient
from medkin.io.source import Source

FROM_PATHS = "Patients are read from the paths"
# Names that repeat in a folder less often than this only count the files.
REPEATS = 0.02
MOST_SITES = 20


class Patient(NamedTuple):
    """`name` is None unless only the path tells it. With no folder of its own, `depth` is that of the file."""

    name: str | None
    depth: int
    cut: Cut | None = None


def find_patients(
    located: list[Located], ids: Collection[tuple[int, str]], pattern: str | None, known: Collection[str]
) -> list[Patient]:
    """Each source's outermost name of a patient. `ids` are as `id_folders` gives them, and `known` as in `settled`."""
    expression = patient_expression(pattern) if pattern else None

    @cache
    def in_folders(place: Folders) -> tuple[Cut | None, int]:
        for depth, folder in enumerate(place):
            if name := plain_patient(folder, is_folder=True):
                return Cut(name, folder.partition(name)[2], "folder"), depth
            if (depth, folder) in ids:
                return id_cut(folder), depth
        return None, len(place)

    found = []
    for place, source in located:
        cut, depth = in_folders(place)
        if not cut and (name := plain_patient(file := source.id.rpartition("/")[2])):
            cut, depth = Cut(name, file.partition(name)[2], "file"), (*place, name).index(name)
        if source.patient:
            cut, depth = None, min(depth, (*place, source.patient).index(source.patient))
        if expression and (match := expression.search(valid_text(source.id))) and match[1]:
            cut, depth = None, min(depth, match.string[: match.end(1)].rstrip("/").count("/"))
        found.append((cut, depth))
    cuts, spellings = settled(dict.fromkeys(cut for cut, _ in found if cut), known), dict[str, str]()
    names = {cut: spellings.setdefault(spelling(own.patient), own.patient) for cut, own in cuts.items()}
    patients = [Patient(names[cut], depth, cuts[cut]) if cut else Patient(None, depth) for cut, depth in found]
    return _without_counters(located, patients, known)


def _without_counters(located: list[Located], patients: list[Patient], known: Collection[str]) -> list[Patient]:
    """A case may be a mere picture, so its name counts only if it groups files or is a volume's folder."""
    cases = [
        (place[:depth], name)
        for (place, source), (name, depth, _) in zip(located, patients, strict=True)
        if name and name.casefold().startswith("case") and (source.kind == "picture" or depth == len(place))
        for _ in source.files
    ]
    if len(set(cases)) < (1 - REPEATS) * len(cases):
        return patients
    counters = {name for _, name in cases if spelling(name) not in known}
    return [Patient(None, patient.depth) if patient.name in counters else patient for patient in patients]


def path_notes(located: list[Located], sources: list[Source], patients: list[Patient]) -> list[str]:
    homes: dict[str, dict[object, int]] = defaultdict(dict)
    finer: dict[str, dict[str, str]] = defaultdict(dict)
    for i, ((place, _), source, (name, depth, cut)) in enumerate(zip(located, sources, patients, strict=True)):
        if name and cut:
            homes[name].setdefault(place[:depth] if depth < len(place) else (source.label, source.split), i)
            if len(homes) <= MOST_SITES and re.match(r"[ _-][a-zA-Z]?\d", cut.rest):
                finer[name].setdefault(cut.longer().patient, source.id)
    if not homes:
        return []
    note = f"{FROM_PATHS}: {len(homes):,} ({listing(homes, 3)}). A table or --data.patient_pattern gives others."
    if len(homes) <= MOST_SITES and sum(map(len, finer.values())) > len(homes) ** 2:
        (one, path), (other, _), *_ = max(finer.values(), key=len).items()
        pattern = "(?i)^{}({})".format(*_shape(path, one))
        return [f"{note} If {one} and {other} are two people, pass --data.patient_pattern {shlex.quote(pattern)}"]
    if not (shared := [name for name, own in homes.items() if len(own) > 1]):
        return [note]
    first, second, *_ = homes[shared[0]].values()
    cut = patients[first].cut
    pattern = "(?i)^({}{})".format(*_shape(sources[first].id, cut.patient if cut else shared[0]))
    return [
        note,
        f"{len(shared):,} patients are in several folders, as in {sources[first].id} and {sources[second].id}. "
        "Each counts as one person, and is left out of training if also in a val or test folder. If the numbers "
        f"start again in each folder, pass --data.patient_pattern {shlex.quote(pattern)}",
    ]


def renaming_pattern(path: str, patient: str) -> str:
    """A pattern that finds the same patients under other names, as it takes in a character beside each."""
    lead, name = _shape(path, patient)
    if path.casefold().startswith(patient.casefold()):
        return f"(?i)^({name}.)"
    return f"(?i)^{lead.removesuffix('/')}(.{name})"


def _shape(path: str, patient: str) -> tuple[str, str]:
    """Expressions for what leads to the patient in such paths, and for such patients."""
    if folder := re.search(rf"(?i)(?<![^/]){re.escape(patient)}(?:[ _.-][^/]*)?/", path):
        return "[^/]+/" * path.count("/", 0, folder.start()), re.sub(r"[^ _.-]+", "[^/ _.-]+", patient)
    return ".*?", re.sub(r"\d+", r"\\d+", re.escape(patient))
