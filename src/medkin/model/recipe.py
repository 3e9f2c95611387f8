"""The plain values that rebuild a model."""

from dataclasses import dataclass, field
from typing import Any

from medkin.data.options import DataOptions


@dataclass(frozen=True)
class Recipe:
    """A config's choice of parts, and what the training split made of the rest. It never changes once made.

    Attributes:
        parts: Complete specs: lists under `backbones` and `descriptors`, and `region`, `fusion` and `classifier`.
        ranking: A `Ranking`'s values.
        late_fusion: Whether the ranking gets a fitted block for each branch.
        data: The `DataOptions`, which hold the preprocessing, less those that name files.
        channels: 1 for grey, 3 for colour, 4 for BraTS.
        classes: The class names in the head's order. Empty for a regression, or with no labels.
        per_case: Whether volumes are scored as wholes.
        masked: Whether the descriptors read the user's masks.
        mirror: Whether trained backbones average over the picture and its mirror image. A finished run that trained
            with flips does.
        columns: How the table's input columns become numbers.
    """

    parts: dict[str, Any]
    ranking: dict[str, Any]
    late_fusion: bool
    data: dict[str, Any]
    channels: int
    target: str = "label"
    classes: list[str] = field(default_factory=list)
    regression: bool = False
    per_case: bool = False
    masked: bool = False
    mirror: bool = False
    columns: dict[str, Any] = field(default_factory=dict)

    @property
    def options(self) -> DataOptions:
        return DataOptions(**self.data)

    @property
    def outputs(self) -> int:
        """The width of a head's answer."""
        return 1 if self.regression else len(self.classes)
