"""A command's settings: the checkpoint's, then the config's, then the explicit options, the last winning."""

import json
import re
from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from jsonargparse import ArgumentError, ArgumentParser, Namespace, get_loader

from medkin.commands import BESIDE_MODEL, SECTIONS, TEXT_LISTS
from medkin.commands.config import find_config, read_config
from medkin.commands.overrides import as_list, assign
from medkin.data.options import DataOptions
from medkin.errors import UserError, nearest
from medkin.model.parts import SPEC_KEYS, TRAINING_PARTS, Spec, find_class

# Dotted names and their values, as in {"data.root": "scans", "trainer.max_epochs": 5}.
Options = Mapping[str, Any] | Iterable[tuple[str, Any]]
Pairs = list[tuple[str, Any]]

TEXT_OPTIONS = {f"data.{f.name}" for f in fields(DataOptions) if f.type == str | None}
TEXT_OPTIONS |= {"trainer.default_root_dir", "model.weights"}


class Dumper(yaml.SafeDumper):
    """It quotes text such as 1e3, which configs read as a number though plain YAML does not."""


Dumper.add_implicit_resolver("tag:yaml.org,2002:float", re.compile(r"[-+]?[\d._]+[eE][-+]?\d+$"), "-+.0123456789")


@dataclass
class Settings:
    """Plain values, as a config holds them. `name` is the config's."""

    model: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)
    seed_everything: int = 0
    name: str = "run"

    @property
    def options(self) -> DataOptions:
        return DataOptions(**self.data)

    def with_size(self, size: int | None) -> Settings:
        return replace(self, data=self.data | {"size": size})

    def sections(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SECTIONS}

    def as_yaml(self) -> str:
        return yaml.dump(self.sections(), Dumper=Dumper, sort_keys=False, allow_unicode=True)


@cache
def parser_of(owner: type) -> ArgumentParser:
    parser = ArgumentParser(exit_on_error=False)
    parser.add_class_arguments(owner, fail_untyped=False, instantiate=False)
    return parser


def defaults_of(owner: type) -> dict[str, Any]:
    return parser_of(owner).get_defaults().as_dict()


def parse(owner: type, section: str, values: Mapping[str, Any]) -> Namespace:
    """`values` as the types that `owner`'s constructor asks for."""
    known = defaults_of(owner)
    for name in values:
        if name not in known:
            offer = nearest(f"--{section}.{name}", [f"--{section}.{other}" for other in known])
            raise UserError(f"There is no option --{section}.{name}. {offer}")
    try:
        # The parser rewrites nested lists in place.
        return parser_of(owner).parse_object(deepcopy(dict(values)), defaults=False)
    except ArgumentError as error:
        name = next((name for name in values if f'key "{name}"' in str(error)), "*")
        reasons = [line for line in str(error).splitlines() if "Expected a" in line and "NoneType" not in line]
        cause = reasons[0].strip(" -").partition(". Got value")[0] if reasons else error
        raise UserError(f"--{section}.{name} cannot be {values.get(name, 'as given')}: {cause}.") from error


def model_class(class_path: str) -> type:
    from medkin.training import Classifier

    found = find_class(class_path, ["medkin.training"])[1]
    if not issubclass(found, Classifier):
        raise UserError(f"{class_path} is not a medkin.training.Classifier. Name one, such as FusionClassifier.")
    return found


def read_label_map(names: Any) -> dict[str, str | None]:
    if not isinstance(names, dict) or any(isinstance(name, bool | list | dict) for name in (*names, *names.values())):
        raise UserError(
            f"--data.label_map cannot be {names}. Write it as '{{old: new, other: null}}', with yes and no in quotes."
        )
    return {str(old): None if new in (None, "null") else str(new) for old, new in names.items()}


def read_value(key: str, value: Any) -> Any:
    """A value as it was typed or written. Names and paths stay text, even if they look like numbers."""
    one_target = key == "data.target" and not isinstance(value, list | tuple) and not str(value).startswith("[")
    if key in TEXT_OPTIONS or one_target:
        return None if value in (None, "null") else str(value)
    if key in ("data.plane", "data.hounsfield", "data.unit") and isinstance(value, str):
        value = value.lower()
    try:
        if key.rstrip("+") in TEXT_LISTS:
            texts = [
                yaml.load(v, yaml.BaseLoader) if isinstance(v, str) and v[:1] == "[" else v for v in as_list(value)
            ]
            return [str(text) for part in texts for text in as_list(part) if text != "null"]
        if key == "data.label_map":
            return read_label_map(yaml.load(value, yaml.BaseLoader) if isinstance(value, str) else value)
        return get_loader("yaml")(value) if isinstance(value, str) else json.loads(json.dumps(value, default=str))
    except yaml.YAMLError as error:
        raise UserError(f"Cannot read --{key} {value}: {error}. Check its brackets and quotes.") from error


