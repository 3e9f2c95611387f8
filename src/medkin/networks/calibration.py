"""Weighing one or several heads so that their probabilities come true as often as they say."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from medkin.networks.fitted import Fitted
from medkin.networks.links import Link
from medkin.networks.minimise import minimise

# The priors' standard deviations of the log temperature, and of one label's log weights about the other labels'.
SCALE_SPREAD, LABEL_SPREAD = 1.0, 0.7


class Prior(NamedTuple):
    """What is believed of some heads before any evidence. All but the first and last are standard deviations.

    Attributes:
        weight: The sum of their weights.
        head: Of one head's log weight about the others'.
        prevalence: Of the shift along the log prevalence, which a head lacks if it was trained on equal classes.
        label: Of each label's own shift.
        worth: The log-likelihood that a head must add to the others', or its weight is 0.
    """

    weight: float = 1.0
    head: float = 0.5
    prevalence: float = 1.0
    label: float = 0.15
    worth: float = -1.0


class Calibration(Fitted):
    """Logits (B, heads, K) → (B, K): a weighted sum and a shift, or until it is fitted the mean.

    Classes share one weight a head, which for a single head is temperature scaling, and their shift is a multiple of
    their log prevalence. Each of several labels has its own weights and shift, which is Platt scaling.
    """

    weight: Tensor
    bias: Tensor

    def __init__(self, link: Link) -> None:
        super().__init__("weight", "bias")
        self.link = link

    @property
    def is_fitted(self) -> bool:
        return self.weight.numel() > 0

    def forget(self) -> None:
        self.weight, self.bias = self.weight.new_empty(0), self.bias.new_empty(0)

    def fit(self, logits: Tensor, wanted: Tensor, usual: Tensor, patients: Tensor, prior: Prior) -> None:
        """By maximum a posteriori, on items that the heads have not learned from.

        The head that adds least is then left out, again and again, so the sum is no worse there than its best head.

        Args:
            logits: (N, heads, K).
            wanted: (N, K), with NaN for unknown.
            usual: (K,), the logits of the training items' mean.
            patients: (N,) codes. A patient's n items are alike, and so count as √n.
            prior: How far the evidence may move them.
        """
        with torch.inference_mode(False), torch.enable_grad():
            logits, wanted, usual = (x.detach().cpu().double().clone() for x in (logits, wanted, usual))
            trust = patients.unique(return_counts=True)[1].sqrt().sum().item() / len(patients)

            def weigh(heads: list[int]) -> tuple[float, list[int], Tensor, Tensor]:
                cost, weight, bias = most_probable(self.link, logits[:, heads], wanted, usual, trust, prior)
                return cost + prior.worth * len(heads), heads, weight, bias

            best = weigh(list(range(logits.shape[1])))
            while len(kept := best[1]) > 1:
                fewer = min((weigh([head for head in kept if head != out]) for out in kept), key=lambda one: one[0])
                if fewer[0] > best[0]:
                    break
                best = fewer
        weight = logits.new_zeros(logits.shape[1:]).index_copy(0, torch.tensor(best[1]), best[2])
        self.weight, self.bias = (x.float().to(self.weight.device) for x in (weight, best[3]))

    def shift(self, logits: Tensor) -> None:
        """Add these to every answer."""
        if not self.is_fitted:
            self.weight, self.bias = logits.new_ones(1, 1), torch.zeros_like(logits)
        self.bias = self.bias + logits

    def forward(self, logits: Tensor) -> Tensor:
        return (logits * self.weight).sum(1) + self.bias if self.is_fitted else logits.mean(1)


def most_probable(
    link: Link, logits: Tensor, wanted: Tensor, usual: Tensor, trust: float, prior: Prior
) -> tuple[float, Tensor, Tensor]:
    """The negative log posterior, the weights (heads, K) and the shift (K,). Each item counts as `trust` of one."""
    _, heads, outputs = logits.shape

    def state(free: Tensor) -> tuple[Tensor, Tensor]:
        """From values whose prior is the standard normal."""
        scale, prevalence, each_head, each_label, own = free.split([1, 1, heads, outputs, heads * outputs])
        logs = SCALE_SPREAD * scale + prior.head * each_head[:, None]
        logs = logs + (0 if link.joint else LABEL_SPREAD) * own.view(heads, outputs)
        weight, bias = prior.weight / heads * logs.clamp_max(20).exp(), prior.prevalence * prevalence * usual
        if not link.joint:
            bias = bias + (1 - weight.sum(0)) * usual + prior.label * each_label * link.unit(wanted)
        return weight, bias

    def cost(values: np.ndarray) -> tuple[float, np.ndarray]:
        weight, bias = state(free := torch.tensor(values, requires_grad=True))
        total = trust * link.surprise((logits * weight).sum(1) + bias, wanted) + free.square().sum() / 2
        return total.item(), torch.autograd.grad(total, free)[0].numpy()

    best = minimise(cost, np.zeros((heads + 1) * (outputs + 1) + 1))
    return best.fun, *state(torch.from_numpy(best.x))
