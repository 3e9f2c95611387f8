"""Every declared dependency is imported, and every import declared."""

import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = PROJECT["optional-dependencies"]
RUNTIME_EXTRAS = [line for extra, lines in EXTRAS.items() if extra not in ("test", "lint") for line in lines]


def names(requirements):
    return {re.sub(r"[-_.]+", "-", re.match(r"[\w.-]+", line)[0]).lower() for line in requirements}


def imports(folder):
    """The distributions that may provide each outside module. One that is not installed goes by its own name."""
    modules = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                modules |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module.partition(".")[0])
            elif isinstance(node, ast.Call) and (call := re.search(r"^[\w.]*import_module\('(\w+)", ast.unparse(node))):
                modules.add(call[1])
    own = {path.stem for home in ("src", folder) for path in (ROOT / home).iterdir()}
    providers = packages_distributions()
    return {module: names(providers.get(module, [module])) for module in modules - own - sys.stdlib_module_names}


def undeclared(folder, requirements):
    return sorted(module for module, providers in imports(folder).items() if not providers & names(requirements))


def test_every_dependency_is_imported():
    assert sorted(names(PROJECT["dependencies"]).difference(*imports("src").values())) == []


def test_every_import_is_declared():
    assert undeclared("src", PROJECT["dependencies"] + RUNTIME_EXTRAS) == []
    assert undeclared("tests", PROJECT["dependencies"] + RUNTIME_EXTRAS + EXTRAS["test"]) == []
