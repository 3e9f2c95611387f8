"""Checkpoints of format 1, as the present format would hold them. They give the predictions that they gave."""

from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from medkin.io.channels import channel_names
from medkin.model.digests import split_digest
from medkin.retrieval import Ranking
from medkin.user import digest

FOUR_CHANNELS = ("T1", "T1ce", "T2", "FLAIR")
READING = {"reader_version": 1, "bit_depth": 0, "window": [], "hounsfield": False, "plane": None, "modalities": []}
RENAMED = {"classifier.answers": "classifier.targets", "classifier.shares": "classifier.leaves"}


def migrate(stored: dict[str, Any], weights: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The header and the weights."""
    header = deepcopy(stored)
    recipe, arguments = header["recipe"], header["settings"].get("model", {}).get("init_args", {})
    regression, blocks = recipe.pop("regression"), Ranking.from_dict(recipe["ranking"]).blocks
    kind = "regression" if regression else "classification"
    recipe["task"] = {"kind": kind, "target": recipe.pop("target"), "classes": recipe.pop("classes")}
    recipe["channels"] = FOUR_CHANNELS if recipe["channels"] == 4 else channel_names(recipe["channels"])
    recipe["ranking"]["blocks"] = []
    recipe["data"] |= READING | {"box": [], "unit": "item"}
    for path in ("root", "table", "cache_dir"):
        del recipe["data"][path]
    # These two were named, and went unused.
    if regression:
        recipe["parts"]["classifier"] = arguments["classifier"] = None
    if recipe["late_fusion"]:
        recipe["ranking"]["measure"] = arguments["measure"] = "euclidean"

    # A user's own classifier keeps its names.
    own = (recipe["parts"]["classifier"] or {"class_path": "medkin."})["class_path"].startswith("medkin.")
    weights = {RENAMED.get(name, name) if own else name: value for name, value in weights.items()}
    scaler = {f"head.scaler.{name}": weights.pop(f"target.{name}") for name in ("mean", "std")}
    if regression and "head.weight" in weights:
        weights |= scaler
    weights["averages_mirror"] = torch.tensor(recipe.pop("mirror", False))
    weights |= {f"calibration.{name}": torch.empty(0) for name in ("weight", "bias")}
    weights |= {f"novelty.{name}": torch.empty(0) for name in ("mean", "scale", "whitening")}
    weights["blocks"] = torch.tensor(blocks, dtype=torch.float64)

    history = header.pop("history")
    train, val = (history["splits"].get(split, {}).get("pixels", "").split() for split in ("train", "val"))
    return header | {"split_digest": split_digest(train, val), "run": digest(history["salt"])[:16]}, weights
