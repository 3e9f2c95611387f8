"""Properties of the files, not of the patients, that give the label away."""

import pandas as pd
from scipy.stats import binom

from medkin.console import listing
from medkin.tasks import Task

CHANNEL_WORDS = {1: "grey", 2: "grey-and-alpha", 3: "RGB", 4: "four-channel"}
CHANCE = 0.01  # A finding must be less likely than this where the property says nothing.
MIN_FRACTION = 0.02  # Of a class's files, for a value that only this class has.
MIN_LIFT = 0.25  # Of the way from chance to a perfect score.


def find_shortcuts(items: pd.DataFrame, task: Task) -> list[str]:
    """One sentence for each way in which file format, size or channel count alone predicts the label."""
    files = items.dropna(subset="label").drop_duplicates(["source", "label"]).reset_index(drop=True)
    memberships, strata = task.memberships(files), task.strata(files)
    if strata.nunique() < 2:
        return []
    properties = {
        "file format": files["format"].str.upper(),
        "image size": files["width"].astype(str) + "×" + files["height"].astype(str),
        "channel count": files["stored_channels"].map(lambda count: CHANNEL_WORDS.get(count, f"{count}-channel")),
    }
    sentences = []
    for name, values in properties.items():
        sentences += _exclusive_values(name, values, memberships) + _prediction(name, _cross_count(values, strata))
    return sentences


def _cross_count(values: pd.Series, labels: pd.Series) -> pd.DataFrame:
    """The number of files with each value and label, and with that label in all."""
    pairs = pd.DataFrame({"value": values[labels.index].to_numpy(), "label": labels.to_numpy()})
    cells = pairs.value_counts().rename("files").reset_index()
    return cells.assign(class_size=cells["label"].map(labels.value_counts()))


def _exclusive_values(name: str, values: pd.Series, labels: pd.Series) -> list[str]:
    cells = _cross_count(values, labels)
    by_luck = (cells["class_size"] / len(values)) ** cells["files"] * len(cells)
    exclusive = cells["files"] == cells["value"].map(values.value_counts())
    telling = cells[exclusive & (by_luck < CHANCE) & (cells["files"] >= MIN_FRACTION * cells["class_size"])]
    return [
        f"Only one class, {label}, has {listing(own['value'], 3)} files ({own['files'].sum():,} of its "
        f"{own['class_size'].iloc[0]:,}), so the {name} gives it away."
        for label, own in telling.groupby("label")
    ]


def _prediction(name: str, cells: pd.DataFrame) -> list[str]:
    """Guess each file's class from the other files with its value, so that a size seen once predicts nothing."""
    cells = cells.assign(fraction=cells["files"] / cells["class_size"]).sort_values("fraction", ascending=False)
    place = cells.groupby("value").cumcount()
    best, runner_up = cells[place == 0], cells[place == 1].set_index("value")["fraction"]
    right = best[(best["files"] - 1) / best["class_size"] > best["value"].map(runner_up).fillna(0)]
    files, classes = cells["files"].sum(), cells["label"].nunique()
    accuracy, chance = right["fraction"].sum() / classes, 1 / classes
    # A balanced accuracy is as uncertain as a plain one on this many files.
    trials = round(classes**2 / (1 / cells.drop_duplicates("label")["class_size"]).sum())
    if accuracy < chance + MIN_LIFT * (1 - chance) or binom.sf(round(accuracy * trials) - 1, trials, chance) >= CHANCE:
        return []
    return [
        f"The {name} alone predicts the label of {files:,} files with a balanced accuracy of {accuracy:.2f}, "
        f"where chance is {chance:.2f}."
    ]
