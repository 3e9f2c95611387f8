"""From a config's parts and a training split to a model."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn

from medkin.console import say
from medkin.data.columns import fit_columns
from medkin.data.items import shared_channels
from medkin.data.record import shareable
from medkin.data.run_items import digest_of_split
from medkin.errors import UserError
from medkin.inference.predictor import Predictor
from medkin.io.channels import RGB, Channels
from medkin.model.branches import branch_names
from medkin.model.checkpoint import KEY, Checkpoint
from medkin.model.model import COLUMNS, is_trainable
from medkin.model.parts import Spec, complete, modules_named
from medkin.model.recipe import Recipe
from medkin.retrieval import Ranking
from medkin.tasks import Task
from medkin.training.datamodule import DataModule
from medkin.training.regions import label_maps, reads_regions, region_notes
from medkin.training.warm_start import EarlierRun


@dataclass(frozen=True)
class Design:
    """The arguments of `Classifier` that say what the model is made of, and any branches to leave out."""

    backbones: Sequence[Spec]
    descriptors: Sequence[Spec]
    colour_descriptors: Sequence[Spec]
    region: Spec | None
    fusion: Spec
    classifier: Spec | None
    measure: str
    group_first: bool
    late_fusion: bool
    weights: str | None
    agreement: float
    colour_backbones: Sequence[Spec] = ()
    without: Collection[str] = ()

    def __post_init__(self) -> None:
        if not 0 <= self.agreement < 1 or (self.agreement and self.late_fusion):
            raise UserError(
                f"--model.agreement cannot be {self.agreement}. Give a share from 0 to under 1, and 0 in a late fusion."
            )
        if self.late_fusion and self.measure != "euclidean":
            raise UserError(
                f"A late fusion ranks by Euclidean distances, not by {self.measure}. Leave out --model.measure, or "
                "pass --model.late_fusion false."
            )

    def parts(self, channels: Channels) -> dict[str, Any]:
        colour = channels == RGB
        descriptors = [complete(spec) for spec in (*self.descriptors, *(self.colour_descriptors if colour else ()))]
        backbones = [complete(spec) for spec in (*self.backbones, *(self.colour_backbones if colour else ()))]
        groups = branch_names(descriptors, grouped=True)
        named = {
            "backbones": zip(branch_names(backbones, [*groups, COLUMNS]), sharing_weights(backbones), strict=True),
            "descriptors": zip(groups, descriptors, strict=True),
        }
        single = {"region": self.region, "fusion": self.fusion, "classifier": self.classifier}
        return {
            **{kind: [spec for name, spec in specs if name not in self.without] for kind, specs in named.items()},
            **{name: complete(spec) if spec else spec for name, spec in single.items()},
        }

    def agreement_for(self, task: Task) -> float:
        """A number, or no label at all, leaves only the likeness to rank by."""
        return float(self.agreement) if task.classes else 0.0

    def earlier_run(self, plugins: Collection[str] = ()) -> EarlierRun | None:
        return EarlierRun.read(self.weights, [*plugins, *modules_named(asdict(self))]) if self.weights else None

    def recipe(self, data: DataModule) -> Recipe:
        catalogue, items, task = data.catalogue, data.items("train"), data.task
        if items.empty:
            raise UserError(
                "No item is left for training. Mark some as train, or name no splits and let medkin make them."
            )
        if (one_sided := task.without_negatives(items)) and len(one_sided) == task.outputs:
            raise UserError(
                "No training item is known to lack any label, so there is nothing to learn. If a blank cell means no, "
                """pass --data.label_map '{"": 0}'."""
            )
        items, channels = items.assign(label=task.strata(items)), shared_channels(items)
        parts = self.parts(channels)
        return Recipe(
            parts=parts,
            ranking=Ranking(self.measure, group_first=self.group_first and bool(task.classes)),
            late_fusion=self.late_fusion,
            agreement=self.agreement_for(task),
            data=shareable(asdict(catalogue.options)),
            channels=channels,
            task=task,
            per_case=catalogue.per_case,
            masked=reads_regions(parts, items, data.options, strict=not self.without),
            label_maps=label_maps(parts, catalogue.items[catalogue.items["split"].notna()], catalogue.options),
            columns={} if COLUMNS in self.without else fit_columns(items),
        )

    def build(self, data: DataModule, plugins: Collection[str] = (), strict: bool = True) -> Checkpoint:
        """The model for this data, with its pretrained weights or an earlier run's. If `strict`, some must fit."""
        if earlier := self.earlier_run(plugins):
            earlier.pass_on(data)
        model = Predictor(self.recipe(data))
        if (is_trainable(model) or self.classifier or model.fusion.predicts) and not model.task.can_be_learned():
            found = f"only the class {model.classes[0]}" if model.classes else "no labels"
            raise UserError(
                f"The training items have {found}, and this model learns from two or more classes. Give labels by "
                "class folders or --data.table, or use denception_descriptors.yaml, which needs none."
                f"{data.catalogue.noted()}"
            )
        say(*region_notes(model.recipe, data.catalogue.items))
        copied = earlier.copy_weights(model) if earlier else {}
        if earlier and strict and not copied:
            raise UserError(
                f"No trained part of {earlier.path} fits this model. Use the config that made it, on images of the "
                "same channels."
            )
        for name, backbone in model.backbones.items():
            if name not in copied:
                load_own_weights(backbone)
            elif callable(check := getattr(backbone, "check_options", None)):
                check()
        if earlier:
            return earlier.successor(model, data)
        return Checkpoint(model, {}, data.catalogue.synthetic, digest_of_split(data.catalogue.items))


def sharing_weights(backbones: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """A file of weights serves each later backbone of the same name that has none, so that it is given only once."""
    files: dict[str, str | None] = {}
    for arguments in (spec["init_args"] for spec in backbones if {"name", "weights"} <= set(spec["init_args"])):
        files[arguments["name"]] = arguments["weights"] = arguments["weights"] or files.get(arguments["name"])
    return backbones


def load_own_weights(backbone: nn.Module) -> None:
    try:
        if callable(load := getattr(backbone, "load_weights", None)):
            load()
    except UserError as error:
        if not is_checkpoint(file := getattr(backbone, "weights", None)):
            raise
        raise UserError(
            f"{file} is a medkin checkpoint, not a backbone's weights. To start from it, give it as --model.weights."
        ) from error


def is_checkpoint(file: Any) -> bool:
    with suppress(Exception):  # Any other kind of file fails in its own way.
        return KEY in torch.load(file, map_location="cpu", weights_only=True)
    return False
