"""Radiomics as a branch of a model."""

from typing import Any

import torch
from torch import Tensor, nn

from medkin.errors import UserError
from medkin.io.channels import Channels, is_picture
from medkin.io.labelled import Geometry, Labelled
from medkin.model.parts import build

# Added to a size before its logarithm, so that an absent region lies a little below the smallest that is present.
FLOOR = 1e-3


class Measurements(nn.Module):
    """One source → (F,), on scales that suit a linear head: a ratio of two sizes is the difference of their values.

    What an absent region leaves undefined is 0.
    """

    positive: Tensor

    def __init__(self, specs: list[dict[str, Any]], channels: Channels, label_maps: dict[str, Any]) -> None:
        super().__init__()
        self.geometry = Geometry(*(label_maps[name] for name in Geometry._fields))
        self.knows_empty = label_maps["some_empty"]
        told = {name: label_maps[name] for name in ("dimensions", "shared_map")}
        told["channels"] = None if is_picture(channels) else list(channels)
        # Labels that the user chooses say that any others are not wanted.
        self.labels = set() if all(spec["init_args"]["labels"] for spec in specs) else set(label_maps["labels"])
        parts = []
        for spec in specs:
            labels = spec["init_args"].get("labels") or label_maps["labels"]
            parts.append(build(spec | {"init_args": spec["init_args"] | told | {"labels": labels}}))
        self.parts = nn.ModuleList(parts)
        self.names = [name for part in parts for name in part.names]
        self.register_buffer("positive", torch.tensor([p for part in parts for p in part.positive]), False)

    def forward(self, labelled: Labelled) -> Tensor:
        if difference := labelled.geometry.difference(self.geometry):
            raise UserError(f"it does not compare with the model's images, as {difference}; keep the two kinds apart")
        if not ((present := labelled.present) or self.knows_empty):
            raise UserError("its mask is empty, and the run met no such mask; segment it again, or leave it out")
        if strange := sorted(set(present) - self.labels) if self.labels else []:
            raise UserError(f"its mask has the label {strange[0]}, which the run never met; number its labels alike")
        values, labels = (x[None].to(self.positive.device) for x in (labelled.values, labelled.labels))
        features = torch.cat([part(values, labels, labelled.spacing)[0] for part in self.parts])
        return torch.where(self.positive, (features + FLOOR).log(), features.asinh()).nan_to_num().float()
