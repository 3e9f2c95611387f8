"""The handcrafted branches, and the names of all branches."""

import re
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from medkin.errors import UserError
from medkin.features import Radiomics
from medkin.io.channels import Channels, is_picture
from medkin.model.parts import build, find_class


def branch_names(specs: list[dict[str, Any]], taken: Iterable[str] = (), grouped: bool = False) -> list[str]:
    """A name for each part: its `group`, its network's or its class's. Only `grouped` parts may share one."""
    names: list[str] = []
    for spec in specs:
        own = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", spec["class_path"].rpartition(".")[2])
        name = str(spec.get("group") or str(spec["init_args"].get("name") or own).rpartition("/")[2].partition(".")[0])
        name = name.lower().replace("den_ception", "denception")
        name += f"_{spec['view']}" if "view" in spec and not spec.get("group") else ""
        while name in taken or (name in names and not (grouped and "group" in spec)):
            name += "_"
        names.append(name)
    return names


def is_radiomics(spec: dict[str, Any]) -> bool:
    return issubclass(find_class(spec["class_path"])[1], Radiomics)


def descriptor_groups(specs: list[dict[str, Any]]) -> tuple[list[dict[str, Any]], dict[str, list[dict[str, Any]]]]:
    """The specs that read the prepared picture and its mask, and by branch those that read a view or the original."""
    groups: dict[str, list[dict[str, Any]]] = {}
    for name, spec in zip(names := branch_names(specs, grouped=True), specs, strict=True):
        groups.setdefault(name, []).append(spec)
    regional = {name: own for name, own in groups.items() if any("view" in s or is_radiomics(s) for s in own)}
    for name, own in regional.items():
        if any(is_radiomics(spec) and "view" in spec for spec in own):
            raise UserError(
                "Radiomics measures each labelled region of the original, and takes no `view`. Leave it out."
            )
        if len({(spec.get("view"), is_radiomics(spec)) for spec in own}) > 1:
            raise UserError(f"The descriptors of the group {name} see different views. Give each view its own group.")
    return [spec for name, spec in zip(names, specs, strict=True) if name not in regional], regional


class Descriptors(nn.Module):
    """Several descriptors on one region: (B, C, H, W) → (B, F), a group's columns side by side.

    Channels other than a picture's, such as MRI sequences, are each described as a grey image.

    Attributes:
        groups: Each group's column names.
    """

    def __init__(self, specs: list[dict[str, Any]], region: dict[str, Any] | None, channels: Channels) -> None:
        super().__init__()
        self.by_channel = not is_picture(channels)
        self.region = build(region) if region else None
        groups = branch_names(specs, grouped=True)
        order = sorted(range(len(specs)), key=lambda i: groups.index(groups[i]))
        self.parts: Any = nn.ModuleList(build(specs[i]).requires_grad_(False) for i in order)
        self.groups: dict[str, list[str]] = {}
        prefixes = [f"{name.lower()}_" for name in channels] if self.by_channel else [""]
        for i, part in zip(order, self.parts, strict=True):
            if not (names := getattr(part, "names", None)):
                raise UserError(f"{specs[i]['class_path']} is not a descriptor. Give it `names`, its columns' names.")
            self.groups.setdefault(groups[i], []).extend(p + name for p in prefixes for name in names)

    @property
    def names(self) -> list[str]:
        return [name for names in self.groups.values() for name in names]

    def planes(self, images: Tensor) -> Tensor:
        return images.flatten(0, 1)[:, None] if self.by_channel else images

    def forward(self, images: Tensor, mask: Tensor | None = None) -> Tensor:
        if mask is None and self.region:
            mask = self.region(images)
        planes = self.planes(images)
        mask = None if mask is None else mask.repeat_interleave(len(planes) // len(images), 0)
        return torch.cat([part(planes, mask).reshape(len(images), -1) for part in self.parts], 1).float()

    def split(self, values: Tensor) -> dict[str, Tensor]:
        """By group. Pooling gives several values for each column."""
        widths = [len(names) for names in self.groups.values()]
        each = values.shape[1] // sum(widths)
        return dict(zip(self.groups, values.split([each * width for width in widths], 1), strict=True))
