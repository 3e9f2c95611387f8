"""Grad-CAM (Selvaraju et al. 2017): where in a picture the backbones found what counted."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from medkin.data.cache.prepare import to_float
from medkin.errors import UserError
from medkin.imaging.resize import resize
from medkin.imaging.views import WHOLE
from medkin.inference.inputs import Inputs
from medkin.model.agreement import spread
from medkin.model.model import Model, float32_inference
from medkin.networks.last_map import Map, watching
from medkin.networks.linearised import Linearised
from medkin.networks.stage_statistics import StageStatistics
from medkin.reports.sheets import as_shown

HEAT, OPACITY = torch.tensor([1.0, 0.35, 0.0]).view(3, 1, 1), 0.6


def require_backbone(model: Model) -> None:
    if not model.backbones:
        raise UserError("Grad-CAM needs a backbone, and this model has none. Leave out --gradcam.")
    if model.recipe.pools or any(model.views[name] != WHOLE for name in model.backbones):
        raise UserError(
            "Grad-CAM follows backbones that see one whole picture, with no view or pooling. Leave out --gradcam."
        )


def own_prediction(model: Model) -> Callable[[Tensor], Tensor]:
    """The network's evidence for what the model predicts."""
    require_backbone(model)
    if not (head := model.head):
        raise UserError("This model has no trained head for Grad-CAM to follow. Use --gradcam with `search`.")

    def evidence(joined: Tensor) -> Tensor:
        predictions = model.predictions(joined.detach())
        assert predictions is not None
        return head.evidence(model.logits(joined), predictions)

    return evidence


def likeness(model: Model, to: Tensor) -> Callable[[Tensor], Tensor]:
    """Each embedding's projection on the direction of its row of `to`."""
    direction = nn.functional.normalize(to).to(model.device)
    if not model.recipe.agreement:
        return lambda joined: (model.embeddings(joined) * direction).sum(1)
    # Sure probabilities and a normalised likeness have next to no gradient, so it follows what they are made from.
    probabilities, visual = spread(direction, model.task.outputs).tensor_split([model.task.outputs], 1)

    def projection(joined: Tensor) -> Tensor:
        if not model.head:
            return (model.fusion.likeness(joined) * visual).sum(1)
        return model.head.evidence(model.logits(joined), probabilities)

    return projection


def heat_maps(model: Model, images: Tensor, fixed: dict[str, Tensor], objective: Callable[[Tensor], Tensor]) -> Tensor:
    """(B, 1, H, W) in [0, 1], summed over the backbones' last spatial maps."""
    # Most of the stage statistics come before the last map, so they are followed only where there is nothing else.
    seen = {name: one for name, one in model.backbones.items() if not isinstance(one, StageStatistics)}
    seen = seen or dict(model.backbones)
    with float32_inference(model), differentiable_rnns(model), torch.enable_grad():
        with ExitStack() as stack, Linearised():
            found = {name: stack.enter_context(watching(backbone)) for name, backbone in seen.items()}
            # Frozen backbones run here too, as their cached outputs carry no gradient.
            deep = model.deep_features(images.detach().requires_grad_(), seen, bool(model.averages_mirror))
        total = objective(model.fusion(model.branches(None, fixed) | deep)).sum()
        heats = [backbone_heat(name, maps, total, len(images)) for name, maps in found.items()]
    heat = torch.stack([resize(one.cpu(), images.shape[-1]) for one in heats]).sum(0).relu()
    return heat / heat.amax((2, 3), keepdim=True).clamp_min(1e-12)


def backbone_heat(name: str, maps: list[Map], total: Tensor, count: int) -> Tensor:
    """(count, 1, h, w), scaled so that a fine grid weighs as much as a coarse one."""
    refusal = UserError(f"Grad-CAM finds no map of the picture in the backbone {name}. Leave out --gradcam.")
    if not maps or not all(one.tensor.requires_grad for one in maps):
        raise refusal
    gradients = torch.autograd.grad(total, [one.tensor for one in maps], retain_graph=True, materialize_grads=True)
    (values, slope), *attended = [
        (arrange(tensor.detach()), arrange(gradient))
        for (tensor, arrange), gradient in zip(maps, gradients, strict=True)
    ]
    if slope.any() or not gradients[0].any():
        heat = (slope.sum((2, 3), keepdim=True) * values).sum(1, keepdim=True)
    elif attended:
        # Only the class token counts. It reads the patches in every block, and each patch with a weight of its own.
        read = [(weight * (x - x.mean((2, 3), keepdim=True))).sum(1, keepdim=True) for x, weight in attended]
        heat = torch.stack(read).sum(0) * slope[0, 0].numel()
    else:
        raise refusal
    # A model that averages over the mirror image runs both views as one batch, and may find its evidence in either.
    return heat if len(heat) == count else heat[:count] + heat[count:].flip(3)


@contextmanager
def differentiable_rnns(model: nn.Module) -> Iterator[None]:
    """cuDNN differentiates an RNN only in training mode, which without dropout computes the same."""
    before = [(rnn, rnn.training, rnn.dropout) for rnn in model.modules() if isinstance(rnn, nn.RNNBase)]
    for rnn, _, _ in before:
        rnn.dropout, rnn.training = 0.0, True
    try:
        yield
    finally:
        for rnn, training, dropout in before:
            rnn.training, rnn.dropout = training, dropout


def overlays(model: Model, inputs: Inputs, rows: np.ndarray, objective: Callable[[Tensor], Tensor]) -> list[Tensor]:
    """Each of those items as (3, H, W), tinted orange where it counted."""
    images = to_float(inputs.pictures.images(rows))
    fixed = {name: values.to(model.device) for name, values in inputs.fixed(rows).items()}
    tints = OPACITY * heat_maps(model, images.to(model.device), fixed, objective)
    return [as_shown(image) * (1 - tint) + HEAT * tint for image, tint in zip(images, tints, strict=True)]
