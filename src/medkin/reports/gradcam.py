"""Grad-CAM (Selvaraju et al. 2017): where in a picture the backbones found what counted."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from medkin.data.prepare import to_float
from medkin.errors import UserError
from medkin.imaging.resize import resize
from medkin.model.inference import Inputs, exactly
from medkin.model.model import Model
from medkin.reports.sheets import as_shown

HEAT, OPACITY = torch.tensor([1.0, 0.35, 0.0]).view(3, 1, 1), 0.6


def require_backbone(model: Model) -> None:
    if not model.backbones:
        raise UserError("Grad-CAM needs a convolutional backbone, and this model has none. Leave out --gradcam.")


def own_answer(model: Model) -> Callable[[Tensor], Tensor]:
    """The network's evidence for the class that the model predicts, over the rest, or its number."""
    require_backbone(model)
    if not model.head:
        raise UserError("This model answers by a vote, which has no gradient. Use --gradcam with `search`.")

    def evidence(embeddings: Tensor) -> Tensor:
        logits, answers = model.logits(embeddings), model.answers(embeddings.detach())
        assert answers is not None
        if model.recipe.regression:
            return logits[:, 0]
        return logits.gather(1, answers.argmax(1, keepdim=True))[:, 0] - logits.mean(1)

    return evidence


def likeness(to: Tensor) -> Callable[[Tensor], Tensor]:
    """Each embedding's projection on the direction of its row of `to`."""
    return lambda embeddings: (embeddings * nn.functional.normalize(to).to(embeddings.device)).sum(1)


def heat_maps(model: Model, images: Tensor, fixed: dict[str, Tensor], objective: Callable[[Tensor], Tensor]) -> Tensor:
    """(B, 1, H, W) in [0, 1], summed over the backbones' last spatial maps."""
    last: dict[str, Tensor] = {}

    def remember(name: str) -> Callable[..., None]:
        def hook(module: nn.Module, arguments: object, output: object) -> None:
            if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2] == output.shape[3] > 1:
                last[name] = output

        return hook

    hooks = [
        part.register_forward_hook(remember(name)) for name, net in model.backbones.items() for part in net.modules()
    ]
    try:
        with exactly(model), torch.enable_grad():
            # Frozen backbones run here too, as their cached outputs carry no gradient.
            features = model.branches(None, fixed) | model.deep_features(images.requires_grad_(), model.backbones)
            total = objective(model.fusion(features)).sum()
    finally:
        for hook in hooks:
            hook.remove()
    if not last:
        raise UserError("This model's backbones make no spatial map for Grad-CAM. Leave out --gradcam.")
    maps = list(last.values())
    pairs = zip(maps, torch.autograd.grad(total, maps), strict=True)
    heats = [(slope.mean((2, 3), keepdim=True) * values.detach()).sum(1, keepdim=True) for values, slope in pairs]
    heat = torch.stack([resize(one[: len(images)].cpu(), images.shape[-1]) for one in heats]).sum(0).relu()
    return heat / heat.amax((2, 3), keepdim=True).clamp_min(1e-12)


def overlays(model: Model, inputs: Inputs, rows: np.ndarray, objective: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Each of those items as (3, H, W), tinted orange where it counted."""
    images = to_float(inputs.pictures.images(rows))
    fixed = {name: values.to(model.device) for name, values in inputs.fixed(rows).items()}
    tints = OPACITY * heat_maps(model, images.to(model.device).clone(), fixed, objective)
    return [as_shown(image) * (1 - tint) + HEAT * tint for image, tint in zip(images, tints, strict=True)]
