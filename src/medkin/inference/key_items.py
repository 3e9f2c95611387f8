"""The item that counted most in each case or patient."""

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from medkin.data.items import BOX
from medkin.inference.extracted import batches
from medkin.inference.inputs import Inputs, unpack
from medkin.model.model import Model
from medkin.networks.fusion import Features
from medkin.networks.pooling import pool_mean, with_one_item

ITEMS_AT_ONCE = 256
# Where every item gives the same evidence, as under radiomics alone, the one with the most weight is named.
TIE_BREAK = 1e-3
# What a unit's row keeps of its own. The rest describes its key item.
OF_THE_UNIT = ["id", "split", "copy"]


def join_units(model: Model, inputs: Inputs, rows: np.ndarray) -> Features:
    """These units' `joined` features and `novelty`, and the row of each one's `key` item.

    Each item is judged by what the model makes of the unit were all its other items like their mean. A nearly empty
    slice has little weight, and so counts little however odd it looks.
    """
    views, fixed = unpack(inputs[rows], model.device)
    members, weights = zip(*map(inputs.seen, rows), strict=True)
    deep = model.trained_features(views) if views else {}
    shares = {name: model.attention[name](x, torch.block_diag(*weights).to(x)) for name, x in deep.items()}
    joined = model.fusion(model.branches(None, fixed) | {name: shares[name] @ x for name, x in deep.items()}).float()
    keys, start = [], 0
    for unit, (own, weight) in enumerate(zip(members, weights, strict=True)):
        span, weight, start = slice(start, start + len(own)), weight.to(model.device), start + len(own)
        found = []
        means = {name: pool_mean(x[span], weight) for name, x in deep.items()}
        for some in batches(np.arange(len(own)), ITEMS_AT_ONCE):
            alone = {
                name: with_one_item(fixed[name][unit], x.to(model.device), weight[some], weight.sum())
                for name, x in inputs.of_items(own[some]).items()
            }
            attended = {
                name: means[name].lerp(x[span][some], shares[name][unit, span][some, None]) for name, x in deep.items()
            }
            found.append(model.fusion(model.branches(None, alone) | attended).float())
        keys.append(own[int((evidence(model, joined[unit, None], torch.cat(found)) + TIE_BREAK * weight).argmax())])
    return {"joined": joined, "novelty": model.novelty_of(fixed), "key": torch.tensor(keys)}


def evidence(model: Model, unit: Tensor, items: Tensor) -> Tensor:
    """(N,): each item's logit of the unit's likeliest class or, with no classes, its likeness to the unit."""
    if not (model.task.classes and (heads := model.final_heads())):
        return F.cosine_similarity(model.fusion.likeness(unit), model.fusion.likeness(items))
    of_unit, of_items = (model.calibration(model.final_logits(x, heads)) for x in (unit, items))
    if model.task.link.joint:
        of_items = of_items - of_items.mean(1, keepdim=True)
    return of_items[:, of_unit.argmax()]


def with_key_items(inputs: Inputs, rows: np.ndarray, keys: Tensor | None) -> pd.DataFrame:
    """These units, each with the path, slice and pixels of its key item, whose id is its `key_item`, if it has one."""
    units = inputs.units.iloc[rows].reset_index(drop=True)
    if keys is None:
        return units
    items = inputs.items.iloc[keys.numpy()].reset_index(drop=True)
    return items.assign(key_item=items["id"], **units[OF_THE_UNIT]).drop(columns=BOX)
