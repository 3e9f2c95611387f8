"""The first and last steps of a run: fitting the parts before the network, and those after it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import to_float
from medkin.data.options import DataOptions
from medkin.evaluation.scores import LOGGED_MEASURES, Scores, evaluate, rankings_beside, selection_score
from medkin.inference.inputs import Inputs, answer, float32_inference, over_batches
from medkin.inference.outputs import Outputs, codes, embedded
from medkin.model.model import Model
from medkin.model.vote import NeighbourVote
from medkin.networks.fusion import Features
from medkin.retrieval import fit_blocks

# Palettes, scalers and the vote settle before these many items, and their cost then stops growing.
PICTURES_TO_FIT, ITEMS_TO_FIT = 256, 20_000


def sample(count: int, most: int) -> np.ndarray:
    return np.sort(np.random.default_rng(0).permutation(count)[:most])


def targets(model: Model, items: pd.DataFrame) -> Tensor:
    """(N,): each item's number in a regression, else its class's place, or -1."""
    if model.recipe.regression:
        return torch.tensor(items["value"].to_numpy(np.float32))
    return codes(items["label"], model.recipe.classes)


def fit_before(model: Model, items: pd.DataFrame, options: DataOptions) -> None:
    """Fit the descriptors, then the fusion, on the training items."""
    wanted = targets(model, items).to(model.device)
    if model.recipe.regression:
        model.target.fit(wanted[:, None])
    for part in model.descriptors.parts:
        if hasattr(part, "fit"):
            rows = sample(len(items), PICTURES_TO_FIT)
            images = to_float(Pictures(items, options.size, model.recipe.channels).images(rows).to(model.device))
            planes = model.descriptors.planes(images)
            part.fit(planes, wanted[rows].repeat_interleave(len(planes) // len(images)))
    if hasattr(model.fusion, "fit"):
        rows = sample(len(items), ITEMS_TO_FIT)
        fixed = {name: values.to(model.device) for name, values in Inputs(model, items, options).fixed(rows).items()}
        model.fusion.fit(model.branches(None, fixed), wanted[rows])


def score(model: Model, outputs: Outputs, thorough: bool = True, gallery: Outputs | None = None) -> Scores:
    """The scores of the model's final head and ranking. `thorough` adds the other measures, mAP and intervals."""
    if model.recipe.per_case:
        outputs, gallery = outputs.by_case(), gallery and gallery.by_case()
    rankings = rankings_beside(model.ranking, LOGGED_MEASURES if thorough else ())
    return evaluate(outputs, model.recipe.classes, rankings, thorough, gallery, model.device)


def fit_heads(model: Model, items: pd.DataFrame, embeddings: Tensor) -> None:
    recipe, wanted = model.recipe, targets(model, items).to(model.device)
    if recipe.late_fusion:
        outputs = Outputs(items, embeddings)
        training = embedded(outputs, outputs)[0]
        blocks = fit_blocks(training if recipe.classes else training._replace(labels=None), list(model.widths.values()))
        model.recipe = replace(recipe, ranking=replace(model.ranking, blocks=blocks).to_dict())
    if isinstance(model.classifier, NeighbourVote):
        rows = sample(len(items), ITEMS_TO_FIT)
        embeddings, wanted = embeddings[rows], wanted[rows]
        wanted = wanted[:, None] if recipe.regression else torch.nn.functional.one_hot(wanted, recipe.outputs)
    if model.classifier:
        model.classifier.fit(embeddings.to(model.device), wanted)


def fit_after(model: Model, training: Inputs, validation: Inputs | None) -> dict[str, float]:
    """Fit the final head and ranking, and choose the fusion's setting. Returns each setting's validation score."""
    model.finished.fill_(True)
    fits = model.classifier or model.recipe.late_fusion
    choices = model.fusion.choices() if model.recipe.outputs else {}
    if not choices or validation is None:
        if fits:
            embeddings = over_batches(model, training, lambda *batch: {"all": model(*batch).float()}, "Embedding")
            fit_heads(model, training.items, embeddings["all"])
        return {}

    # The branches run once; only the fusion and the heads run again for each setting.
    held_out = over_batches(model, validation, model.branches, "Embedding")
    learned = over_batches(model, training, model.branches, "Embedding") if fits else None

    def fuse(features: Features) -> Tensor:
        with float32_inference(model):
            return model.fusion({name: values.to(model.device) for name, values in features.items()}).cpu()

    def adopt(name: str) -> float:
        model.fusion.choice.copy_(choices[name])
        if learned:
            fit_heads(model, training.items, fuse(learned))
        return selection_score(score(model, answer(model, validation.items, fuse(held_out)), thorough=False))

    tried = {name: adopt(name) for name in choices}
    adopt(max(tried, key=lambda name: tried[name]))
    return tried
