"""Radiomics as a branch of a model."""

from typing import Any

import torch
from torch import Tensor, nn

from medkin.errors import UserError
from medkin.io.channels import Channels, is_picture
from medkin.io.labelled import Labelled
from medkin.model.parts import build

# Added to a size before its logarithm, so that an absent region lies a little below the smallest that is present.
FLOOR = 1e-3


def geometry(labelled: Labelled) -> dict[str, Any]:
    """What the sources of one model must share, as their features would not compare otherwise."""
    return {
        "dimensions": labelled.values.ndim - 1,
        "shared_map": len(labelled.labels) == 1,
        "in_mm": labelled.spacing is not None,
    }


def in_words(found: dict[str, Any]) -> str:
    maps = "one mask" if found["shared_map"] else "a mask for each channel"
    return f"{found['dimensions']}-D, with {maps} and {'a' if found['in_mm'] else 'no'} pixel spacing"


class Measurements(nn.Module):
    """One source → (F,), on scales that suit a linear head: a ratio of two sizes is the difference of their values.

    What an absent region leaves undefined is 0.
    """

    positive: Tensor

    def __init__(self, specs: list[dict[str, Any]], channels: Channels, label_maps: dict[str, Any]) -> None:
        super().__init__()
        self.expected = {name: value for name, value in label_maps.items() if name != "labels"}
        told = {name: label_maps[name] for name in ("dimensions", "shared_map")}
        told["channels"] = None if is_picture(channels) else list(channels)
        parts = []
        for spec in specs:
            labels = spec["init_args"].get("labels") or label_maps["labels"]
            parts.append(build(spec | {"init_args": spec["init_args"] | told | {"labels": labels}}))
        self.parts = nn.ModuleList(parts)
        self.names = [name for part in parts for name in part.names]
        self.register_buffer("positive", torch.tensor([p for part in parts for p in part.positive]), False)

    def forward(self, labelled: Labelled) -> Tensor:
        if (found := geometry(labelled)) != self.expected:
            raise UserError(f"it is {in_words(found)}, but the model's images are {in_words(self.expected)}")
        values, labels = (x[None].to(self.positive.device) for x in (labelled.values, labelled.labels))
        features = torch.cat([part(values, labels, labelled.spacing)[0] for part in self.parts])
        return torch.where(self.positive, (features + FLOOR).log(), features.asinh()).nan_to_num().float()