def config_pairs(config: dict[str, Any]) -> Pairs:
    """A config as options, one for each argument."""
    pairs: Pairs = []
    for section, values in config.items():
        if isinstance(values, dict):
            values = dict(values)
            arguments = (values.pop("init_args", None) or {}) if section == "model" else {}
            if not isinstance(arguments, dict):
                raise UserError(f"model.init_args cannot be {arguments}. Write one `name: value` a line.")
            pairs += [(f"{section}.{name}", value) for name, value in (values | arguments).items()]
        elif values is not None:
            pairs.append((section, values))
    return pairs


def as_pairs(options: Options | None) -> Pairs:
    return list(options.items() if isinstance(options, Mapping) else options or [])


def gather_options(config: str | Path | None, options: Options | None) -> Pairs:
    """The config's values, then the explicit ones, under their dotted names."""
    pairs: Pairs = []
    configured = config_pairs(read_config(find_config(config))) if config else []
    # A section beside the model wins over the model's own argument, wherever it stands in the file.
    configured.sort(key=lambda pair: pair[0].partition(".")[0] in BESIDE_MODEL)
    for key, value in [*configured, *as_pairs(options)]:
        if key.partition(".")[0] in BESIDE_MODEL:
            key = f"model.{key}"
        if key.partition(".")[0] not in SECTIONS:
            raise UserError(f"There is no option --{key}. Options start with model., data. or trainer.")
        value = read_value(key, value)
        pairs += config_pairs({key: value}) if key in SECTIONS and isinstance(value, dict) else [(key, value)]
    pairs = [(key.replace("model.init_args.", "model."), value) for key, value in pairs]
    return [("model.class_path" if key == "model" else key, value) for key, value in pairs]


def resolve_model(base: dict[str, Any], pairs: Pairs) -> dict[str, Any]:
    paths = [base.get("class_path"), *(value for key, value in pairs if key == "class_path")]
    if not paths[-1]:
        raise UserError("No model is named. Give --config, such as instant.yaml or denception_brats.yaml.")
    found = model_class(str(paths[-1]))
    arguments = defaults_of(found)
    arguments |= {name: value for name, value in base.get("init_args", {}).items() if name in arguments}
    for key, value in pairs:
        part, _, inner = key.partition(".")
        needs_class = part in TRAINING_PARTS and inner not in ("", *SPEC_KEYS)
        if needs_class and not isinstance(arguments.get(part), Spec | list):
            raise UserError(f"--model.{key} needs a class to belong to. Give --model.{part} CLASS before it.")
        if key != "class_path":
            arguments = assign(arguments, key.split("."), value)
    for name, default in defaults_of(found).items():
        if isinstance(default, list | tuple):
            arguments[name] = as_list(arguments[name])
    home = "medkin.training" if found.__module__.startswith("medkin.") else found.__module__
    plain = json.loads(json.dumps(parse(found, "model", arguments).as_dict()))
    return {"class_path": f"{home}.{found.__name__}", "init_args": plain}


def make_settings(pairs: Pairs, base: Settings | None = None, needs_model: bool = False) -> Settings:
    """Lay the options over `base`. Lightning is imported only if a model is needed or named."""
    base = base or Settings()
    merged = base.sections()
    for key, value in pairs:
        if not key.startswith("model."):
            merged = assign(merged, key.split("."), value)
    for section in ("data", "trainer"):
        if not isinstance(merged[section], dict):
            raise UserError(f"--{section} cannot be {merged[section]}. Set its options by name, as in --data.root DIR.")
    seed = merged["seed_everything"]
    if not (isinstance(seed, int) and 0 <= seed < 2**32):
        raise UserError(f"--seed_everything cannot be {seed}. Give a whole number from 0.")

    data = merged["data"]
    textual = TEXT_OPTIONS | TEXT_LISTS | {"data.label_map"}
    typed = parse(DataOptions, "data", {name: value for name, value in data.items() if f"data.{name}" not in textual})
    options = DataOptions(**(data | typed.as_dict()))
    options.table = [str(Path(table).expanduser().absolute()) for table in options.tables] or None
    options.classes = options.classes or None
    if options.root:
        options.root = str(Path(options.root).expanduser().absolute())

    model_pairs = [(key.removeprefix("model."), value) for key, value in pairs if key.startswith("model.")]
    model = resolve_model(base.model, model_pairs) if model_pairs or needs_model else base.model
    return Settings(model, asdict(options), merged["trainer"], int(seed), base.name)
