"""Whether left and right carry the target, so that training on mirror images would destroy it."""

from itertools import combinations
from statistics import NormalDist
from typing import Literal

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import say
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import to_float
from medkin.features import HOG
from medkin.imaging.grey import to_grey
from medkin.imaging.resize import resize
from medkin.inference.extracted import batches
from medkin.io.channels import Channels
from medkin.model.recipe import Recipe

ITEMS, FEWEST_A_CLASS, FOLDS, THUMBNAIL = 512, 16, 5, 16
# Mirroring wrongly costs the target and not mirroring costs little, so the test is lenient.
CHANCE, MARGIN = 0.01, 0.05


def choose_flips(flip: bool | Literal["auto"], items: pd.DataFrame, recipe: Recipe) -> bool:
    """Whether to train on mirror images. It says what it finds."""
    if not flip:
        return False
    pair = sides_tell_apart(items.assign(label=recipe.task.strata(items)), recipe.options.size, recipe.channels)
    if pair:
        outcome = "off" if flip == "auto" else "on, as --model.flip true asks, which hides that from the network"
        say(f"Left and right tell {pair[0]} from {pair[1]} in the training images. Mirroring is {outcome}.")
    elif flip == "auto":
        say("Left and right do not tell the training images apart. Mirroring is on.")
    return not (pair and flip == "auto")


def sides_tell_apart(items: pd.DataFrame, size: int, channels: Channels) -> tuple[str, str] | None:
    """Two classes that left and right tell apart, if there are any. A number is divided at its median.

    Coarse features of each training picture are split into the half that a mirror keeps and the half that it negates.
    Mirroring does harm where the negated half predicts other patients' labels, and better than the kept half does.
    """
    labels = items["label"]
    if labels.isna().all():
        labels = (items["value"] > items["value"].median()).map({False: "low values", True: "high values"})
    shuffled = labels.reset_index(drop=True).sample(frac=1, random_state=0)
    rows = np.sort(shuffled.groupby(shuffled).head(max(FEWEST_A_CLASS, ITEMS // labels.nunique())).index[: 4 * ITEMS])
    classes, names = pd.factorize(labels.iloc[rows], sort=True)
    patients = pd.factorize(items["group"].iloc[rows])[0]
    pairs = list(combinations(range(len(names)), 2))
    if not pairs or not patients.any():
        return None
    pictures, views = Pictures(items, size, channels), []
    for some in batches(rows, 32):
        images = to_float(pictures.images(some))
        thumbnails, grey = resize(images, THUMBNAIL), to_grey(images)
        views.append([thumbnails.flatten(1), thumbnails.flip(3).flatten(1), HOG()(grey), HOG()(grey.flip(3))])
    places, mirrored_places, edges, mirrored_edges = map(torch.cat, zip(*views, strict=True))

    z = NormalDist().inv_cdf(1 - CHANCE / len(pairs))
    for plain, mirrored in ((places, mirrored_places), (edges, mirrored_edges)):
        kept, negated = (held_out_scores(plain + sign * mirrored, classes, patients % FOLDS) for sign in (1, -1))
        for a, b in pairs:
            m, n = (classes == a).sum(), (classes == b).sum()
            by_luck = 0.5 + z * ((m + n + 1) / (12 * m * n)) ** 0.5
            if auroc(negated, classes, a, b) > max(by_luck, auroc(kept, classes, a, b) + MARGIN):
                return names[a], names[b]
    return None


def held_out_scores(features: Tensor, classes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """(N, K): ridge regression's score for each class, from the other folds."""
    centred = (features - features.mean(0)).double()
    kernel = (centred @ centred.T).numpy()
    kernel /= kernel.diagonal().mean() or 1
    wanted = np.eye(classes.max() + 1)[classes]
    wanted -= wanted.mean(0)
    scores = np.zeros_like(wanted)
    for fold in np.unique(folds):
        out, rest = folds == fold, folds != fold
        scores[out] = kernel[out][:, rest] @ np.linalg.solve(kernel[rest][:, rest] + np.eye(rest.sum()), wanted[rest])
    return scores


def auroc(scores: np.ndarray, classes: np.ndarray, a: int, b: int) -> float:
    lead = scores[:, a] - scores[:, b]
    return (np.sign(lead[classes == a, None] - lead[classes == b]).mean() + 1) / 2
