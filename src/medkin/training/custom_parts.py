"""The optimiser, scheduler, loss or augmentation that a config names by `class_path`: trusting and building it."""

import inspect
import re
from collections.abc import Collection, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from medkin.errors import UserError
from medkin.model.model import Model, is_trainable
from medkin.model.parts import TRAINING_PARTS, Spec, as_dict, import_class, instantiate, refuse_foreign
from medkin.tasks.task import Head

BASES = {"optimizer": Optimizer, "lr_scheduler": LRScheduler, "loss": nn.Module, "augmentation": nn.Module}
# Augmentations that would spoil a run without failing, by their names in Kornia and torchvision.
UNSUITABLE = {
    "Normalize|Denormalize": "would not act in validation, and each backbone normalises its own input",
    "MixUp|CutMix|Mosaic": "mixes images, and medkin would not mix their labels",
}
FAILURES = (AssertionError, AttributeError, IndexError, RuntimeError, TypeError, ValueError)


def specs_in(value: Any) -> list[Spec]:
    """A strength or None names no class."""
    if isinstance(value, list | tuple):
        return list(value)
    return [value] if isinstance(value, str | dict) else []


def require_plain(value: Any, option: str) -> None:
    """A checkpoint keeps a model's arguments, and opens weights-only."""
    if isinstance(value, dict | list | tuple):
        for inner in value.values() if isinstance(value, dict) else value:
            require_plain(inner, option)
    elif type(value) not in (bool, int, float, str, type(None)):
        found = f"the class {value.__name__}" if isinstance(value, type) else f"a {type(value).__name__} object"
        raise UserError(
            f"`{option}` holds {found}, which a checkpoint cannot keep. Give plain numbers, text and lists, and name a "
            "class as {'class_path': 'module.Class', 'init_args': {...}}."
        )


def training_modules(arguments: Mapping[str, Any]) -> list[str]:
    """The modules whose classes a model's arguments name for training."""
    specs = (spec for option in TRAINING_PARTS for spec in specs_in(arguments.get(option)))
    return [as_dict(spec)["class_path"].rpartition(".")[0] for spec in specs]


def refuse_foreign_training_parts(arguments: Mapping[str, Any], plugins: Collection[str], origin: object) -> None:
    """For a model's arguments that come from a checkpoint. It imports nothing."""
    for option, home in TRAINING_PARTS.items():
        named = [as_dict(spec)["class_path"] for spec in specs_in(arguments.get(option))]
        foreign = [path for path in named if not re.fullmatch(rf"{re.escape(home)}(\.(?!__)\w+)+", path)]
        refuse_foreign(foreign, plugins, origin)


def refuse_idle_parts(arguments: Mapping[str, Any], model: Model) -> None:
    named = [option for option in TRAINING_PARTS if specs_in(arguments.get(option))]
    if named and not is_trainable(model):
        raise UserError(f"--model.{named[0]} cannot take effect, as this model has no epochs. Leave it out.")
    if "augmentation" in named and not model.trained_backbones:
        raise UserError("--model.augmentation cannot take effect, as this model trains no backbone. Leave it out.")


def find_part(option: str, spec: Spec) -> type:
    path = as_dict(spec)["class_path"]
    return import_class(path if "." in path else f"{TRAINING_PARTS[option]}.{path}", BASES[option])


def make_part(option: str, spec: Spec, **context: Any) -> Any:
    """The class is given its `init_args`, and whichever of `context` it asks for."""
    found = find_part(option, spec)
    hints = {name: str(parameter.annotation) for name, parameter in inspect.signature(found).parameters.items()}

    def typed(value: Any, hint: str = "") -> Any:
        """YAML has only numbers and lists, where torch and Kornia want tensors and tuples."""
        if option == "loss" and "Tensor" in hint and type(value) in (int, float, list, tuple):
            return torch.tensor(value, dtype=torch.float32)
        return tuple(map(typed, value)) if isinstance(value, list) else value

    try:
        arguments = {name: typed(value, hints.get(name, "")) for name, value in as_dict(spec)["init_args"].items()}
        return instantiate(found, arguments, context)
    except FAILURES as error:
        raise UserError(f"Check --model.{option}. {error}") from error


def make_loss(spec: Spec, head: Head, targets: Tensor) -> nn.Module:
    """The loss, once it has given a gradient on a few of the training targets."""
    criterion = make_part("loss", spec).to(targets.device)
    name = f"--model.loss {type(criterion).__name__}"
    if is_trainable(criterion):
        raise UserError(f"{name} has weights of its own, which medkin would not train. Name another loss.")
    # More rows than outputs, so that shapes which disagree cannot broadcast.
    targets = targets[torch.linspace(0, len(targets) - 1, head.out_features + 7).long()]
    logits = torch.linspace(-1, 1, len(targets) * head.out_features, device=targets.device).view(len(targets), -1)
    try:
        with torch.enable_grad():
            (gradient,) = torch.autograd.grad(head.loss(logits.requires_grad_(), targets, criterion), logits)
    except FAILURES as error:
        raise UserError(
            f"{name} cannot make one number from logits {tuple(logits.shape)} and {targets.dtype} targets "
            f"{tuple(targets.shape)}: {error}. Name a loss for this task, and check its arguments."
        ) from error
    if not gradient.any():
        raise UserError(f"{name} has no gradient on this task, so nothing would be learned. Name another loss.")
    return criterion


class Augmentations(nn.ModuleList):
    """(B, C, H, W) → (B, C, H', W'), through each module in turn."""

    def __init__(self, specs: list[Spec]) -> None:
        super().__init__(make_part("augmentation", spec) for spec in specs)
        for name in (type(module).__name__ for module in self):
            for pattern, reason in UNSUITABLE.items():
                if re.search(pattern, name):
                    raise UserError(f"--model.augmentation {name} {reason}. Leave it out.")

    def forward(self, images: Tensor) -> Tensor:
        for module in self:
            # torchvision draws once for all that it is given, where Kornia draws for each image.
            one_by_one = type(module).__module__.startswith("torchvision.")
            try:
                with torch.autocast(images.device.type, enabled=False):
                    images = torch.stack([module(image) for image in images]) if one_by_one else module(images)
            except Exception as error:  # Kornia's checks raise their own classes.
                raise UserError(
                    f"--model.augmentation {type(module).__name__} fails on images of shape {tuple(images.shape)}: "
                    f"{error}. Check its arguments, or leave it out."
                ) from error
        return images
