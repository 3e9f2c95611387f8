"""The items of a user's own `Dataset`s."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import ConcatDataset, DataLoader, IterableDataset
from xxhash import xxh3_128_hexdigest

from medkin.console import listing, progress
from medkin.data.cache.filling import Filled, in_cache, item_table
from medkin.data.cache.prepare import prepare_decoded, preprocessing
from medkin.data.cache.size import size_for, size_notes
from medkin.data.cache.store import Store
from medkin.data.catalogue import Catalogue, copy_notes, name_patients
from medkin.data.items import CACHED
from medkin.data.options import DataOptions
from medkin.data.patients import patient_notes
from medkin.data.threads import in_threads
from medkin.data.units import with_unit_labels
from medkin.errors import UserError
from medkin.io.in_memory import as_pixels
from medkin.io.source import Decoded, Source
from medkin.tasks import Task, task_class
from medkin.tasks.multilabel import MultiLabel, join_labels
from medkin.user import cache_folder, digest

SAMPLES_AT_ONCE = 128


def samples_of(dataset: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each image, label and patient."""
    for i in range(len(dataset)):
        sample = dataset[i]
        if isinstance(sample, Mapping) and "image" in sample:
            yield sample["image"], sample.get("label"), sample.get("patient")
        elif isinstance(sample, tuple | list) and len(sample) == 2:
            yield sample[0], sample[1], None
        else:
            raise UserError("A Dataset must give (image, label), or a dict of `image`, `label` and any `patient`.")


def class_names(dataset: Any) -> list[str]:
    """The Dataset's `classes`, or those of the ones that it wraps."""
    if hasattr(dataset, "classes"):
        return [str(name) for name in dataset.classes]
    if isinstance(dataset, ConcatDataset):
        return agreed_names(dataset.datasets)
    return class_names(dataset.dataset) if hasattr(dataset, "dataset") else []


def agreed_names(datasets: Iterable[Any]) -> list[str]:
    """An ImageFolder numbers only the folders that it has, so a split that lacks one gives other numbers."""
    named = [names for names in map(class_names, datasets) if names]
    for names in named:
        if names != named[0][: len(names)]:
            raise UserError(
                f"One Dataset numbers the classes {listing(named[0])}, and another {listing(names)}. Give each the "
                "same `classes`, as by taking Subsets of one Dataset."
            )
    return named[0] if named else []


def plain_value(value: Any) -> Any:
    """A number, text or a list of numbers."""
    return value.squeeze().tolist() if isinstance(value, Tensor | np.ndarray | np.generic) else value


def read_labels(labels: list[Any], names: list[str], kind: str | None) -> tuple[Task, list[Any]]:
    """The task, and each label as the items hold it. `names` are the classes' by position, if the data set has any."""
    known = [label for label in labels if label is not None and label == label]
    if any(isinstance(label, list | tuple) for label in known):
        return read_vectors(labels, names, kind)
    numbers = all(isinstance(label, int | float) for label in known)
    if not (numbers or all(isinstance(label, str) for label in known)):
        raise UserError("A Dataset's labels must be all numbers, all text, or all vectors of 0 and 1.")
    floats = any(isinstance(label, float) for label in known) and not (names or set(known) <= {0, 1})
    chosen = task_class(kind or ("regression" if floats else "classification"))
    if chosen is MultiLabel or (chosen.column == "value" and not numbers):
        raise UserError(f"The task cannot be {kind} with a label such as {known[0]!r}. Leave `task` out.")
    if chosen.column == "value":
        return chosen(), labels

    def name(label: Any) -> str:
        if isinstance(label, str) or label != int(label):
            return str(label)
        if label < 0:
            raise UserError(f"A Dataset gives the class {label}. Count from 0, and give None for no label.")
        return names[int(label)] if label < len(names) else str(int(label))

    # Classes keep the order of their numbers, which is not that of their names.
    classes = {label: name(label) for label in sorted(set(known))}
    return chosen(classes=tuple(classes.values())), [classes.get(label) for label in labels]


