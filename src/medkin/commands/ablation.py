"""The variants of a model that show what each branch adds."""

from copy import deepcopy

from medkin.model.model import COLUMNS, Model
from medkin.networks.stacking import Stacking
from medkin.training import DataModule
from medkin.training.steps import fit_after, fit_fusion


def variants_of(model: Model) -> dict[str, frozenset[str]]:
    """Each variant's name, and the branches that it leaves out. The whole model comes first."""
    deep = frozenset(model.backbones)
    handcrafted = frozenset(model.widths) - deep - {COLUMNS}
    variants = {"both": frozenset[str](), "backbone": handcrafted, "descriptors": deep}
    variants = variants if deep and handcrafted else {"model": frozenset()}
    if len(model.widths) > 1:
        each = {f"without_{name}": frozenset([name]) for name in model.widths}
        variants |= {name: left_out for name, left_out in each.items() if left_out not in variants.values()}
    return variants


def restacked(model: Model, left_out: frozenset[str], data: DataModule) -> Model | None:
    """The finished model without those branches, where that needs no new training. Else None.

    Under `Stacking` each branch learns alone, so only their weights, the likeness and the calibration change.
    """
    trained, frozen = set(model.trained_backbones), set(model.backbones) - set(model.trained_backbones)
    if not isinstance(model.fusion, Stacking) or left_out & trained or model.recipe.late_fusion:
        return None
    # The likeness would have to come from the trained backbones.
    if trained and (left_out >= set(model.fusion.fixed) or (frozen and left_out >= frozen)):
        return None
    variant = deepcopy(model, {id(model.backbones): model.backbones})
    variant.fusion.without = left_out
    training = data.inputs(model, "train")
    fit_fusion(variant, training)
    validation = data.inputs(model, "val") if len(data.items("val")) else None
    fit_after(variant, training, validation, bool(data.options.balance))
    return variant
