"""How each kind of prediction relates to its logits, the scale on which heads are added up."""

import torch
import torch.nn.functional as F
from torch import Tensor


class Link:
    """Numbers, which are their own logits. `wanted` is a perfect prediction, (N, K), with NaN for unknown.

    Attributes:
        joint: Whether the K values are one answer, and so share one calibration.
        probabilities: Whether they are probabilities.
    """

    joint = probabilities = False

    def predict(self, logits: Tensor) -> Tensor:
        return logits

    def logits(self, predictions: Tensor, floor: float = 1e-7) -> Tensor:
        """`floor` is added to a probability, so that one of 0 has a logit."""
        return predictions

    def unit(self, wanted: Tensor) -> Tensor:
        """(K,): a logit's natural step."""
        spread = (wanted - wanted.nanmean(0)).square().nanmean(0).sqrt()
        return spread.where(spread > 0, 1)

    def losses(self, logits: Tensor, wanted: Tensor) -> Tensor:
        """Each value's, with the K values on the last axis."""
        return (logits - wanted).square() / 2

    def surprise(self, logits: Tensor, wanted: Tensor) -> Tensor:
        """The negative log-likelihood of all that is known."""
        return ((logits - wanted.nan_to_num()) / self.unit(wanted)).square()[wanted.isfinite()].sum() / 2


class Sigmoid(Link):
    """A probability for each label."""

    probabilities = True

    def predict(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def logits(self, predictions: Tensor, floor: float = 1e-7) -> Tensor:
        return (predictions + floor).log() - (1 - predictions + floor).log()

    def unit(self, wanted: Tensor) -> Tensor:
        return wanted.new_ones(wanted.shape[1])

    def losses(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return F.softplus(logits) - wanted * logits

    def surprise(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return self.losses(logits, softened(wanted, 2).nan_to_num())[wanted.isfinite()].sum()


class Softmax(Sigmoid):
    """Probabilities that add up to 1."""

    joint = True

    def predict(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1)

    def logits(self, predictions: Tensor, floor: float = 1e-7) -> Tensor:
        return (predictions + floor).log()

    def losses(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return -wanted * logits.log_softmax(-1)

    def surprise(self, logits: Tensor, wanted: Tensor) -> Tensor:
        return self.losses(logits, softened(wanted, wanted.shape[1]).nan_to_num()).sum()


def softened(wanted: Tensor, outcomes: int) -> Tensor:
    """As if one more item had every outcome alike, so that a few right answers do not prove certainty (Platt 1999)."""
    return torch.lerp(wanted, wanted.new_tensor(1 / outcomes), 1 / (wanted.isfinite().sum(0).to(wanted) + 1))
