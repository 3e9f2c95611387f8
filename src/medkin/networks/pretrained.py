"""ImageNet and self-supervised extractors from timm, and SqueezeNet from torchvision."""

from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from medkin.errors import UserError
from medkin.networks.padded_pools import run_safely
from medkin.networks.stages import up_to

SQUEEZENETS = ("squeezenet1_0", "squeezenet1_1")
IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


class Pretrained(nn.Module):
    """(B, C, H, W) in [0, 1] → (B, F), for any number of channels.

    It is built empty, so that opening a checkpoint downloads nothing; `load_weights` fills it before a first run.

    Args:
        name: A timm model, or squeezenet1_0 or squeezenet1_1.
        weights: A local file of weights, in place of the download.
        frozen: Keep the weights as they are, so that the outputs are computed once and cached.
        frozen_stages: When fine-tuning, how many of the stages in timm's `feature_info` stay as they are, with all that
            comes before them. A ResNet's first is its stem, and each block of a ViT is one.
        outputs: Give the classifier's 1,000 outputs in place of the pooled features. They hold no exact zeros.
        resolution: The side in pixels at which this network sees the images, if not their own.
        in_channels: The images' channels. Grey is repeated; for four, the first convolution is adapted.
        size: The images' side in pixels.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str = "resnet18.tv_in1k",
        weights: str | None = None,
        frozen: bool = False,
        frozen_stages: int = 0,
        outputs: bool = False,
        resolution: int | None = None,
        in_channels: int = 3,
        size: int = 224,
    ) -> None:
        super().__init__()
        if resolution is not None and resolution < 0:
            raise UserError(f"{name} got resolution={resolution}: give a side in pixels, or null for the images' own.")
        self.name = name.removeprefix("hf-hub:").removeprefix("timm/")
        self.weights, self.outputs, self.side, self.size = weights, outputs, resolution or size, size
        self.channels = 3 if in_channels == 1 else in_channels
        self.network = self.create(pretrained=False)
        statistics: Any = getattr(self.network, "pretrained_cfg", IMAGENET)
        self.rigid = statistics.get("fixed_input_size", False)
        for key in ("mean", "std"):
            values = torch.tensor(statistics[key])
            self.register_buffer(key, (values if self.channels == 3 else values.mean()).view(-1, 1, 1))
        self.frozen_stages = 0 if frozen else frozen_stages
        if frozen:
            self.network.requires_grad_(False)
        # By name, because synchronising batch norm replaces modules.
        self.frozen_modules = [""] if frozen else self.freeze_stages(frozen_stages)

    def create(self, pretrained: bool) -> Any:
        if self.name in SQUEEZENETS:
            return self.create_squeezenet(pretrained)
        import timm

        if not timm.is_model(self.name):
            raise UserError(f"{self.name} is not a timm model or SqueezeNet. timm.list_pretrained() gives the names.")
        options: dict[str, Any] = {"in_chans": self.channels} | ({} if self.outputs else {"num_classes": 0})
        if timm.get_pretrained_cfg_value(self.name, "fixed_input_size"):
            options["img_size"] = self.side
        if pretrained and self.weights:
            options["pretrained_cfg_overlay"] = {"file": self.weights, "custom_load": False}
        return timm.create_model(self.name, pretrained=pretrained, **options)

    def create_squeezenet(self, pretrained: bool) -> nn.Module:
        from timm.models import adapt_input_conv, load_state_dict
        from torchvision.models import get_model

        network = get_model(self.name, weights="DEFAULT" if pretrained and not self.weights else None)
        if pretrained and self.weights:
            network.load_state_dict(load_state_dict(self.weights))
        first = network.features[0]
        first.weight, first.in_channels = (
            nn.Parameter(adapt_input_conv(self.channels, first.weight.data)),
            self.channels,
        )
        # The classifier's own ReLU would leave exact zeros, which swamp RDBSM.
        network.classifier = nn.Sequential(*(network.classifier[1:2] if self.outputs else []), nn.AdaptiveAvgPool2d(1))
        return network

    def refuse_idle_options(self) -> None:
        """This waits for a first run, so that any checkpoint that was written still opens."""
        if self.frozen_stages < 0:
            raise UserError(f"{self.name} got frozen_stages={self.frozen_stages}: give 0 or more.")
        if self.frozen_stages > (stages := len(getattr(self.network, "feature_info", []))):
            raise UserError(
                f"{self.name} has {stages} stages, so frozen_stages={self.frozen_stages} is too many. "
                f"Give at most {stages}, or `frozen: true` for the whole network."
            )
        if self.frozen_stages and not self.frozen_modules:
            raise UserError(f"{self.name} does not name its stages. Leave frozen_stages at 0.")
        if self.outputs and not self.network.num_classes:
            raise UserError(f"{self.name} has no classifier, so it has no `outputs` to give. Leave `outputs` false.")

    def load_weights(self) -> None:
        self.refuse_idle_options()
        if self.weights and not Path(self.weights).is_file():
            raise UserError(f"The weights file {self.weights} does not exist. Check the backbone's `weights`.")
        try:
            loaded = self.create(pretrained=True).state_dict()
            # timm leaves random whatever a file lacks, and a second load then differs.
            again = self.create(pretrained=True).state_dict() if self.weights else loaded
            if lacking := [name for name in loaded if not loaded[name].equal(again[name])]:
                raise ValueError(f"it lacks {lacking[0]}")
            self.network.load_state_dict(loaded)
        except Exception as error:  # Hubs, URLs and file formats each fail in their own way.
            cause = str(error).strip().partition("\n")[0][:160]
            raise UserError(
                f"Cannot load the weights of {self.name} from {self.weights or 'the internet'} ({cause}). "
                "Give the backbone a local file of that network's weights as `weights`."
            ) from error

    def freeze_stages(self, count: int) -> list[str]:
        """Returns the names of the frozen modules."""
        if not count:
            return []
        stages, found = getattr(self.network, "feature_info", []), None
        if len(stages):
            last = stages[min(count, len(stages)) - 1]["module"]
            if not last:  # HRNet leaves the name blank.
                return []
            found = up_to(self.network, last, torch.zeros(1, self.channels, self.side, self.side))
        if not found:
            raise UserError(f"{self.name} does not name its stages. Leave frozen_stages at 0.")
        names, parameters = found
        for parameter in parameters:
            parameter.requires_grad_(False)
        return names

    def train(self, mode: bool = True) -> "Pretrained":
        super().train(mode)
        for name in self.frozen_modules:
            self.network.get_submodule(name).eval()
        return self

    def forward(self, images: Tensor) -> Tensor:
        # Training may start on smaller images, which stay smaller unless the network takes one size only.
        side = images.shape[-1] * self.side // self.size if self.training and not self.rigid else self.side
        if images.shape[-1] != side:
            images = F.interpolate(images, side, mode="bilinear", antialias=True)
        return run_safely(self.network, ((images - self.mean) / self.std).contiguous(memory_format=torch.channels_last))
