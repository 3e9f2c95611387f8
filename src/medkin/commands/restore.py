"""A checkpoint with new options laid over its own."""

import re
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from medkin.commands.settings import Options, Pairs, Settings, gather_options, make_settings, model_class
from medkin.console import say
from medkin.data.record import Record, options_of, read_record, shareable
from medkin.errors import UserError
from medkin.index.files import MODEL, is_index, read_header
from medkin.index.origin import record_for_other_data
from medkin.index.stored import read_items
from medkin.inference.predictor import Predictor
from medkin.model.checkpoint import Checkpoint, read_checkpoint
from medkin.model.parts import TRAINING_PARTS, complete
from medkin.model.recipe import PREPROCESSING, Recipe
from medkin.retrieval import Ranking

# What a checkpoint keeps of the trainer's settings: plain values that name no class and no machine.
TRAINER_KEPT = (
    *("max_epochs", "min_epochs", "max_steps", "accumulate_grad_batches", "gradient_clip_val", "deterministic"),
    *("limit_train_batches", "limit_val_batches", "check_val_every_n_epoch", "log_every_n_steps", "precision"),
)
TABLE_OPTIONS = ("id_column", "label_column", "patient_column", "split_column", "mask_column")
# What the weights are fitted to.
FITTED = tuple(f"data.{name}" for name in (*PREPROCESSING, "hounsfield", "columns", "unit"))
# What a run cannot change halfway.
FIXED_FOR_A_RUN = (
    *(f"data.{name}" for name in ("target", "label_column", "label_map", "classes", "task")),
    *("model.optimizer", "model.lr_scheduler", "model.weights"),
)
SPLITTING = tuple(f"data.{name}" for name in ("split_seed", "val_share", "test_share"))
# What acts only while the weights are being trained.
FOR_TRAINING = (
    *("epochs", "lr", "backbone_lr_scale", "weight_decay"),
    *("contrastive", "flip", "start_size", "weights", *TRAINING_PARTS),
)


class Restored(NamedTuple):
    checkpoint: Checkpoint
    record: Record
    settings: Settings


def kept_settings(settings: Settings) -> dict[str, Any]:
    trainer = {name: value for name, value in settings.trainer.items() if name in TRAINER_KEPT}
    return {name: getattr(settings, name) for name in ("name", "model", "seed_everything")} | {"trainer": trainer}


def data_for(recipe: Recipe, paths: dict[str, Any] | None, pairs: Pairs) -> dict[str, Any]:
    """The run's data options. Its tables describe its own root, so another root keeps only those that moved with it."""
    data, given = asdict(options_of(recipe)) | (paths or {}), dict(pairs)
    old, new = data["root"], given.get("data.root")
    if old and new and Path(new).expanduser().resolve() != Path(old).resolve():
        inside = [Path(table).relative_to(old) for table in data["table"] or () if Path(table).is_relative_to(old)]
        data["table"] = [str(new / table) for table in inside if (Path(new).expanduser() / table).is_file()]
        for name in ("include", "exclude"):
            if data[name] and f"data.{name}" not in given:
                say(f"The run's --data.{name} describes {old}, and does not hold for {new}.")
            data[name] = []
    if given.get("data.label_column") and not isinstance(data["target"], str):
        data["target"] = None
    if not (data["table"] or given.get("data.table")):
        data |= dict.fromkeys(TABLE_OPTIONS) | {"box": []}
    if given.get("data.box"):  # New data may mark its regions in the other way.
        data |= {"mask_pattern": None, "mask_column": None}
    elif given.get("data.mask_pattern") or given.get("data.mask_column"):
        data["box"] = []
    pattern = PurePath(data["mask_pattern"] or "")
    if paths is None and (pattern.is_absolute() or pattern.parts.count("..") > 2):
        data["mask_pattern"] = None
    # Another machine may have no such folder.
    return data if Path(data["cache_dir"] or "").is_dir() else data | {"cache_dir": None}


def comparable(parts: Any) -> Any:
    """Parts with this release's defaults filled in, and without the files that their weights first came from."""
    if isinstance(parts, dict):
        part = complete(parts)
        return part | {"init_args": part["init_args"] | {"weights": None}}
    return [comparable(part) for part in parts] if isinstance(parts, list) else parts


def chosen_ranking(recipe: Recipe, stored: Settings, settings: Settings, origin: object) -> Ranking:
    """The settings' ranking. Any other change to the model is refused, as its weights are set."""
    if settings.model == stored.model:
        return recipe.ranking
    design = model_class(settings.model["class_path"])(**settings.model["init_args"]).design
    old, new = stored.model.get("init_args", {}), settings.model["init_args"]
    if new.get("backbones") == old.get("backbones", ()) and new.get("colour_backbones", []) == old.get(
        "colour_backbones", []
    ):
        # Completing them anew could ask a hub.
        design = replace(design, backbones=recipe.parts["backbones"], colour_backbones=())
    wanted = design.parts(recipe.channels) | {
        "late_fusion": design.late_fusion,
        "agreement": design.agreement_for(recipe.task),
    }
    for name, parts in (recipe.parts | {"late_fusion": recipe.late_fusion, "agreement": recipe.agreement}).items():
        # Format 1 fitted no classifier to a number, whatever the config named.
        unused = name == "classifier" and not parts and recipe.task.column == "value"
        if not unused and comparable(wanted[name]) != comparable(parts):
            raise UserError(
                f"The config or --model.* options change the {name} of {origin}, whose weights are for the old. "
                "Leave them out, or fit a new model."
            )
    return Ranking(design.measure, group_first=design.group_first and bool(recipe.task.classes))


