"""A checkpoint with new options laid over its own."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from medkin.commands.settings import Options, Settings, gather_options, model_class, resolve
from medkin.errors import UserError
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.recipe import Recipe
from medkin.retrieval import Ranking

# What a checkpoint keeps of the trainer's settings: plain values that name no class and no machine.
KEPT = (
    *("max_epochs", "min_epochs", "max_steps", "accumulate_grad_batches", "gradient_clip_val", "deterministic"),
    *("limit_train_batches", "limit_val_batches", "check_val_every_n_epoch", "log_every_n_steps", "precision"),
)
TABLE_OPTIONS = ("id_column", "label_column", "patient_column", "split_column", "mask_column")


def kept_settings(settings: Settings) -> dict[str, Any]:
    trainer = {name: value for name, value in settings.trainer.items() if name in KEPT}
    return {
        "name": settings.name,
        "model": settings.model,
        "trainer": trainer,
        "seed_everything": settings.seed_everything,
    }


def data_for(recipe: Recipe, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """The run's data options. Its tables describe its own root, so another root keeps only those that moved with it."""
    data, given = dict(recipe.data), dict(pairs)
    old, new = data["root"], given.get("data.root")
    if old and new and Path(new).expanduser().resolve() != Path(old).resolve():
        inside = [Path(table).relative_to(old) for table in recipe.options.tables if Path(table).is_relative_to(old)]
        data["table"] = [str(new / table) for table in inside if (Path(new).expanduser() / table).is_file()]
        if not (data["table"] or given.get("data.table")):
            data |= dict.fromkeys(TABLE_OPTIONS)
    # Another machine may have no such folder.
    return data if Path(data["cache_dir"] or "").is_dir() else data | {"cache_dir": None}


def without_files(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: without_files(inner) for name, inner in value.items() if name != "weights"}
    return [without_files(inner) for inner in value] if isinstance(value, list) else value


def apply_design(recipe: Recipe, settings: Settings, origin: object) -> None:
    """Take the settings' ranking, and refuse any other change to the model, whose weights are set."""
    from medkin.training.design import choose_parts

    design = model_class(settings.model["class_path"])(**settings.model["init_args"]).design
    wanted = choose_parts(design, recipe.channels) | {"late_fusion": design["late_fusion"]}
    for name, stored in (recipe.parts | {"late_fusion": recipe.late_fusion}).items():
        if without_files(wanted[name]) != without_files(stored):
            raise UserError(
                f"The config or --model.* options change the {name} of {origin}, whose weights are for the old. "
                "Leave them out, or fit a new model."
            )
    ranking = replace(Ranking.from_dict(recipe.ranking), measure=design["measure"], group_first=design["group_first"])
    recipe.ranking = ranking.to_dict()


def restore(
    ckpt_path: str | Path,
    config: str | Path | None,
    options: Options | None,
    plugins: Collection[str],
    resuming: bool = False,
) -> tuple[Checkpoint, Settings]:
    checkpoint, pairs = read_checkpoint(ckpt_path, plugins), gather_options(config, options)
    recipe, stored = checkpoint.model.recipe, Settings(**checkpoint.settings)
    trainer = kept_settings(stored)["trainer"] if resuming else {}
    settings = resolve(pairs, replace(stored, data=data_for(recipe, pairs), trainer=trainer), needs_model=resuming)
    if settings.options.intensity != recipe.options.intensity:
        raise UserError(
            f"{ckpt_path} knows its items by their pixels under --data.intensity {recipe.options.intensity}. "
            "Keep that, or fit a new model."
        )
    if settings.model != stored.model:
        apply_design(recipe, settings, ckpt_path)
    checkpoint.history.relabels = not settings.options.tables
    recipe.data = settings.data
    return checkpoint, settings
