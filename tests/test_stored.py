"""Files of every released format keep opening, and give the numbers that they gave."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from pictures import save
from PIL import Image

from medkin import Index, UserError, load_model
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.predict import predict
from medkin.commands.scoring import validate

STORED = Path(__file__).parent / "stored"
pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("header", sorted(STORED.glob("*/*/index.json")), ids=lambda path: "/".join(path.parts[-3:-1]))
def test_an_index_and_its_model_open_whole(header, tmp_path):
    folder, stripes = shutil.copytree(header.parent, tmp_path / "index"), header.parents[1] / "stripes"
    index, model = Index.open(folder), load_model(folder / "model.ckpt", device="cpu")
    embeddings = model.embed([stripes / name for name in index.items["id"]])
    torch.testing.assert_close(embeddings, index.embeddings, atol=0.02, rtol=0.01)
    torch.testing.assert_close(model.predictions(index.embeddings), index.outputs().predictions, atol=1e-4, rtol=0)
    assert index.search(stripes / "down/p10.png", k=1)["id"].item() == "down/p10.png"
    assert validate(folder / "model.ckpt", {"data.root": stripes})["items"] == (index.items["split"] == "val").sum()
    assert len(export(folder, options={"data.root": stripes}, append=True)) == len(index)


@pytest.mark.parametrize("last", sorted(STORED.glob("*/last.ckpt")), ids=lambda path: path.parent.name)
def test_a_run_resumes(last, tmp_path):
    options = {"data.root": last.with_name("stripes"), "trainer.default_root_dir": tmp_path, "trainer.max_epochs": 2}
    run = fit(options=options, ckpt_path=last)
    assert torch.load(run / "last.ckpt")["global_step"] == 2 * torch.load(last)["global_step"]


AGES = STORED / "format_1/ages"


@pytest.fixture
def old_run(tmp_path):
    """A run's folder of format 1: a regression that named a forest, on 16-bit files that each had their own depth."""
    contents = torch.load(AGES / "best.ckpt")
    (tmp_path / "cache").mkdir()
    data = contents["medkin"]["recipe"]["data"]
    data.update(root=str(AGES / "scans"), table=[str(AGES / "ages.csv")], cache_dir=str(tmp_path / "cache"))
    torch.save(contents, tmp_path / "best.ckpt")
    (tmp_path / "config.yaml").write_text(yaml.safe_dump({"data": data}))
    return tmp_path


def test_a_run_of_format_1_gives_its_answers_and_so_does_its_shareable_copy(old_run):
    expected = pd.read_csv(AGES / "predictions.csv")
    export(old_run / "index", old_run / "best.ckpt")
    assert "history" not in torch.load(old_run / "index/model.ckpt")["medkin"]
    for path in (old_run / "best.ckpt", old_run / "index/model.ckpt"):
        table = predict(path, {"model.descriptors": ["ColourMoments", "LBP"]})
        assert list(table["split"]) == list(expected["split"])
        assert list(table["predicted"]) == pytest.approx(list(expected["predicted"]), rel=1e-5)
    assert not list((old_run / "cache").iterdir())


def test_a_lone_checkpoint_of_format_1_names_no_path_and_still_knows_its_items(old_run, tmp_path):
    (old_run / "config.yaml").unlink()
    with pytest.raises(UserError, match=r"--data\.root"):
        validate(old_run / "best.ckpt")
    splits = pd.read_csv(AGES / "predictions.csv")["split"]
    assert validate(old_run / "best.ckpt", {"data.root": AGES / "scans"})["items"] == (splits == "val").sum()
    for path in AGES.glob("scans/*"):
        save(np.array(Image.open(path)) // 2, tmp_path / "converted" / f"{path.stem}.tif")
    told = predict(old_run / "best.ckpt", {"data.root": tmp_path / "converted"})["split"]
    assert list(told.isna()) == list(splits == "test")


def test_a_run_that_trained_what_is_now_frozen_resumes(tmp_path, capsys):
    last = STORED / "format_1/last.ckpt"
    contents = torch.load(last)
    contents["optimizer_states"][0]["param_groups"][0]["params"].append(999)
    torch.save(contents, tmp_path / "last.ckpt")
    options = {"data.root": last.with_name("stripes"), "trainer.default_root_dir": tmp_path, "trainer.max_epochs": 2}
    assert torch.load(fit(options=options, ckpt_path=tmp_path / "last.ckpt") / "last.ckpt")["epoch"] == 1
    assert "optimiser starts afresh" in capsys.readouterr().out
