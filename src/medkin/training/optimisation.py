"""The optimiser and its learning rates: AdamW over one cycle, or the classes that a config names."""

import inspect
import math
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from lightning import Trainer
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.optim.lr_scheduler import CyclicLR, OneCycleLR, ReduceLROnPlateau

from medkin.errors import UserError
from medkin.model.parts import Spec, as_dict
from medkin.training.custom_parts import find_part, make_part
from medkin.training.schedule import one_cycle

WEIGHT_DECAY = 0.05
SELECTION = "val/selection"
# Schedulers' arguments: those for the length of the run, and those that are learning rates themselves.
LENGTHS, RATES = ("T_max", "total_steps"), ("max_lr", "base_lr")
# An argument of the model, and the part and the argument that take its place.
OVERRULED = (("lr", "optimizer", "lr"), ("lr", "lr_scheduler", "max_lr"), ("weight_decay", "optimizer", "weight_decay"))


@dataclass
class Optimisation:
    """The arguments of `Classifier` that say how the weights move. `scale` grows the rates with the batch."""

    optimizer: Spec | None
    lr_scheduler: Spec | None
    lr: float
    backbone_lr_scale: float
    weight_decay: float | None
    scale: float = 1.0

    def configure(self, model: nn.Module, trainer: Trainer) -> dict[str, Any]:
        """As `configure_optimizers` returns it."""
        # Lightning refuses to clip the gradients of a fused optimiser.
        optimizer = self.make_optimizer(model, fused=not trainer.gradient_clip_val)
        self.set_rates(optimizer)
        if not self.lr_scheduler:
            return {"optimizer": optimizer}
        scheduler = self.make_scheduler(optimizer, trainer.estimated_stepping_batches)
        if "monitor" in scheduler:
            scheduler["frequency"] = trainer.check_val_every_n_epoch or 1
        return {"optimizer": optimizer, "lr_scheduler": scheduler}

    def try_out(self, model: nn.Module) -> None:
        """Refuse a wrong class or argument before the run has a folder."""
        optimizer = self.make_optimizer(model)
        if self.lr_scheduler:
            self.make_scheduler(optimizer, steps=1)

    def make_optimizer(self, model: nn.Module, fused: bool = False) -> Optimizer:
        """Its groups tell the backbones from the rest, and the weights that decay from biases and norms."""
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, parameter in model.named_parameters():
            if parameter.requires_grad:
                groups.setdefault((name.startswith("backbones."), parameter.ndim > 1), []).append(parameter)
        params = [{"params": group, "backbone": deep, "decays": decays} for (deep, decays), group in groups.items()]
        decay = {} if self.weight_decay is None else {"weight_decay": self.weight_decay}
        if not self.optimizer:
            return torch.optim.AdamW(params, self.lr, weight_decay=decay.get("weight_decay", WEIGHT_DECAY), fused=fused)
        spec = as_dict(self.optimizer)
        return make_part("optimizer", spec | {"init_args": decay | spec["init_args"]}, params=params, lr=self.lr)

    def rates(self, optimizer: Optimizer, lr: float) -> list[float]:
        """What `lr` comes to in each group."""
        return [lr * self.scale * (self.backbone_lr_scale if g["backbone"] else 1) for g in optimizer.param_groups]

    def set_rates(self, optimizer: Optimizer, fraction: float = 1.0) -> None:
        """From the optimiser's own arguments, and not its state, so that new options hold on resuming."""
        rates = self.rates(optimizer, fraction * optimizer.defaults["lr"])
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate
            group["weight_decay"] = optimizer.defaults.get("weight_decay", 0) if group["decays"] else 0.0

    def follow_cycle(self, optimizer: Optimizer, done: float) -> None:
        if not self.lr_scheduler:
            self.set_rates(optimizer, one_cycle(done))

    def make_scheduler(self, optimizer: Optimizer, steps: float) -> dict[str, Any]:
        """Lightning's config for it, in a run of that many steps. Its length and peak rates need not be given."""
        assert self.lr_scheduler
        spec, found = as_dict(self.lr_scheduler), find_part("lr_scheduler", self.lr_scheduler)
        given, asked = dict(spec["init_args"]), inspect.signature(found).parameters
        context: dict[str, Any] = {"optimizer": optimizer, "max_lr": self.rates(optimizer, optimizer.defaults["lr"])}
        given |= {name: self.rates(optimizer, given[name]) for name in RATES if type(given.get(name)) in (int, float)}
        config: dict[str, Any] = {"interval": "step" if issubclass(found, OneCycleLR | CyclicLR) else "epoch"}

        if lengths := [name for name in LENGTHS if name in asked and not {name, "steps_per_epoch"} & set(given)]:
            if not math.isfinite(steps):
                raise UserError(f"{found.__name__} needs a run with an end. Give --trainer.max_epochs or max_steps.")
            context |= dict.fromkeys(lengths, steps)
            config["interval"] = "step"
        if issubclass(found, ReduceLROnPlateau):
            config["monitor"] = context["monitor"] = given.pop("monitor", SELECTION)
            if config["monitor"] == SELECTION and given.setdefault("mode", "max") != "max":
                raise UserError(
                    f"{found.__name__} watches {SELECTION}, which rises as the model improves. Leave out its `mode`, "
                    "or give it a `monitor`, such as train/loss."
                )

        scheduler = make_part("lr_scheduler", spec | {"init_args": given}, **context)
        if isinstance(scheduler, OneCycleLR) and scheduler.total_steps < steps:
            raise UserError(
                f"{found.__name__} is given {scheduler.total_steps} steps, and the run has {steps}. "
                "Leave out its length, which medkin fills in."
            )
        return config | {"scheduler": scheduler}

    def catch_up(self, trainer: Trainer) -> None:
        """Lay a resumed run's schedule out afresh and step it to where the run is, so that a new length or rate holds.

        A plateau's schedule depends on past scores, so it goes on from its stored state.
        """
        for config in trainer.lr_scheduler_configs:
            if config.reduce_on_plateau or not (steps := config.scheduler.last_epoch):
                continue
            optimizer = trainer.optimizers[0]
            self.set_rates(optimizer)
            for group in optimizer.param_groups:
                group.pop("initial_lr", None)
            config.scheduler = self.make_scheduler(optimizer, trainer.estimated_stepping_batches)["scheduler"]
            with warnings.catch_warnings(action="ignore"):  # torch expects the optimiser to step in between.
                for _ in range(steps):
                    config.scheduler.step()


