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

ITEMS_AT_ONCE = 256
# Where every item gives the same evidence, as under radiomics alone, the one with the most weight is named.
TIE_BREAK = 1e-3
# What a unit's row keeps of its own. The rest describes its key item.
OF_THE_UNIT = ["id", "split", "copy"]


def join_units(model: Model, inputs: Inputs, rows: np.ndarray) -> Features:
    """These units' `joined` features, and the row of each one's `key` item.

    Each item is judged as if it were the whole unit. It counts by how far its evidence for the unit's prediction
    exceeds the mean, times its share of the unit, so a nearly empty slice counts little however odd it looks.
    """
    views, fixed = unpack(inputs[rows], model.device)
    members, weights = zip(*map(inputs.seen, rows), strict=True)
    items, shares = np.concatenate(members), torch.block_diag(*weights).to(model.device)
    deep = model.trained_features(views) if views else {}
    attended = {name: model.attention[name](x, shares) for name, x in deep.items()}
    joined = model.fusion(model.branches(None, fixed) | {name: attended[name] @ x for name, x in deep.items()}).float()

    def alone(some: np.ndarray) -> Tensor:
        own = model.each_alone({name: x.to(model.device) for name, x in inputs.of_items(items[some]).items()})
        return model.fusion(model.branches(None, own) | {name: x[some] for name, x in deep.items()}).float()

    found = evidence(model, joined, torch.cat([alone(some) for some in batches(np.arange(len(items)), ITEMS_AT_ONCE)]))
    shares = F.normalize(sum(attended.values(), F.normalize(shares, 1)), 1)
    counted = shares * (found - (shares * found).sum(1, keepdim=True) + TIE_BREAK)
    return {"joined": joined, "key": torch.from_numpy(items)[counted.argmax(1).cpu()]}


def evidence(model: Model, units: Tensor, items: Tensor) -> Tensor:
    """(B, N): each item's logit of each unit's likeliest class or, with no classes, its likeness to the unit."""
    if not (model.task.classes and (heads := model.final_heads())):
        return F.normalize(model.fusion.likeness(units)) @ F.normalize(model.fusion.likeness(items)).T
    of_units, of_items = (model.calibration(model.final_logits(x, heads)) for x in (units, items))
    if model.task.link.joint:
        of_items = of_items - of_items.mean(1, keepdim=True)
    return of_items.T[of_units.argmax(1)]


def with_key_items(inputs: Inputs, keys: Tensor) -> pd.DataFrame:
    """The units, each with the path, slice and pixels of its key item, whose id is its `key_item`."""
    items = inputs.items.iloc[keys.numpy()].reset_index(drop=True)
    return items.assign(key_item=items["id"], **inputs.units[OF_THE_UNIT]).drop(columns=BOX)
