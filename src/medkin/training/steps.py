"""The first and last steps of a run: fitting the parts before the network, and those after it."""

from functools import partial

import pandas as pd
import torch
from torch import Tensor

from medkin.console import say
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import to_float
from medkin.data.options import DataOptions
from medkin.evaluation.queries import sample_rows
from medkin.evaluation.scores import score_model
from medkin.evaluation.sides import embedded, patient_codes
from medkin.inference.infer import fuse, in_chunks, join_items, outputs_of, over_batches
from medkin.inference.inputs import Inputs
from medkin.inference.outputs import Outputs
from medkin.model.model import Model
from medkin.model.parts import asked_by
from medkin.model.vote import NeighbourVote
from medkin.networks.calibration import Prior
from medkin.retrieval import fit_blocks

# Palettes, scalers and the vote settle before these many items, and their cost then stops growing.
PICTURES_TO_FIT, ITEMS_TO_FIT = 256, 20_000


def fit_before(model: Model, items: pd.DataFrame, options: DataOptions) -> None:
    """Fit the descriptors, then the fusion, on the training items."""
    targets = model.task.encode(items).to(model.device)
    if model.head:
        model.head.fit(targets)
    for part in model.descriptors.parts:
        if hasattr(part, "fit"):
            rows = sample_rows(len(items), PICTURES_TO_FIT)
            images = to_float(Pictures(items, options.side, model.recipe.channels).images(rows).to(model.device))
            planes = model.descriptors.planes(images)
            part.fit(planes, targets[rows].repeat_interleave(len(planes) // len(images), 0))
    if hasattr(model.fusion, "fit"):
        rows = sample_rows(len(items), ITEMS_TO_FIT)
        fixed = {name: values.to(model.device) for name, values in Inputs(model, items, options).fixed(rows).items()}
        patients = patient_codes(items.iloc[rows]).to(model.device)
        offered = {"wanted": model.task.perfect_predictions(targets[rows]), "patients": patients}
        model.fusion.fit(model.branches(None, fixed), targets[rows], **asked_by(model.fusion.fit, offered))
        if model.fusion.predicts and len(rows) < len(items):
            say(f"The linear heads learn from a sample of {len(rows):,} of the {len(items):,} training items.")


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
    calibrate(model, training.items, validation, equal_classes)
    return tried


def calibrate(model: Model, training: pd.DataFrame, validation: Inputs | None, equal_classes: bool) -> None:
    """For the classes' true prevalence or, with `equal_classes`, as if each were as common as the others."""
    task, heads, calibration = model.task, model.final_heads(), model.calibration
    if len(heads) < (1 if task.link.probabilities else 2):
        return
    usual = task.link.logits(task.perfect_predictions(task.encode(training)).nanmean(0).nan_to_num())
    # A linear head is calibrated already, on more items than validation has.
    if validation is not None and heads != ["linear"]:
        logits = in_chunks(model, partial(model.final_logits, heads=heads), join_items(model, validation))
        wanted = task.perfect_predictions(task.encode(validation.items))
        # Forests, SVMs and a network on uneven classes learn from them equally. Other heads know the prevalence.
        balanced = task.link.probabilities and (task.link.joint or equal_classes or heads == ["classifier"])
        calibration.fit(logits, wanted, usual, patient_codes(validation.items), Prior(prevalence=float(balanced)))
    if equal_classes and task.link.probabilities and (calibration.is_fitted or heads == ["linear"]):
        calibration.shift(-usual.to(model.device))


def choose_setting(model: Model, training: Inputs, validation: Inputs | None) -> dict[str, float]:
    """Leaves the fusion at its best setting, with the heads fitted to that."""
    has_heads = model.classifier or model.recipe.late_fusion
    choices = model.fusion.choices() if model.task.outputs else {}
    if not choices or validation is None:
        if has_heads:
            fit_heads(model, training.items, join_items(model, training))
        return {}

    # The branches run once; only the fusion and the heads run again for each setting.
    held_out = over_batches(model, validation, model.branches)
    learned = over_batches(model, training, model.branches) if has_heads else None

    def adopt(name: str) -> float:
        model.fusion.choice.copy_(choices[name])
        if learned:
            fit_heads(model, training.items, fuse(model, learned))
        outputs = outputs_of(model, validation.items, fuse(model, held_out))
        return model.task.selection_score(score_model(model, outputs, final=False))

    tried = {name: adopt(name) for name in choices}
    adopt(max(tried, key=lambda name: tried[name]))
    return tried
