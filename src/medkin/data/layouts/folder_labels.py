"""The splits and classes that folders give their sources."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from medkin.data.layouts.folders import Folders, Located, classes_of, split_of
from medkin.io.source import Source


def with_folder_labels(located: list[Located]) -> Iterator[Source]:
    """The sources with the splits and classes that their folders give, and with unique ids."""
    splits = {place: split_of(place) for place in {place for place, _ in located}}
    sources_in = Counter(place for place, _ in located)
    class_folders = [_class_folders(place, source, sources_in[place]) for place, source in located]
    classes = classes_of(set(class_folders))
    id_counts = Counter(source.id for _, source in located if source.kind == "case")
    for (place, source), folders in zip(located, class_folders, strict=True):
        if source.kind != "case":
            yield replace(source, label=classes[folders], split=splits[place])
        elif id_counts[source.id] == 1:
            yield replace(source, split=splits[place])
        else:
            id = "/".join(place if place[-1:] == (source.id,) else (*place, source.id))
            yield replace(source, id=id, split=splits[place], aliases=(source.id, *source.aliases))


def _class_folders(place: Folders, source: Source, count: int) -> Folders:
    """The folders that may be classes: not one series' own, nor one named by DICOM's patient id or a UID."""
    if source.kind == "case":
        return ()
    if source.kind == "series" and count == 1:
        place = place[:-1]
    if source.patient or source.aliases:
        return tuple(name for name in place if name != source.patient and name not in source.aliases)
    return place
