"""The checkpoint format: a Lightning checkpoint of plain values, with all that medkin needs under one key."""

import secrets
from collections.abc import Collection
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import torch

from medkin.atomic import replacing
from medkin.data.cache.prepare import PREPARATION
from medkin.data.options import PATHS
from medkin.data.run_items import RunItems, split_digest
from medkin.devices import default_device
from medkin.errors import UserError
from medkin.inference.inputs import state_digest
from medkin.model.model import Model, learns
from medkin.model.parts import refuse_foreign
from medkin.model.recipe import Recipe
from medkin.user import digest

FORMAT = 2
KEY, PREFIX = "medkin", "model."


@dataclass
class Checkpoint:
    """A model and how it was made. It names no patient and no file of the data: a run's `Record` does.

    Attributes:
        settings: The run's `model`, `trainer` and `seed_everything` settings. The recipe has `data`.
        synthetic: Whether it was trained on phantoms.
        split_digest: Stands for the run's training and validation pictures as a whole.
        run: A random name, which ties it to its record.
        format_1: The header as it was stored, where that has format 1 and so holds the record too.
    """

    model: Model
    settings: dict[str, Any]
    synthetic: bool
    split_digest: str
    run: str = field(default_factory=lambda: secrets.token_hex(8))
    format_1: dict[str, Any] | None = None

    def header(self) -> dict[str, Any]:
        about = {name: getattr(self, name) for name in ("settings", "synthetic", "split_digest", "run")}
        return {"format": FORMAT, "recipe": asdict(self.model.recipe), **about}

    def contents(self) -> dict[str, Any]:
        weights = {PREFIX + name: tensor.cpu() for name, tensor in self.model.state_dict().items()}
        return {"state_dict": weights, KEY: self.header()}

    def fingerprint(self, as_stored: bool = False) -> str:
        """Equal for models that give the same embeddings, answers and ranking. `as_stored` is before any migration."""
        recipe = self.format_1["recipe"] if as_stored and self.format_1 else asdict(self.model.recipe)
        return digest(recipe | {"data": {name: recipe["data"][name] for name in PREPARATION}}, state_digest(self.model))

    def has_fitted_embedding(self) -> bool:
        """Whether the training split shaped the embeddings or their ranking, and not only the head."""
        model, ranking = self.model, self.model.ranking
        fits = any(hasattr(part, "fit") for part in [model.fusion, *model.descriptors.parts])
        chooses = model.fusion.choices()
        return bool(learns(model) or fits or chooses or model.recipe.columns or ranking.blocks or ranking.group_first)

    @classmethod
    def from_contents(cls, contents: dict[str, Any]) -> "Checkpoint":
        format_1 = contents[KEY] if contents[KEY]["format"] == 1 else None
        header = from_format_1(format_1) if format_1 else contents[KEY]
        recipe = header["recipe"] | {"data": shareable(header["recipe"]["data"])}
        # Building a network draws random numbers, which opening a file should not be seen to do.
        with torch.random.fork_rng(devices=[]):
            model = Model(Recipe(**recipe))
        model.load_state_dict({name.removeprefix(PREFIX): tensor for name, tensor in contents["state_dict"].items()})
        return cls(
            model.eval(), header["settings"], header["synthetic"], header["split_digest"], header["run"], format_1
        )


def shareable(data: dict[str, Any]) -> dict[str, Any]:
    """The data options, less those that name files."""
    return {name: value for name, value in data.items() if name not in PATHS}


def from_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    """The header that gives a model of format 1 the answers that it gave."""
    header = deepcopy(stored)
    recipe, arguments = header["recipe"], header["settings"].get("model", {}).get("init_args", {})
    recipe["data"]["bit_depth"] = 0
    # These two were named, and went unused.
    if recipe["regression"]:
        recipe["parts"]["classifier"] = arguments["classifier"] = None
    if recipe["late_fusion"]:
        arguments["measure"] = "euclidean"
    history = RunItems.from_format_1(header.pop("history"))
    return header | {"split_digest": split_digest(history.rows), "run": digest(history.salt)[:16]}


def write_contents(contents: dict[str, Any], path: str | Path) -> None:
    with replacing(path) as draft, draft.open("wb") as file:
        try:
            torch.save(contents, file)
        except RuntimeError as error:  # torch reports a failed write as a fault of its own archive.
            raise error.__context__ if isinstance(error.__context__, OSError) else error from None


def check_contents(contents: Any, plugins: Collection[str], origin: object) -> None:
    header = contents.get(KEY) if isinstance(contents, dict) else None
    if not isinstance(header, dict):
        raise UserError(f"{origin} is not a medkin checkpoint. Give a best.ckpt or last.ckpt that `fit` wrote.")
    if header.get("format") not in range(1, FORMAT + 1):
        raise UserError(
            f"{origin} has format {header.get('format')}, and this medkin reads up to {FORMAT}. Upgrade medkin."
        )
    refuse_foreign([header, contents.get("hyper_parameters")], plugins, origin)


def read_contents(path: str | Path, plugins: Collection[str] = ()) -> dict[str, Any]:
    """The file's values, loaded weights-only and checked before anything that they name is imported."""
    path = Path(path).expanduser()
    if not path.is_file():
        remedy = (
            f"Did you mean {path / 'best.ckpt'}?"
            if (path / "best.ckpt").is_file()
            else "Give a .ckpt that `fit` wrote."
        )
        raise UserError(f"There is no checkpoint file at {path}. {remedy}")
    try:
        contents = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # A damaged archive or pickle can raise nearly anything.
        raise UserError(
            f"Cannot open {path}: it is damaged, or holds more than tensors and plain values. "
            "Give a .ckpt that `fit` wrote."
        ) from error
    check_contents(contents, plugins, path)
    return contents


def read_checkpoint(path: str | Path, plugins: Collection[str] = (), device: torch.device | str = "cpu") -> Checkpoint:
    contents = read_contents(path, plugins)
    try:
        checkpoint = Checkpoint.from_contents(contents)
    except (KeyError, TypeError, RuntimeError) as error:
        raise UserError(
            f"The weights and recipe in {path} do not agree ({error!r:.160}). Fit the model again."
        ) from error
    checkpoint.model.to(device)
    return checkpoint


def load_model(ckpt: str | Path, plugins: Collection[str] = (), device: torch.device | str | None = None) -> Model:
    """The model in a checkpoint, ready to embed. It needs no config, training data or network.

    Args:
        ckpt: A best.ckpt or last.ckpt, or an index's model.ckpt.
        plugins: The modules of your own whose classes the checkpoint may name.
        device: By default, CUDA if there is a GPU.
    """
    return read_checkpoint(ckpt, plugins, device or default_device()).model