def read_vectors(labels: list[Any], names: list[str], kind: str | None) -> tuple[Task, list[Any]]:
    """As in a table, they are one class where every item has exactly one."""
    width = len(names) or max(len(label) for label in labels if isinstance(label, list | tuple))
    wrong = UserError(f"Give each item's labels as {width} values: 1, 0, or NaN for unknown.")
    try:
        values = np.array([[np.nan] * width if label is None else label for label in labels], float)
    except ValueError as error:
        raise wrong from error
    if values.shape[1:] != (width,) or not np.isin(values[~np.isnan(values)], (0, 1)).all():
        raise wrong
    every, labelled = np.array(names or list(map(str, range(width))), object), ~np.isnan(values).all(1)
    if kind != MultiLabel.kind and (values[labelled].sum(1) == 1).all():
        return read_labels([int(row.argmax()) if row.sum() == 1 else None for row in values], list(every), kind)
    if kind not in (None, MultiLabel.kind):
        raise UserError(f"The task cannot be {kind}, as some items have several labels or none. Leave `task` out.")
    texts = [None if np.isnan(row).all() else join_labels(every[row == 1], every[np.isnan(row)]) for row in values]
    return MultiLabel(classes=tuple(every)), texts


def catalogue_of_datasets(datasets: Mapping[str, Any], options: DataOptions, device: torch.device) -> Catalogue:
    """Each split's samples, read once into the cache."""
    for split, dataset in datasets.items():
        if isinstance(dataset, IterableDataset | DataLoader) or not hasattr(dataset, "__len__"):
            raise UserError(f"The {split} data is a {type(dataset).__name__}. Give a Dataset that can be indexed.")
    names = agreed_names(datasets.values())
    given = options.size
    sources, labels, patients = [], [], []
    filled: list[Filled] = []

    def cache(images: list[Tensor], options: DataOptions) -> Iterator[Filled]:
        store = Store(cache_folder(options.cache_dir), "images", preprocessing(options))
        keys = [digest(image.shape, xxh3_128_hexdigest(image.numpy().tobytes())) for image in images]

        def prepare(i: int) -> Any:
            return prepare_decoded(Decoded(images[i][None], None, "memory", len(images[i])), options, device)

        entries = store.fill(keys, lambda places: in_threads(prepare, places), SAMPLES_AT_ONCE, "Preparing images")
        return (in_cache(entry, key, options.side) for entry, key in zip(entries, keys, strict=True) if entry)

    for split, dataset in datasets.items():
        waiting: list[Tensor] = []
        for i, (image, label, patient) in enumerate(progress(samples_of(dataset), f"Reading {split}", len(dataset))):
            sources.append(Source(f"{split}/{i}", "picture", Path(f"{split}/{i}"), (), split=split))
            labels.append(plain_value(label))
            patients.append(None if patient is None else str(plain_value(patient)))
            waiting.append(as_pixels(image, options.intensity, options.bit_depth).cpu())
            if len(waiting) == SAMPLES_AT_ONCE or i == len(dataset) - 1:
                if not options.size:  # Each sample is read once, so the first ones settle it.
                    options = replace(options, size=size_for(max(max(image.shape[1:]) for image in waiting)))
                filled += cache(waiting, options)
                waiting = []
    if not sources:
        raise UserError("The Dataset is empty. Give one with images.")

    task, truth = read_labels(labels, names, options.task)
    items = item_table(sources, filled, list(CACHED)).assign(label=None, value=np.nan, has_row=True)
    items = items.assign(patient=np.array(patients, object), split=[source.split for source in sources])
    items[task.column] = np.array(truth, items[task.column].dtype)
    notes = patient_notes(items, "Give each sample as a dict with a `patient`.")
    items, pooled = with_unit_labels(name_patients(items), task, options.unit, strict=True)
    return Catalogue(options, items, task, notes=size_notes(given, options.side) + notes + pooled + copy_notes(items))
