"""Files of every released format keep opening, and give the numbers that they gave."""

import shutil
from pathlib import Path

import pytest
import torch

from medkin import Index, load_model
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.scoring import validate

STORED = Path(__file__).parent / "stored"
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("header", sorted(STORED.glob("*/*/index.json")), ids=lambda path: "/".join(path.parts[-3:-1]))
def test_an_index_and_its_model_open_whole(header, tmp_path):
    folder, stripes = shutil.copytree(header.parent, tmp_path / "index"), header.parents[1] / "stripes"
    index, model = Index.open(folder), load_model(folder / "model.ckpt", device="cpu")
    embeddings = model.embed([stripes / name for name in index.items["id"]])
    torch.testing.assert_close(embeddings, index.embeddings, atol=0.02, rtol=0.01)
    torch.testing.assert_close(model.answers(index.embeddings), index.outputs().answers, atol=1e-4, rtol=0)
    assert index.search(stripes / "down/p10.png", k=1)["id"].item() == "down/p10.png"
    assert validate(folder / "model.ckpt", {"data.root": stripes})["items"] == (index.items["split"] == "val").sum()
    assert len(export(folder, options={"data.root": stripes}, append=True)) == len(index)


@pytest.mark.parametrize("last", sorted(STORED.glob("*/last.ckpt")), ids=lambda path: path.parent.name)
def test_a_run_resumes(last, tmp_path):
    options = {"data.root": last.with_name("stripes"), "trainer.default_root_dir": tmp_path, "trainer.max_epochs": 2}
    run = fit(options=options, ckpt_path=last)
    assert torch.load(run / "last.ckpt")["global_step"] == 2 * torch.load(last)["global_step"]
