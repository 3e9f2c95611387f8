"""The first and last steps of a run: fitting the parts before the network, and those after it."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import say
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import to_float
from medkin.data.originals import view_of
from medkin.evaluation.queries import sample_rows
from medkin.evaluation.scores import score_model
from medkin.evaluation.sides import embedded, patient_codes
from medkin.imaging.views import WHOLE
from medkin.inference.infer import fuse, in_chunks, join_items, outputs_of, over_batches
from medkin.inference.inputs import Inputs
from medkin.inference.outputs import Outputs
from medkin.model.branches import Descriptors
from medkin.model.model import Model
from medkin.model.parts import asked_by
from medkin.model.vote import NeighbourVote
from medkin.networks.calibration import Prior
from medkin.retrieval import fit_blocks
from medkin.training.datamodule import DataModule

# Palettes, scalers and the vote settle before these many items, and their cost then stops growing.
PICTURES_TO_FIT, ITEMS_TO_FIT = 256, 20_000
# Pooling gives a unit three values for each of an item's.
UNITS_TO_FIT = 8_000
UNITS_FOR_NOVELTY = 1024


def fit_before(model: Model, data: DataModule) -> None:
    """Fit the descriptors, then the fusion, on the training split."""
    if model.head:
        model.head.fit(model.task.encode(data.units("train")).to(model.device))
    for name, extractor in model.extractors().items():
        if isinstance(extractor, Descriptors) and (parts := [one for one in extractor.parts if hasattr(one, "fit")]):
            items, options, view = data.items("train"), data.options, model.views.get(name, WHOLE)
            items = items.iloc[sample_rows(len(items), PICTURES_TO_FIT)]
            items = items if view == WHOLE else view_of(items, view, options, model.device)
            images = Pictures(items, options.side, model.recipe.channels).images(np.arange(len(items)))
            planes = extractor.planes(to_float(images.to(model.device)))
            for part in parts:
                part.fit(
                    planes, model.task.encode(items).to(model.device).repeat_interleave(len(planes) // len(items), 0)
                )
    if hasattr(model.fusion, "fit"):
        fit_fusion(model, data.inputs(model, "train"))


def fit_fusion(model: Model, training: Inputs) -> None:
    rows = sample_rows(len(training), UNITS_TO_FIT if training.has_statistics else ITEMS_TO_FIT)
    targets, patients = (
        model.task.encode(training.units)[rows].to(model.device),
        patient_codes(training.units.iloc[rows]),
    )
    fixed = {name: values.to(model.device) for name, values in training.fixed(rows).items()}
    offered = {"wanted": model.task.perfect_predictions(targets), "patients": patients.to(model.device)}
    model.fusion.fit(model.branches(None, fixed), targets, **asked_by(model.fusion.fit, offered))
    if model.fusion.predicts and len(rows) < len(training):
        unit = model.recipe.unit
        say(f"The linear heads learn from a sample of {len(rows):,} of the {len(training):,} training {unit}s.")


def fit_heads(model: Model, items: pd.DataFrame, embeddings: Tensor) -> None:
    task, targets = model.task, model.task.encode(items)
    if model.recipe.late_fusion:
        outputs = Outputs(items, embeddings)
        training = embedded(outputs, outputs, task if task.outputs else None)[0]
        blocks = fit_blocks(training, list(model.widths.values()))
        model.blocks = torch.tensor(blocks, dtype=torch.float64, device=model.device)
    if isinstance(model.classifier, NeighbourVote):
        rows = sample_rows(len(items), ITEMS_TO_FIT)
        embeddings, targets = embeddings[rows], task.perfect_predictions(targets[rows])
    if model.classifier:
        model.classifier.fit(embeddings.to(model.device), targets.to(model.device))


def fit_after(model: Model, training: Inputs, validation: Inputs | None, equal_classes: bool) -> dict[str, float]:
    """Fit the final head and ranking, and calibrate. Returns the validation score of each of the fusion's settings."""
    model.finished.fill_(True)
    model.calibration.forget()
    tried = choose_setting(model, training, validation)
    calibrate(model, training.units, validation, equal_classes)
    return tried


def fit_novelty(model: Model, training: Inputs) -> None:
    """From features that are in the cache already, so that no network runs."""
    rows = sample_rows(len(training), UNITS_FOR_NOVELTY)
    model.novelty.fit(model.appearance(training.fixed(rows)), patient_codes(training.units.iloc[rows]))


def calibrate(model: Model, training: pd.DataFrame, validation: Inputs | None, equal_classes: bool) -> None:
    """For the classes' true prevalence or, with `equal_classes`, as if each were as common as the others."""
    task, heads, calibration = model.task, model.final_heads(), model.calibration
    if len(heads) < (1 if task.link.probabilities else 2):
        return
    usual = task.link.logits(task.perfect_predictions(task.encode(training)).nanmean(0).nan_to_num())
    # A linear head is calibrated already, on more items than validation has.
    if validation is not None and heads != ["linear"]:
        logits = in_chunks(model, partial(model.final_logits, heads=heads), join_items(model, validation))
        wanted = task.perfect_predictions(task.encode(validation.units))
        # Forests, SVMs and a network on uneven classes learn from them equally. Other heads know the prevalence.
        balanced = task.link.probabilities and (task.link.joint or equal_classes or heads == ["classifier"])
        calibration.fit(logits, wanted, usual, patient_codes(validation.units), Prior(prevalence=float(balanced)))
    if equal_classes and task.link.probabilities and (calibration.is_fitted or heads == ["linear"]):
        calibration.shift(-usual.to(model.device))


def choose_setting(model: Model, training: Inputs, validation: Inputs | None) -> dict[str, float]:
    """Leaves the fusion at its best setting, with the heads fitted to that."""
    has_heads = model.classifier or model.recipe.late_fusion
    choices = model.fusion.choices() if model.task.outputs else {}
    if not choices or validation is None:
        if has_heads:
            fit_heads(model, training.units, join_items(model, training))
        return {}

    # The branches run once; only the fusion and the heads run again for each setting.
    held_out = over_batches(model, validation, model.branches)
    learned = over_batches(model, training, model.branches) if has_heads else None

    def adopt(name: str) -> float:
        model.fusion.choice.copy_(choices[name])
        if learned:
            fit_heads(model, training.units, fuse(model, learned))
        outputs = outputs_of(model, validation.units, fuse(model, held_out))
        return model.task.selection_score(score_model(model, outputs, final=False))

    tried = {name: adopt(name) for name in choices}
    adopt(max(tried, key=lambda name: tried[name]))
    return tried
