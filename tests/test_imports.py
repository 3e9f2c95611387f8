import ast
from pathlib import Path

import pytest

import medkin

PACKAGE = Path(medkin.__file__).parent
ORDER = [
    "imaging",
    "features",
    "networks",
    "retrieval",
    "data",
    "evaluation",
    "model",
    "index",
    "training",
    "reports",
    "commands",
]


def imported_by(package):
    for path in (PACKAGE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert not node.level, f"{path} has a relative import"
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_package_has_a_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_a_package_imports_only_from_those_above_it(package):
    names = list(imported_by(package))
    assert not {name[1] for name in names if name[0] == "medkin"} & set(ORDER[ORDER.index(package) + 1 :])
    assert package in ("training", "commands") or not any(name[0] == "lightning" for name in names)
