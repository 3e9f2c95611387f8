"""The optimiser, scheduler, loss and augmentation: medkin's own, or those that a config names by `class_path`."""

import inspect
from collections.abc import Collection
from typing import Any

import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, LRScheduler, OneCycleLR

from medkin.errors import UserError
from medkin.model.parts import TRAINING_PARTS, Spec, as_dict, import_class, instantiate, refuse_foreign

WEIGHT_DECAY = 0.05
BASES = {"optimizer": Optimizer, "lr_scheduler": LRScheduler, "loss": nn.Module, "augmentation": nn.Module}


def specs_in(value: Any) -> list[Spec]:
    return list(value) if isinstance(value, list | tuple) else [value] if isinstance(value, str | dict) else []


def training_modules(arguments: dict[str, Any]) -> list[str]:
    """The modules whose classes a model's arguments name for training."""
    specs = (spec for option in TRAINING_PARTS for spec in specs_in(arguments.get(option)))
    return [as_dict(spec)["class_path"].rpartition(".")[0] for spec in specs]


def refuse_foreign_training_parts(arguments: dict[str, Any], plugins: Collection[str], origin: object) -> None:
    """For a model's arguments that come from a checkpoint."""
    for option, home in TRAINING_PARTS.items():
        named = [as_dict(spec)["class_path"] for spec in specs_in(arguments.get(option))]
        refuse_foreign(named, [home, *plugins], origin)


def make(option: str, spec: Spec, **context: Any) -> Any:
    spec = as_dict(spec)
    path = spec["class_path"]
    found = import_class(path if "." in path else f"{TRAINING_PARTS[option]}.{path}", BASES[option])
    parameters = inspect.signature(found).parameters

    def typed(name: str, value: Any) -> Any:
        """YAML has only lists, where torch and Kornia want tensors and tuples."""
        if not isinstance(value, list):
            return value
        hint = str(parameters[name].annotation) if name in parameters else ""
        return torch.tensor(value, dtype=torch.float32) if option == "loss" and "Tensor" in hint else tuple(value)

    made = instantiate(found, {name: typed(name, value) for name, value in spec["init_args"].items()}, context)
    if option == "loss" and any(parameter.requires_grad for parameter in made.parameters()):
        raise UserError(
            f"The loss {path} has weights of its own, which medkin would not train. Name one that has none."
        )
    return made


def make_optimizer(
    spec: Spec | None, model: nn.Module, lr: float, weight_decay: float | None, fused: bool
) -> Optimizer:
    """Its groups tell the backbones from the rest, and the weights that decay from biases and norms."""
    groups: dict[tuple[bool, bool], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            groups.setdefault((name.startswith("backbones."), parameter.ndim > 1), []).append(parameter)
    params = [{"params": group, "backbone": deep, "decays": decays} for (deep, decays), group in groups.items()]
    if spec is None:
        return torch.optim.AdamW(
            params, lr, weight_decay=WEIGHT_DECAY if weight_decay is None else weight_decay, fused=fused
        )
    spec = as_dict(spec)
    decay = {} if weight_decay is None else {"weight_decay": weight_decay}
    return make("optimizer", spec | {"init_args": decay | spec["init_args"]}, params=params, lr=lr)


def set_rates(optimizer: Optimizer, scale: float, backbone_scale: float) -> None:
    """From the optimiser's own arguments, and not its state, so that new options hold on resuming."""
    for group in optimizer.param_groups:
        group["lr"] = optimizer.defaults["lr"] * scale * (backbone_scale if group["backbone"] else 1)
        group["weight_decay"] = optimizer.defaults.get("weight_decay", 0) * group["decays"]


def make_scheduler(spec: Spec, optimizer: Optimizer, trainer: Trainer) -> Any:
    """As `configure_optimizers` returns it. Whatever follows from the run need not be given."""
    length = {"T_max": trainer.max_epochs, "total_steps": trainer.estimated_stepping_batches}
    peaks = [group["lr"] for group in optimizer.param_groups]
    watching = {"mode": "max"} if "Plateau" in as_dict(spec)["class_path"] else {}
    scheduler = make("lr_scheduler", spec, optimizer=optimizer, max_lr=peaks, **length, **watching)
    interval = "step" if isinstance(scheduler, OneCycleLR | CyclicLR) else "epoch"
    return {"scheduler": scheduler, "interval": interval, "monitor": "val/selection", "strict": False}
