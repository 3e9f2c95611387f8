"""Weighing one or several heads so that their probabilities come true as often as they say."""

import torch
from torch import Tensor

from medkin.networks.fitted import Fitted
from medkin.networks.links import Link

# The priors' standard deviations: of the log temperature, of a label's log weights about the rest, and of a shift.
SCALE_SPREAD, LABEL_SPREAD, SHIFT_SPREAD = 1.0, 0.7, 3.0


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

    def fit(
        self, logits: Tensor, wanted: Tensor, usual: Tensor, patients: Tensor, start: float = 1.0, spread: float = 0.5
    ) -> None:
        """By maximum a posteriori, on items that the heads have not learned from.

        Args:
            logits: (N, heads, K).
            wanted: (N, K), with NaN for unknown.
            usual: (K,), the logits of the training items' mean.
            patients: (N,) codes. A patient's n items are alike, and so count as √n.
            start: The weights' sum, before any evidence.
            spread: The prior's standard deviation of one head's log weight about the others'.
        """
        link, (_, heads, outputs) = self.link, logits.shape
        trust = patients.unique(return_counts=True)[1].sqrt().sum().item() / len(patients)
        with torch.inference_mode(False), torch.enable_grad():
            logits, wanted, usual = (x.detach().cpu().double().clone() for x in (logits, wanted, usual))
            free = logits.new_zeros(heads + 1, outputs + 1, requires_grad=True)
            scale = logits.new_zeros((), requires_grad=True)

            def state() -> tuple[Tensor, Tensor]:
                own = (0 if link.joint else LABEL_SPREAD) * free[1:, 1:]
                weight = start / heads * (SCALE_SPREAD * scale + spread * free[1:, :1] + own).clamp_max(20).exp()
                if link.joint:
                    return weight, SHIFT_SPREAD * free[0, 0] * usual
                return weight, (1 - weight.sum(0)) * usual + SHIFT_SPREAD * free[0, 1:] * link.unit(wanted)

            def cost() -> Tensor:
                search.zero_grad()
                weight, bias = state()
                prior = (free.square().sum() + scale.square()) / 2
                total = (trust * link.surprise((logits * weight).sum(1) + bias, wanted) + prior) / len(logits)
                total.backward()
                return total.detach()

            search = torch.optim.LBFGS([free, scale], max_iter=200, history_size=10, line_search_fn="strong_wolfe")
            search.step(cost)
            self.weight, self.bias = (x.detach().float().to(self.weight.device) for x in state())

    def shift(self, logits: Tensor) -> None:
        """Add these to every answer."""
        if not self.is_fitted:
            self.weight, self.bias = logits.new_ones(1, 1), torch.zeros_like(logits)
        self.bias = self.bias + logits

    def forward(self, logits: Tensor) -> Tensor:
        return (logits * self.weight).sum(1) + self.bias if self.is_fitted else logits.mean(1)
