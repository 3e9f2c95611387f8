"""The kinds of target. Each is a `Task` in a file of its own here, which `--data.task` names by its `kind`."""

from importlib import import_module
from pkgutil import iter_modules

from medkin.errors import UserError, nearest
from medkin.tasks.task import KINDS, Task


def import_kinds() -> None:
    for module in iter_modules(__path__):
        import_module(f"{__name__}.{module.name}")


def task_class(kind: str) -> type[Task]:
    if kind not in KINDS:
        raise UserError(f"--data.task cannot be {kind}. {nearest(kind, KINDS)}")
    return KINDS[kind]


import_kinds()
__all__ = ["Task", "task_class"]
