"""Everything right of "items": branches, fusion, head and ranking."""

from typing import Any

import torch
from torch import Tensor, nn

from medkin.data.catalogue import Paths, read_queries
from medkin.data.columns import column_names
from medkin.errors import UserError
from medkin.inference.inputs import Inputs, infer
from medkin.model.branches import Descriptors, branch_names
from medkin.model.parts import build
from medkin.model.recipe import Recipe
from medkin.model.vote import NeighbourVote
from medkin.networks.fusion import Features, Fusion
from medkin.networks.padded_pools import run_safely
from medkin.networks.scaler import Scaler
from medkin.retrieval import Ranking

COLUMNS = "columns"


def learns(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


class Model(nn.Module):
    """The model that a recipe describes, with no weights loaded and nothing fitted.

    Attributes:
        widths: Each branch's number of features, in the order that they join.
        head: The network's own linear head. Only a model with something to learn by gradient has one.
        classifier: The head that is fitted after the network, if any. It is the final one once `finished`.
    """

    finished: Tensor

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, parts, size = recipe, recipe.parts, recipe.options.size
        self.descriptors = Descriptors(parts["descriptors"], parts["region"], recipe.channels)
        self.widths = {name: len(names) for name, names in self.descriptors.groups.items()}
        if recipe.columns:
            self.widths[COLUMNS] = len(column_names(recipe.columns))
        handcrafted = list(self.widths)
        self.backbones = nn.ModuleDict()
        for name, spec in zip(branch_names(parts["backbones"], handcrafted), parts["backbones"], strict=True):
            self.backbones[name] = backbone = build(spec, in_channels=recipe.channels, size=size)
            self.widths[name] = getattr(backbone, "width", None) or measure_width(backbone, recipe.channels, size)
        if not self.widths:
            raise UserError("The model has no branch. Give it --model.backbones or --model.descriptors.")
        self.fusion = build(parts["fusion"], widths=self.widths, handcrafted=handcrafted)
        if not isinstance(self.fusion, Fusion):
            raise UserError(f"{parts['fusion']['class_path']} is not a fusion. Name GatedFusion or another Fusion.")

        self.head = nn.Linear(self.fusion.width, recipe.outputs) if learns(self) and recipe.outputs else None
        self.target = Scaler(1)
        self.classifier: Any = None
        if parts["classifier"] and recipe.outputs:
            self.classifier = build(parts["classifier"])
        elif recipe.outputs and not self.head:
            self.classifier = NeighbourVote()
        self.register_buffer("finished", torch.tensor(False))
        self.backbones.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self.finished.device

    @property
    def ranking(self) -> Ranking:
        return Ranking.from_dict(self.recipe.ranking)

    @property
    def trained_backbones(self) -> dict[str, nn.Module]:
        return {name: backbone for name, backbone in self.backbones.items() if learns(backbone)}

    def load_weights(self) -> None:
        """Fetch the backbones' pretrained weights."""
        for backbone in self.backbones.values():
            if callable(load := getattr(backbone, "load_weights", None)):
                load()

    def extractors(self) -> dict[str, nn.Module]:
        """The parts whose output for an item never changes once they are fitted, and so is cached."""
        frozen = {name: backbone for name, backbone in self.backbones.items() if not learns(backbone)}
        return ({"descriptors": self.descriptors} if self.descriptors.groups else {}) | frozen

    def branches(self, images: Tensor | None, fixed: Features) -> Features:
        """Each branch's features, from the extractors' outputs and columns in `fixed` and, if given, the images."""
        features = dict(fixed)
        if self.descriptors.groups:
            features |= self.descriptors.split(features.pop("descriptors"))
        return features if images is None else features | self.deep_features(images, self.trained_backbones)

    def deep_features(self, images: Tensor, backbones: dict[str, nn.Module] | nn.ModuleDict) -> Features:
        def run(backbone: nn.Module, view: Tensor) -> Tensor:
            return run_safely(backbone, view.contiguous(memory_format=torch.channels_last))

        def features(backbone: nn.Module) -> Tensor:
            if self.recipe.mirror and learns(backbone):
                # One pass for both views halves an ONNX graph. Grad-CAM reads the pictures' own maps, so they go first.
                return run(backbone, torch.cat([images, images.flip(3)])).unflatten(0, (2, -1)).mean(0)
            return run(backbone, images)

        return {name: features(backbone) for name, backbone in backbones.items()}

    def forward(self, images: Tensor | None, fixed: Features) -> Tensor:
        """The embeddings (B, D). `images` are (B, C, H, W) in [0, 1], and only trained backbones need them."""
        return self.fusion(self.branches(images, fixed))

    def logits(self, embeddings: Tensor) -> Tensor:
        assert self.head
        return self.head(embeddings.relu())

    def network_answers(self, embeddings: Tensor) -> Tensor:
        logits = self.logits(embeddings).float()
        return logits * self.target.std + self.target.mean if self.recipe.regression else logits.softmax(1)

    def answers(self, embeddings: Tensor) -> Tensor | None:
        """The final head's class shares (B, K), or its number (B, 1) in a regression."""
        if self.classifier and self.finished:
            voting = isinstance(self.classifier, NeighbourVote)
            return self.classifier(embeddings, self.ranking) if voting else self.classifier(embeddings)
        return self.network_answers(embeddings) if self.head else None

    def feature_names(self) -> list[str]:
        """The names of the embedding's values, where it is the branches side by side."""
        names = self.descriptors.names + column_names(self.recipe.columns)
        names += [f"{name}_{i}" for name in self.backbones for i in range(self.widths[name])]
        side_by_side = len(names) == self.fusion.width and not learns(self.fusion)
        return names if side_by_side else [f"embedding_{i}" for i in range(self.fusion.width)]

    def embed(self, paths: Paths, table: str | None = None) -> Tensor:
        """float32 (N, D): a row for each picture, and for each slice of a volume, in the order of `paths`.

        Only a model that reads a table's columns or masks needs `table`.
        """
        with read_queries(paths, self.recipe.options, table, self.device) as queries:
            return infer(self, Inputs(self, queries.items, queries.options)).embeddings


@torch.no_grad()
def measure_width(backbone: nn.Module, channels: int, size: int) -> int:
    try:
        output = backbone.eval()(torch.zeros(1, channels, size, size))
    except RuntimeError as error:
        raise UserError(
            f"{type(backbone).__name__} cannot take {channels}-channel images of {size} pixels: {error}. "
            "Check --data.size."
        ) from error
    backbone.train()
    if output.ndim != 2:
        raise UserError(f"{type(backbone).__name__} returns {tuple(output.shape)}. A backbone must pool to (B, F).")
    return output.shape[1]