def without_numpy(state: Any) -> Any:
    """A scheduler that computes with NumPy leaves its scalars in the state, which would then not open weights-only."""
    if type(state) is dict:
        return {key: without_numpy(value) for key, value in state.items()}
    if type(state) in (list, tuple):
        return type(state)(map(without_numpy, state))
    return state.tolist() if isinstance(state, np.generic | np.ndarray) else state


def refuse_overruled(arguments: Mapping[str, Any], explicit: Collection[str]) -> None:
    """A named class's own rate or decay wins over the model's. That may be a config's, but not an `explicit` option."""
    for option, part, name in OVERRULED:
        if f"model.{option}" in explicit and arguments.get(part) and name in as_dict(arguments[part])["init_args"]:
            raise UserError(f"--model.{option} cannot take effect beside --model.{part}.{name}. Give only the second.")


def refuse_new_rates(stored: Mapping[str, Any], arguments: Mapping[str, Any], origin: object) -> None:
    """For a run that is resumed."""
    if stored.get("lr_scheduler") and issubclass(find_part("lr_scheduler", stored["lr_scheduler"]), ReduceLROnPlateau):
        for option in ("lr", "backbone_lr_scale", "weight_decay"):
            if stored.get(option) != arguments.get(option):
                raise UserError(
                    f"--model.{option} cannot take effect, as {origin} goes on from its scheduler's own rates. "
                    "Leave it out, or start a new run with that checkpoint as --model.weights."
                )
