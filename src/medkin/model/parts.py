"""Parts named by `class_path`: finding them, checking them before any import, and building them."""

import inspect
import json
from collections.abc import Callable, Collection, Iterable, Iterator
from importlib import import_module
from typing import Any

from torch import nn

from medkin.errors import UserError, nearest
from medkin.imaging.views import VIEWS, WHOLE

# A part's class, alone or as {class_path, init_args, group, view}. medkin's own classes need no module.
Spec = str | dict
SPEC_KEYS = ("class_path", "init_args", "group", "view")
PART_MODULES = ("medkin.features", "medkin.networks", "medkin.imaging.regions")
OWN_MODULES = (*PART_MODULES, "medkin.training")
CLASS_KEYS = (
    "class_path",
    "backbones",
    "descriptors",
    "colour_backbones",
    "colour_descriptors",
    "region",
    "fusion",
    "classifier",
)
# Only training builds these, and checks them then. Each has the module in which a bare name is looked for.
TRAINING_PARTS = {
    "optimizer": "torch.optim",
    "lr_scheduler": "torch.optim.lr_scheduler",
    "loss": "torch.nn",
    "augmentation": "kornia.augmentation",
}
# What the model tells a part about the data, if its constructor asks.
CONTEXT = ("in_channels", "size", "widths", "handcrafted", "trained", "stages", "link", "predicted")


def classes_in(home: str) -> dict[str, type]:
    return {
        name: value
        for name, value in vars(import_module(home)).items()
        if isinstance(value, type) and issubclass(value, nn.Module) and value.__module__.startswith("medkin.")
    }


def import_class(class_path: str, base: type) -> type:
    module, _, name = class_path.rpartition(".")
    try:
        found = getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise UserError(f"Cannot import {class_path}: {error}. Check its spelling and PYTHONPATH.") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{class_path} is not a subclass of torch's {base.__name__}. Name one that is.")
    return found


def find_class(class_path: str, homes: Collection[str] = PART_MODULES) -> tuple[str, type]:
    """The class and its full path."""
    module, _, name = class_path.rpartition(".")
    if module and module not in OWN_MODULES:
        return class_path, import_class(class_path, nn.Module)
    names: list[str] = []
    for home in [module] if module else homes:
        for own, found in classes_in(home).items():
            if own.lower() == name.replace("_", "").replace("-", "").lower():
                return f"{home}.{own}", found
            names.append(own)
    raise UserError(f"medkin has no part called {class_path}. {nearest(name, names)}")


def as_dict(spec: Spec) -> dict[str, Any]:
    """A spec with both `class_path` and `init_args`."""
    full = {"class_path": spec} if isinstance(spec, str) else spec
    if isinstance(full, dict) and isinstance(full.get("class_path"), str) and set(full) <= set(SPEC_KEYS):
        full = full | {"init_args": full.get("init_args") or {}}
        if isinstance(full["init_args"], dict):
            return full
    raise UserError(f"{spec} is not a part. Write a class's name, or class_path with init_args.")


def complete(spec: Spec) -> dict[str, Any]:
    """The spec with its full path and every default written out, so that it builds the same part in any release."""
    spec = as_dict(spec)
    if spec.get("view", WHOLE) not in VIEWS:
        raise UserError(f"There is no view {spec['view']}. Choose from {', '.join(VIEWS)}.")
    given = spec["init_args"]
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
    return instantiate(find_class(spec["class_path"])[1], spec["init_args"], context)


def asked_by(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of the values that it has a parameter for."""
    parameters = inspect.signature(function).parameters
    return {name: value for name, value in offered.items() if name in parameters}


def instantiate(found: type, arguments: dict[str, Any], context: dict[str, Any]) -> Any:
    """The class is given its arguments, and whichever of `context` it asks for."""
    asked = asked_by(found, context)
    try:
        return found(**(asked | arguments))
    except UserError:
        raise
    except (TypeError, ValueError, AttributeError, RuntimeError) as error:
        raise UserError(f"Cannot build {found.__name__} from {arguments}: {error}. Check those values.") from error


def class_paths(value: Any, key: object = None) -> Iterator[str]:
    if isinstance(value, dict):
        for name, inner in value.items():
            if name not in TRAINING_PARTS:
                yield from class_paths(inner, name)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from class_paths(inner, key)
    elif isinstance(value, str) and key in CLASS_KEYS:
        yield value


def modules_named(stored: Any) -> list[str]:
    """The plug-in modules that building the model in `stored` imports."""
    return sorted({class_path.rpartition(".")[0] for class_path in class_paths(stored)} - {"", *OWN_MODULES})


def refuse_foreign(named: Iterable[str], plugins: Collection[str], origin: object) -> None:
    """Refuse, importing nothing, any class path that is neither medkin's nor in an admitted module."""
    for class_path in named:
        module, _, name = class_path.rpartition(".")
        if not (name.isidentifier() and module in ("", *OWN_MODULES, *plugins)):
            raise UserError(
                f"{origin} names the class {class_path!r}, which is not medkin's, and importing it would run its code. "
                f"If you trust it, pass --plugins {module} (in Python, plugins=[{module!r}])."
            )