def refuse_changes(stored: Settings, settings: Settings, explicit: Pairs, origin: object, resuming: bool) -> None:
    def value(side: Settings, key: str) -> Any:
        section, _, name = key.partition(".")
        return (side.data if section == "data" else side.model.get("init_args", {})).get(name)

    for key in dict.fromkeys(".".join(key.rstrip("+").split(".")[:2]) for key, _ in explicit):
        if value(settings, key) == value(stored, key):
            continue
        if key in SPLITTING:
            say(f"The run's own split holds, whatever --{key} is.")
        too_late = key == "data.balance" or key.removeprefix("model.") in FOR_TRAINING
        if key in FITTED or (key in FIXED_FOR_A_RUN if resuming else too_late):
            raise UserError(
                f"{origin} was fitted with --{key} {value(stored, key)}, which its weights rest on. "
                "Leave the option out, or fit a new model."
            )


def restore(
    ckpt_path: str | Path,
    config: str | Path | None,
    options: Options | None,
    plugins: Collection[str],
    resuming: bool = False,
) -> Restored:
    path = Path(ckpt_path).expanduser().absolute()
    checkpoint = read_checkpoint(path, plugins, Predictor)
    record = read_record(checkpoint, path)
    if record.run_items is None and path.name == MODEL and is_index(path.parent):
        record = record_for_other_data(header := read_header(path.parent), read_items(path.parent, header), checkpoint)
    return with_options(checkpoint, record, config, options, ckpt_path, resuming)


def with_options(
    checkpoint: Checkpoint,
    record: Record,
    config: str | Path | None,
    options: Options | None,
    origin: object,
    resuming: bool = False,
) -> Restored:
    """A config's preprocessing gives way to the checkpoint's, and an explicit option that differs is refused."""
    recipe, given = checkpoint.model.recipe, (gather_options(None, options), gather_options(config, None))
    # An open size, as --print_config writes it, asks for no other than the checkpoint's.
    explicit, configured = ([pair for pair in some if pair != ("data.size", None)] for some in given)
    for key, value in configured:
        if key in FITTED and key not in dict(explicit) and value != (kept := recipe.data[key.removeprefix("data.")]):
            say(f"{origin} was fitted with --{key} {kept}, which holds in place of the config's {value}.")
    pairs = [pair for pair in configured if pair[0] not in FITTED]
    # A measure that is asked for takes the place of a finished late fusion.
    measure = dict(explicit).get("model.measure") if recipe.late_fusion and not resuming else None
    pairs += [pair for pair in explicit if not (measure and pair[0] == "model.measure")]

    stored = Settings(**checkpoint.settings)
    trainer = kept_settings(stored)["trainer"] if resuming else {}
    name = re.sub(r"[/\\:]|^\.*$", "_", str(stored.name))  # It names a folder, and the checkpoint may be anyone's.
    stored = replace(stored, data=data_for(recipe, record.paths, pairs), trainer=trainer, name=name)
    settings = make_settings(pairs, stored, needs_model=resuming)
    refuse_changes(stored, settings, explicit, origin, resuming)
    refuse_unusable_data(checkpoint, stored, settings, pairs, explicit, origin)
    if record.run_items and any(stored.data[name] != settings.data[name] for name in ("target", "label_map")):
        # The run's own labels are not the ones asked for.
        rows = record.run_items.rows.assign(label=None, value=None)
        record = replace(record, run_items=replace(record.run_items, rows=rows))

    ranking = chosen_ranking(recipe, stored, settings, origin)
    ranking, late_fusion = (replace(ranking, measure=measure), False) if measure else (ranking, recipe.late_fusion)
    checkpoint = checkpoint.with_recipe(data=shareable(settings.data), ranking=ranking, late_fusion=late_fusion)
    return Restored(checkpoint, record, settings)


def refuse_unusable_data(
    checkpoint: Checkpoint, stored: Settings, settings: Settings, pairs: Pairs, explicit: Pairs, origin: object
) -> None:
    if settings.options.root is None and not checkpoint.synthetic:
        raise UserError(
            f"{origin} is not in the folder of a run of yours, which would say where its data is. "
            "Give --data.root, and any --data.table."
        )
    label_map, other_tables = stored.options.label_map, settings.options.tables != stored.options.tables
    swaps = any(label_map.get(new or "", new) != new for new in label_map.values() if new is not None)
    if swaps and settings.options.tables and other_tables and "data.label_map" not in dict(pairs):
        raise UserError(
            f"{origin} was fitted with --data.label_map {label_map}, which would spoil labels that are already "
            "renamed. Give it again for this table, or --data.label_map '{}'."
        )
    masks = [key for key in ("data.mask_pattern", "data.mask_column") if dict(explicit).get(key)]
    if masks and not checkpoint.model.recipe.masked:
        raise UserError(f"{origin} was fitted without masks, so it cannot use any. Leave out --{masks[0]}.")
