"""The manual's snippets and the notebooks run as written."""

import re
import shlex
import sys
from pathlib import Path

import nbformat
import pandas as pd
import pytest
import timm
import torch
import yaml
from nbclient import NotebookClient

from medkin.cli.main import make_parser, split_settings
from medkin.commands.config import packaged_configs
from medkin.commands.settings import gather_options, make_settings

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These pages' commands run in full, in this order, as each uses what the earlier ones wrote.
WALK = ["your-data.md", "indexes.md", "search.md", "deployment.md", "extending.md"]
pytestmark = pytest.mark.filterwarnings("ignore")


def blocks(page):
    return re.findall(r"```(\w+)\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(script):
    lines = re.findall(r"(?:^medkin|-m train) (.*)", script.replace("\\\n", " "), re.MULTILINE)
    return [shlex.split(line, comments=True) for line in lines]


@pytest.fixture
def workspace(cli, make_folder, tmp_path, monkeypatch):
    """The files that the manual speaks of. Its configs are the packaged ones, shrunk and with local weights."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("sys.dont_write_bytecode", True)
    files = sorted(make_folder(tmp_path / "scans", {"a": 16, "b": 16}).glob("*/*"))
    rows = [(path.name, f"class {path.parent.name}", path.name[:5]) for path in files]
    pd.DataFrame(rows, columns=["file", "label", "patient"]).to_excel("labels.xlsx", index=False)
    make_folder(tmp_path, {"new_scans": 1}, first=90)
    next(tmp_path.glob("new_scans/*")).rename("new_scans/001.png")
    (tmp_path / "chest.dcm").write_bytes(files[0].read_bytes())
    monkeypatch.setattr("medkin.commands.export.packaged_configs", lambda: tmp_path)
    for name in ("instant.yaml", "fusion.yaml", "pretrained.yaml"):
        config = yaml.safe_load((packaged_configs() / name).read_text())
        backbone = config["model"]["init_args"]["backbones"][0]["init_args"]
        torch.save(timm.create_model(backbone["name"]).state_dict(), "weights.pth")
        backbone["weights"] = "weights.pth"
        (tmp_path / name).write_text(yaml.safe_dump(config | {"data": {"size": 64}, "trainer": {"max_epochs": 1}}))


def test_every_snippet_runs(workspace, cli, tmp_path, request):
    request.addfinalizer(lambda: sys.modules.pop("my_parts", None))
    ran = 0
    for page in sorted(PAGES, key=lambda page: WALK.index(page.name) if page.name in WALK else len(WALK)):
        names = {}
        for language, text in blocks(page):
            if saved := re.match(r"# (\w+\.(py|yaml))\n", text):
                (tmp_path / saved[1]).write_text(text)
            elif language == "python":
                exec(compile(text, page.name, "exec"), names)
                ran += 1
            elif page.name in WALK:
                for words in commands(text):
                    outcome = cli(*words)
                    assert outcome.code == 0, (words, outcome)
                    ran += 1
    assert ran > 25
    assert (tmp_path / "report/report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for name, *words in (words for language, text in blocks(page) if language == "bash" for words in commands(text)):
        flags, options = split_settings(words)
        config = getattr(make_parser()[1][name].parse_args(flags), "config", None)
        assert make_settings(gather_options(None if config == "mine.yaml" else config, options))
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings], anchor


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_bare_and_runs(path, tmp_path):
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs for cell in code)
    NotebookClient(notebook, timeout=400, resources={"metadata": {"path": tmp_path}}).execute()
    assert code[-1].outputs
