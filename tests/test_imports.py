"""The package's shape: layers, no circles, and one home for BraTS."""

import ast
import re
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import medkin

PACKAGE = Path(medkin.__file__).parent
ORDER = [
    *("io", "imaging", "features", "networks", "retrieval", "tasks", "model", "data", "inference", "evaluation"),
    *("index", "training", "reports", "web", "commands", "cli"),
]
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}


def imported_by(module):
    """Every module that it names, even inside a function or for type checking alone."""
    for node in ast.walk(ast.parse(FILES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{module} has a relative import"
            inner = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else node.module for name in inner)


IMPORTS = {module: set(imported_by(module)) for module in FILES}


def layer(module):
    """A package's place in the order. The modules at the top are open to all."""
    return next((ORDER.index(name) for name in module.split(".")[1:2] if name in ORDER), -1)


def test_every_package_has_a_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(ORDER)


def test_a_package_imports_only_from_those_above_it():
    inner = {module: names & set(FILES) for module, names in IMPORTS.items() if module != "medkin"}
    assert [(module, name) for module, names in inner.items() for name in names if layer(name) > layer(module)] == []


def test_only_the_last_layers_import_lightning():
    users = {module for module, names in IMPORTS.items() if any(name.startswith("lightning") for name in names)}
    assert {module.split(".")[1] for module in users} <= {"training", "commands", "cli"}


@pytest.mark.parametrize("depth", [3, None], ids=["subpackages", "modules"])
def test_there_is_no_circle(depth):
    graph = {}
    for module, names in IMPORTS.items():
        own, *others = (".".join(name.split(".")[:depth]) for name in (module, *names & set(FILES)))
        graph.setdefault(own, set()).update(set(others) - {own})
    assert len(list(TopologicalSorter(graph).static_order())) == len(graph)


def test_brats_is_known_only_to_its_reader_its_layout_and_the_phantoms():
    words = re.compile(r"(?<!denception_)brats|flair|t1ce|mgmt", re.IGNORECASE)
    knowing = {module for module, path in FILES.items() if words.search(path.read_text(encoding="utf-8"))}
    assert knowing <= {"medkin.io.brats", "medkin.data.layouts.brats", "medkin.data.phantoms", "medkin.model.format_1"}
    assert "brats" not in FILES["medkin.model.format_1"].read_text(encoding="utf-8").lower()  # It names four channels.


def test_a_kind_of_target_is_named_only_where_it_is_defined_or_stored():
    """Nothing chooses by the kind of task, but for the readers of labels and of released formats."""
    choosing = re.compile(r"\.regression\b|[\"'](regression|multilabel)[\"']|\b(MultiClass|MultiLabel|Regression)\b")
    knowing = {module for module, path in FILES.items() if choosing.search(path.read_text(encoding="utf-8"))}
    readers = ("data.tables.", "data.layouts.", "data.datasets", "model.format_1", "index.stored")
    allowed = tuple(f"medkin.{name}" for name in ("tasks", *readers))
    assert [module for module in knowing if not module.startswith(allowed)] == []
