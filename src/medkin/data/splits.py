"""One patient, one split."""

import re
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from medkin.console import listing, say
from medkin.data.membership import among
from medkin.data.options import DataOptions
from medkin.data.stratify import stratify
from medkin.errors import UserError
from medkin.tasks import Task
from medkin.user import digest

SPLITS = ("train", "val", "test")
EXCLUDED = "excluded"
ENOUGH_FOR_PAIRS = 10  # From this many patients on, validation and the test get at least two each.
MOST_FOLDS = 100
GOLDEN = 0x9E3779B97F4A7C15  # 2⁶⁴ over the golden ratio


def position(name: str, seed: int) -> float:
    """A patient's place in [0, 1), from its name and the seed alone, so that adding data moves nobody.

    Names that differ only in their last number step round by the golden ratio. Any run of them, such as one class's,
    then divides in nearly the exact fractions, where a plain hash would do so only on average.
    """
    numbered = re.fullmatch(r"(.*?)([0-9]{1,18})([^0-9]*)", name, re.DOTALL)
    stem, number = (numbered[1] + numbered[3], int(numbered[2])) if numbered else (name, 0)
    return (int(digest(seed, stem), 16) + number * GOLDEN) % 2**64 / 2**64


def _positions(items: pd.DataFrame, seed: int) -> dict[str, float]:
    return {group: position(group, seed) for group in items["group"].unique().tolist()}


def sample_of_patients(items: pd.DataFrame, most: int) -> pd.Series:
    """Whether each item is among about `most` that have a split, taken as whole patients and evenly from each split."""
    placed = items["split"].notna()
    # Under the split's own seed, the lowest positions would all be training's.
    positions = items["group"].map(_positions(items, -1))
    return placed & (positions <= positions[placed].quantile(min(1, most / placed.sum()), "higher"))


def divide(items: pd.DataFrame, task: Task, fractions: dict[str, float], positions: dict[str, float]) -> pd.Series:
    """Each item's split: by its patient's position, then the fewest moves that give each split every class.

    Where items have several labels, positions would spread the rare ones badly, so they are stratified first.
    """
    groups, memberships = items["group"], task.memberships(items)
    pairs = items[["group"]].join(memberships.rename("label")).astype(object).fillna("").drop_duplicates()
    names = [name for name in SPLITS if fractions.get(name)]
    edges = np.cumsum([0, *(fractions[name] for name in names)]) / sum(fractions.values())
    if memberships.index.has_duplicates:
        split = stratify(groups, memberships, [fractions[name] for name in names], positions)
    else:
        split = {group: int(np.searchsorted(edges[1:-1], positions[group], "right")) for group in groups.unique()}
    labels: dict[str, list[str]] = defaultdict(list)
    members: dict[str, list[str]] = defaultdict(list)
    counts = {label: [0] * len(names) for label in pairs["label"].unique()}
    for group, label in zip(pairs["group"].tolist(), pairs["label"].tolist(), strict=True):
        labels[group].append(label)
        members[label].append(group)
        counts[label][split[group]] += 1

    def move(group: str, to: int) -> None:
        for own in labels[group]:
            counts[own][split[group]] -= 1
            counts[own][to] += 1
        split[group] = to

    def is_needed(group: str) -> bool:
        return any(counts[own][split[group]] == 1 for own in labels[group])

    for to in range(len(names)):
        middle = edges[to : to + 2].mean()
        for label in sorted(label for label in members if not counts[label][to]):
            # Training comes before validation, and validation before the test, where there are too few for all.
            movable = [group for group in members[label] if not is_needed(group) or split[group] > to]
            if movable and not counts[label][to]:
                move(min(movable, key=lambda group: (is_needed(group), abs(positions[group] - middle), group)), to)
        # A lone patient has nobody to retrieve, and no interval.
        if to and len(split) >= ENOUGH_FOR_PAIRS and list(split.values()).count(to) == 1:
            spare = [group for group, at in split.items() if not at and not is_needed(group)]
            if spare:
                move(min(spare, key=lambda group: (abs(positions[group] - middle), group)), to)
    return groups.map({group: names[at] for group, at in split.items()})


def without_leaks(items: pd.DataFrame, split: pd.Series) -> pd.Series:
    """`split`, with training and then validation giving up each item whose picture or patient a later split has."""
    for earlier, held_out in (("train", ["val", "test"]), ("val", ["test"])):
        later = items[split.isin(held_out)]
        leaking = among(items["copy"], later["copy"]) | among(items["group"], later["group"])
        split = split.mask((split == earlier) & leaking, EXCLUDED)
    return split


