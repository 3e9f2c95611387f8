"""What every fusion has in common."""

from torch import Tensor, nn

Features = dict[str, Tensor]


class Fusion(nn.Module):
    """Joins the branches' features, each (B, F) under its name, into an embedding (B, width).

    A fusion that learns from the training split defines `fit(inputs, labels)`, and is given the branches that need no
    gradient. One with a setting to choose on the validation split keeps it in `choice` and lists it in `choices`.

    Attributes:
        predicts: Whether its output holds `logits` of its own.
        unit_length: Whether only the direction of its `likeness` counts.
    """

    width: int
    choice: Tensor
    predicts = unit_length = False

    def learned(self, joined: Tensor) -> Tensor:
        """The part of its output that the network's head and the contrastive loss read."""
        return joined

    def likeness(self, joined: Tensor) -> Tensor:
        """The part of its output that ranks."""
        return joined

    def logits(self, joined: Tensor) -> Tensor:
        raise NotImplementedError

    def choices(self) -> dict[str, Tensor]:
        """The values of `choice` to try, by name. Of equally good ones, the first is kept."""
        return {}

    def gates(self) -> dict[str, float]:
        """How open each branch's gates are, from 0 to 1."""
        return {}
