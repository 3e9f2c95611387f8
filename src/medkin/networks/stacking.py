"""A fusion of predictions: a linear head for each branch that is not trained, weighed on out-of-fold items."""

import torch
from torch import Tensor

from medkin.errors import UserError
from medkin.networks.calibration import Calibration, Prior
from medkin.networks.fusion import Features, Fusion
from medkin.networks.gated_fusion import OUTLIER, GatedFusion
from medkin.networks.links import Link
from medkin.networks.ridge import LANDMARKS, deal_folds, fit_ridge, spread_rows
from medkin.networks.scaler import Scaler
from medkin.precision import full_float32

# The likeness is fitted on this many items.
ITEMS_FOR_AXES = 1024
# A channel that varies less than this share of its layer's median holds mostly rounding, and is not blown up.
QUIET = 0.01
# A ridge's scores differ by about 1 between sure answers, and logits by several. The prior on that ratio is wide.
LOGITS_A_SCORE, SPREAD = 4.0, 3.0


class Stacking(Fusion):
    """Gives three things side by side: the trained backbones' embedding, the linear heads' logits, and a likeness.

    The likeness is the other branches' leading principal components, half whitened, so that no one direction rules it.
    Descriptors alone tell little of a picture, so beside only trained backbones the likeness is their embedding.

    Args:
        widths: Each branch's number of features.
        handcrafted: The branches that are not backbones.
        trained: The backbones that learn by gradient. They join in a `GatedFusion`, under the network's own head.
        stages: The layers of each branch that has several. Each layer, and each other branch, varies equally in all.
        link: The task's kind of prediction.
        predicted: How many values a prediction has.
        embedding: The length of the model's embedding, or more where its classes would take over half of that.
    """

    scale: Tensor
    weight: Tensor
    bias: Tensor
    axes: Tensor
    sways: Tensor
    unit_length = True

    def __init__(
        self,
        widths: dict[str, int],
        handcrafted: list[str],
        trained: list[str],
        stages: dict[str, list[int]],
        link: Link,
        predicted: int,
        embedding: int = 128,
    ) -> None:
        super().__init__()
        if embedding < 2:
            raise UserError(f"Stacking got embedding={embedding}: give a length of at least 2.")
        self.link, self.stages = link, stages
        self.fixed = {name: width for name, width in widths.items() if name not in trained}
        features, length = sum(self.fixed.values()), max(embedding - predicted * link.probabilities, embedding // 2)
        self.network = GatedFusion({name: widths[name] for name in trained}, [], length) if trained else None
        components = 0 if trained and set(self.fixed) <= set(handcrafted) else length
        self.sizes = [length * bool(trained), predicted * bool(features), components]
        self.width, self.predicts = sum(self.sizes), bool(self.sizes[1])
        self.scaler = Scaler(features, OUTLIER)
        shapes = {
            "scale": [features],
            "weight": [features, predicted],
            "bias": [predicted],
            "axes": [features, components],
        }
        for name, shape in (shapes | {"sways": [len(self.fixed)]}).items():
            self.register_buffer(name, torch.zeros(shape))

    def learned(self, joined: Tensor) -> Tensor:
        return joined.split(self.sizes, 1)[0]

    def logits(self, joined: Tensor) -> Tensor:
        return joined.split(self.sizes, 1)[1]

    def likeness(self, joined: Tensor) -> Tensor:
        return joined.split(self.sizes, 1)[2 if self.sizes[2] else 0]

    def forward(self, features: Features) -> Tensor:
        parts = [self.network(features).float()] if self.network else []
        if self.fixed:
            standard = self.scaler(torch.cat([features[name] for name in self.fixed], 1)) * self.scale
            parts += [(standard @ self.weight).float() + self.bias, (standard @ self.axes).float()]
        return torch.cat(parts, 1)

    @torch.no_grad()
    @full_float32()
    def fit(self, inputs: Features, labels: Tensor, wanted: Tensor, patients: Tensor) -> None:
        """`wanted` (N, K) is each item's perfect prediction, and `patients` (N,) their codes."""
        if not self.fixed:
            return
        features = torch.cat([inputs[name] for name in self.fixed], 1)
        self.fit_scales(features[spread_rows(len(features), LANDMARKS)])
        for rows in features.split(LANDMARKS):
            rows.copy_(self.scaler(rows) * self.scale)
        if self.axes.numel():
            self.fit_axes(features[spread_rows(len(features), ITEMS_FOR_AXES)])
        if self.predicts:
            self.fit_heads(features, wanted, patients)

    def fit_scales(self, features: Tensor) -> None:
        self.scaler.fit(features)
        layers = [(name, size) for name, width in self.fixed.items() for size in self.stages.get(name, [width])]
        sizes = [size for _, size in layers]
        for (name, size), std, scale in zip(layers, self.scaler.std.split(sizes), self.scale.split(sizes), strict=True):
            scale.fill_(size**-0.5)
            if name in self.stages:
                std.clamp_min_(QUIET * std.median())

    def fit_axes(self, features: Tensor) -> None:
        features = features - features.mean(0)
        strengths, vectors = (x.flip(-1) for x in torch.linalg.eigh((features @ features.T).double()))
        count = min(self.axes.shape[1], int((strengths > 1e-5 * strengths[0].clamp_min(1e-6)).sum()))
        # Near copies give axes along which the training items hardly vary, but new items do.
        whitening = strengths[:count].clamp_min(strengths.mean() / 4) ** -0.25
        axes = features.T @ (vectors[:, :count] * whitening / strengths[:count].sqrt()).float()
        # An axis's sign is arbitrary, and is fixed so that every device finds the same.
        self.axes.zero_()[:, :count] = axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()

    def fit_heads(self, features: Tensor, wanted: Tensor, patients: Tensor) -> None:
        folds = deal_folds(patients)
        link, widths, mean = self.link, list(self.fixed.values()), wanted.nanmean(0).nan_to_num()
        norms = [len(self.stages.get(name, [0])) ** 0.5 for name in self.fixed]
        ridges = [fit_ridge(x / norm, wanted, folds) for x, norm in zip(features.split(widths, 1), norms, strict=True)]
        usual, calibration = link.logits(mean), Calibration(link).to(mean.device)
        # Each ridge's departure from the mean counts as a departure from the usual logit.
        offset = -mean if link.joint else usual - mean
        held_out = torch.stack([ridge.held_out + offset for ridge in ridges], 1)
        prior = Prior(LOGITS_A_SCORE if link.probabilities else 1.0, SPREAD, SPREAD * link.joint, SPREAD)
        calibration.fit(held_out, wanted, usual, patients, prior)
        weights = zip(ridges, calibration.weight, norms, strict=True)
        self.weight.copy_(torch.cat([ridge.weight * weight / norm for ridge, weight, norm in weights]))
        self.bias.copy_(calibration(torch.stack([ridge.bias + offset for ridge in ridges])[None])[0])
        moves = (held_out - held_out.mean(0)) * calibration.weight / link.unit(wanted)
        self.sways.copy_(moves.square().mean((0, 2)).sqrt())

    def gates(self) -> dict[str, float]:
        """A branch under a linear head has the tanh of how far it moves the logits, out of fold."""
        linear = dict(zip(self.fixed, self.sways.tanh().tolist(), strict=True)) if self.predicts else {}
        return linear | (self.network.gates() if self.network else {})
