"""Parts named by `class_path`: finding them, checking them before any import, and building them."""

import inspect
import json
from collections.abc import Collection, Iterator
from importlib import import_module
from typing import Any

from torch import nn

from medkin.errors import UserError, nearest

# A part's class, alone or as {class_path, init_args, group}. medkin's own classes need no module.
Spec = str | dict
HOMES = ("medkin.features", "medkin.networks", "medkin.imaging.regions")
OWN_MODULES = (*HOMES, "medkin.training")
CLASS_KEYS = ("class_path", "backbones", "descriptors", "colour_descriptors", "region", "fusion", "classifier")
# What the model tells a part about the data, if its constructor asks.
CONTEXT = ("in_channels", "size", "widths", "handcrafted")


def classes_in(home: str) -> dict[str, type]:
    return {
        name: value
        for name, value in vars(import_module(home)).items()
        if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__.startswith("medkin.")
    }


def find_class(class_path: str, homes: Collection[str] = HOMES) -> tuple[str, type]:
    """The class and its full path."""
    module, _, name = class_path.rpartition(".")
    if module and module not in OWN_MODULES:
        try:
            found = getattr(import_module(module), name)
        except (ImportError, AttributeError) as error:
            raise UserError(f"Cannot import {class_path}: {error}. Check its spelling and PYTHONPATH.") from error
        if not (isinstance(found, type) and issubclass(found, nn.Module)):
            raise UserError(f"{class_path} is not an nn.Module class. Name one that is.")
        return class_path, found
    names: list[str] = []
    for home in [module] if module else homes:
        for own, found in classes_in(home).items():
            if own.lower() == name.replace("_", "").replace("-", "").lower():
                return f"{home}.{own}", found
            names.append(own)
    raise UserError(f"medkin has no part called {class_path}. {nearest(name, names)}")


def complete(spec: Spec) -> dict[str, Any]:
    """The spec with its full path and every default written out, so that it builds the same part in any release."""
    spec = {"class_path": spec} if isinstance(spec, str) else spec
    given = spec.get("init_args") or {}
    well_formed = isinstance(spec.get("class_path"), str) and isinstance(given, dict)
    if not well_formed or set(spec) - {"class_path", "init_args", "group"}:
        raise UserError(f"{spec} is not a part. Write a class's name, or class_path with init_args.")
    class_path, found = find_class(spec["class_path"])
    parameters = inspect.signature(found).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in set(given) - set(parameters):
            raise UserError(f"{found.__name__} has no argument {name}. {nearest(name, set(parameters) - set(CONTEXT))}")
    plain = (bool, int, float, str, tuple, list, type(None))
    defaults = {
        name: p.default for name, p in parameters.items() if isinstance(p.default, plain) and name not in CONTEXT
    }
    # A part that names something outside, such as a model on a hub, writes out all that building it needs.
    arguments = getattr(found, "complete_arguments", dict)(defaults | given)
    try:
        return json.loads(json.dumps({**spec, "class_path": class_path, "init_args": arguments}))
    except TypeError as error:
        raise UserError(f"The arguments of {class_path} must be plain values: {error}.") from error


def build(spec: dict[str, Any], **context: Any) -> Any:
    found = find_class(spec["class_path"])[1]
    asked = {name: value for name, value in context.items() if name in inspect.signature(found).parameters}
    try:
        return found(**(asked | spec["init_args"]))
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise UserError(
            f"Cannot build {found.__name__} from {spec['init_args']}: {error}. Check those values."
        ) from error


def class_paths(value: Any, key: object = None) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from class_paths(inner, name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from class_paths(inner, key)
    elif isinstance(value, str) and key in CLASS_KEYS:
        yield value


def modules_named(stored: Any) -> list[str]:
    """The plug-in modules whose classes `stored` names."""
    return sorted({class_path.rpartition(".")[0] for class_path in class_paths(stored)} - {"", *OWN_MODULES})


def refuse_foreign(stored: Any, plugins: Collection[str], origin: object) -> None:
    """Refuse, importing nothing, any class path in `stored` that is neither medkin's nor in an admitted module."""
    for class_path in class_paths(stored):
        module, _, name = class_path.rpartition(".")
        if not (name.isidentifier() and module in ("", *OWN_MODULES, *plugins)):
            raise UserError(
                f"{origin} names the class {class_path!r}, which is not medkin's, and importing it would run its code. "
                f"If you trust it, pass --plugins {module} (in Python, plugins=[{module!r}])."
            )
