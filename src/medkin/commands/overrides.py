"""Dotted options, such as `model.fusion.som`, laid over nested settings."""

from typing import Any

from medkin.errors import UserError
from medkin.model.parts import SPEC_KEYS


def assign(node: Any, path: list[str], value: Any) -> Any:
    """A copy of `node` with `value` at `path`.

    A part's `init_args` may be left out of the path. A list takes a position, or else means its last entry, and a name
    that ends in + appends to it.
    """
    if not path:
        return value
    key, *rest = path
    if isinstance(node, list | tuple):
        place, rest = (int(key), rest) if key.isdigit() else (len(node) - 1, path)
        if not 0 <= place < len(node):
            raise UserError(f"There is no entry {key} in a list of {len(node)}. Count from 0.")
        return [assign(entry, rest, value) if i == place else entry for i, entry in enumerate(node)]
    node = {"class_path": node} if isinstance(node, str) else dict(node) if isinstance(node, dict) else {}
    if "class_path" in node and key not in SPEC_KEYS:
        return node | {"init_args": assign(node.get("init_args"), path, value)}
    if key.endswith("+") and not rest:
        return node | {key[:-1]: [*as_list(node.get(key[:-1])), *as_list(value)]}
    return node | {key: assign(node.get(key), rest, value)}


def as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [] if value is None else [value]