def assign_splits(items: pd.DataFrame, task: Task, options: DataOptions) -> tuple[pd.Series, list[str]]:
    """Keep the splits that the data names, make those that it lacks, and leave out what leaks. Also returns notes."""
    labelled = items["label"].notna() | items["value"].notna()
    usable = labelled if labelled.any() else ~labelled
    split = items["split"].astype(object).where(usable, None)
    named = set(split.dropna())
    notes = []
    if "train" not in named:
        split[usable & split.isna()] = "train"
    elif (unplaced := usable & split.isna()).any():
        notes.append(f"{unplaced.sum():,} items are in no split, and so not used: {listing(items['id'][unplaced], 3)}.")

    given, split = split, without_leaks(items, split)
    if "val" not in named and (pool := split == "train").any():
        fractions = {"train": 1 - options.val_share - options.test_share, "val": options.val_share}
        fractions["test"] = 0 if "test" in named else options.test_share
        split[pool] = divide(items[pool], task, fractions, _positions(items, options.split_seed))
        split = without_leaks(items, split)
    for earlier, name, held_out in (("train", "training", "val or test"), ("val", "validation", "test")):
        if (leaking := (given == earlier) & (split == EXCLUDED)).any():
            notes.append(
                f"Left out of {name}, as their picture or patient is also in {held_out}: {leaking.sum():,} items "
                f"({listing(items['id'][leaking], 3)})."
            )
    if "val" in named or "test" in named:
        usual, unused = DataOptions(), ["test_share", *(["val_share", "split_seed"] if "val" in named else [])]
        changed = [f"--data.{name}" for name in unused if getattr(options, name) != getattr(usual, name)]
        if changed:
            notes.append(f"The data names its own splits, which hold in place of {listing(changed)}.")
    return split, notes


def make_folds(items: pd.DataFrame, task: Task, folds: int, options: DataOptions) -> list[pd.Series]:
    """For each fold, every item's split: the fold is the test, and validation comes out of the rest, all by patient."""
    groups = items["group"]
    if not 2 <= folds <= groups.nunique():
        raise UserError(
            f"--folds cannot be {folds} with {groups.nunique():,} patients. Give from 2 up to their number."
        )
    # A plain hash, as another seed only turns `position`'s circle, which would deal the same folds again.
    positions = {
        group: int(digest(options.split_seed, group), 16) % 2**53 / 2**53 for group in groups.unique().tolist()
    }
    memberships = task.memberships(items)
    if memberships.index.has_duplicates:
        fold_of = stratify(groups, memberships, [1 / folds] * folds, positions)
    else:
        fold_of = _folds_of_classes(groups, memberships.reindex(items.index).fillna(""), folds, positions)
    return splits_of_folds(items, task, groups.map(fold_of), range(folds), options)


def given_folds(items: pd.DataFrame, task: Task, folds: int | None, options: DataOptions) -> list[pd.Series]:
    """The same, from the items' own `fold`."""
    if len(absent := items["id"][items["fold"].isna()]):
        raise UserError(
            f"--fold_column gives no fold to {len(absent):,} labelled items ({listing(absent, 3)}). Fill it in."
        )
    names = sorted(items["fold"].unique(), key=lambda name: (len(name), name))
    if not 2 <= len(names) <= MOST_FOLDS or folds not in (None, len(names)):
        raise UserError(
            f"--fold_column names {len(names):,} folds ({listing(names)}). Give a column of 2 to {MOST_FOLDS}, and "
            "leave out --folds."
        )
    unit = options.unit if options.unit != "item" else "case"
    if len(parted := (counts := items.groupby(unit)["fold"].nunique()).index[counts > 1]):
        raise UserError(f"--fold_column puts the {unit} {parted[0]} in several folds. Give all its items one.")
    splits = splits_of_folds(items, task, items["fold"], names, options)
    if len(leaking := items["id"][pd.concat(splits, axis=1).eq(EXCLUDED).any(axis=1)]):
        say(
            f"Left out of training wherever their picture or patient is also in the test's fold: {len(leaking):,} "
            f"items ({listing(leaking, 3)})."
        )
    return splits


def splits_of_folds(
    items: pd.DataFrame, task: Task, folds: pd.Series, names: Iterable[object], options: DataOptions
) -> list[pd.Series]:
    """The same, given each item's fold. A patient or picture that is in the test's fold is left out of the rest."""
    rest, positions = {"train": 1 - options.val_share, "val": options.val_share}, _positions(items, options.split_seed)
    splits = []
    for name in names:
        split = without_leaks(items, (folds == name).map({True: "test", False: "train"}).astype(object))
        if (pool := split == "train").any():
            # A fold leaves gaps among the positions. Spaced evenly again, they give validation its exact share.
            order = sorted(items["group"][pool].unique().tolist(), key=positions.__getitem__)
            even = {group: (place + 0.5) / len(order) for place, group in enumerate(order)}
            split[pool] = divide(items[pool], task, rest, even)
        splits.append(without_leaks(items, split))
    return splits


def _folds_of_classes(groups: pd.Series, labels: pd.Series, folds: int, positions: dict[str, float]) -> dict[str, int]:
    """Largest first, each group joins the fold that has least of its classes so far, and then the fewest groups."""
    counts = pd.crosstab(groups, labels)
    weights = (counts / counts.sum()).to_numpy()
    order = np.lexsort(([positions[group] for group in counts.index], -weights.max(1)))
    held, sizes, fold_of = np.zeros((folds, weights.shape[1])), np.zeros(folds), {}
    for i in order:
        fold = np.lexsort((sizes, (held @ weights[i]).round(12)))[0]
        held[fold], sizes[fold], fold_of[counts.index[i]] = held[fold] + weights[i], sizes[fold] + 1, fold
    return fold_of
