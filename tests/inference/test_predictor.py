"""`embed` and `predict` give a picture the same numbers however it is handed over."""

import os
import tempfile
from dataclasses import FrozenInstanceError

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from medkin import UserError, load_image, load_model
from medkin.commands.export import export
from medkin.commands.predict import predict
from medkin.data.catalogue import read_catalogue
from medkin.data.items import ANNOTATED, CACHED, READ
from medkin.data.options import DataOptions
from medkin.inference.queries import infer_queries

pytestmark = pytest.mark.filterwarnings("ignore")
CLOSE = {"atol": 2e-3, "rtol": 1e-3}


@pytest.fixture(scope="module")
def paths(folder):
    return sorted(folder.glob("*/*"))[::2]


def test_paths_pil_images_arrays_and_tensors_agree_with_the_index(run, index, paths, device):
    model = load_model(run / "best.ckpt", device=device)
    rows = [index.items["path"].tolist().index(str(path)) for path in paths]
    tensors = torch.stack([load_image(path) for path in paths])
    expected = predict(run / "best.ckpt").set_index("id").loc[index.items["id"][rows]]
    probabilities = torch.tensor(expected[[f"p:{name}" for name in model.classes]].to_numpy())
    forms = [paths, np.array(list(map(str, paths))), list(map(Image.open, paths)), tensors, tensors.to(device)]
    for given in [*forms, tensors.double().numpy(), list(tensors), tensors.expand(-1, 3, -1, -1)]:
        torch.testing.assert_close(model.embed(given), index.embeddings[rows], **CLOSE)
        torch.testing.assert_close(model.predict(given), probabilities, **CLOSE)
    assert model.embed(Image.open(paths[0])).shape == model.embed(paths[0]).shape == (1, 128)


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "L", "LA", "P", "1", "I;16", "CMYK", "turned"])
def test_a_pil_image_of_any_mode_is_read_as_its_file(run, tmp_path, mode):
    values = np.random.default_rng(0).integers(256, size=(40, 50, 4), dtype="u1")
    image, path, exif = Image.fromarray(values), tmp_path / ("a.jpg" if mode == "CMYK" else "a.png"), Image.Exif()
    if mode == "turned":
        exif[0x0112] = 6
    else:
        image = Image.fromarray(values[..., 0].astype("u2") * 16) if mode == "I;16" else image.convert(mode)
    image.save(path, exif=exif)
    model = load_model(run / "best.ckpt")
    torch.testing.assert_close(model.embed(Image.open(path)), model.embed(path), **CLOSE)


def test_nothing_is_written(run, index, folder, tmp_path, monkeypatch):
    monkeypatch.setenv("MEDKIN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(tempfile, "mkdtemp", None)
    model = load_model(run / "best.ckpt")
    assert len(model.embed(folder)) == len(index.search(folder, k=1)) == 72
    assert not os.listdir(tmp_path)  # noqa: PTH208


def test_no_pixels_of_a_query_outlast_its_batch(run, folder):
    queries, outputs = infer_queries(load_model(run / "best.ckpt"), folder)
    assert queries.items["kept"].tolist() == list(range(len(outputs.embeddings)))


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (torch.rand(1, 32, 32), r"shape \(1, 32, 32\). Give \(B, C, H, W\)"),
        (torch.rand(2, 32, 32, 3), r"shape \(32, 32, 3\) has the channels"),
        (torch.rand(0, 1, 32, 32), "shape"),
        (np.ones((1, 1, 32, 32), "u1"), "dividing 8-bit values by 255"),
        (255 * torch.rand(1, 1, 32, 32), "Give values from 0 to 1"),
        (torch.randn(1, 1, 32, 32), "leave normalising to medkin"),
        (torch.full((1, 1, 32, 32), torch.nan), "nan"),
        ([], "No paths"),
        (5, "cannot be a int"),
    ],
)
def test_what_would_be_misread_is_refused(run, given, cause):
    with pytest.raises(UserError, match=cause):
        load_model(run / "best.ckpt").embed(given)


def test_a_model_fitted_without_labels_embeds_and_does_not_predict(folder, tmp_path):
    export(tmp_path / "index", options={"data.root": folder / "down", "data.size": 32}, config="rdbsm_colour_texture")
    model, images = load_model(tmp_path / "index/model.ckpt", device="cpu"), torch.rand(2, 1, 32, 32)
    torch.testing.assert_close(model.embed(images), model(images), **CLOSE)
    with pytest.raises(UserError, match="predicts nothing"):
        model.predict(images)


def test_a_recipe_cannot_be_changed(run):
    model = load_model(run / "best.ckpt")
    with pytest.raises(FrozenInstanceError):
        model.recipe.masked = True
    with pytest.raises(AttributeError):
        model.recipe = model.recipe


def test_items_have_the_stated_columns(folder):
    assert set(read_catalogue(DataOptions(root=str(folder), size=32)).items) == {*READ, *CACHED, *ANNOTATED} - {"fold"}


def test_a_query_never_takes_the_row_of_its_namesake_in_another_folder(folder, tmp_path, capsys):
    files = sorted(folder.glob("*/*"))
    pd.DataFrame({"file": [path.name for path in files], "sex": [*"FM"] * 36}).to_csv(tmp_path / "t.csv", index=False)
    data = {"data.root": folder, "data.table": tmp_path / "t.csv", "data.columns": "sex", "data.size": 32}
    model = export(tmp_path / "index", options=data, config="rdbsm_colour_texture").checkpoint.model
    for patient in ("p1", "p2"):
        (tmp_path / patient).mkdir()
        (tmp_path / patient / "left.png").write_bytes(files[0].read_bytes())
    (tmp_path / "q.csv").write_text("file,sex\np1/left.png,F\n")
    assert model.embed(tmp_path / "p1/left.png", tmp_path / "q.csv")[0, -2:].tolist() == [1, 0]
    with pytest.raises(UserError, match="No row of"):
        model.embed(tmp_path / "p2/left.png", tmp_path / "q.csv")
    both = model.embed([tmp_path / "p1/left.png", tmp_path / "p2/left.png"], tmp_path / "q.csv")
    assert both[1, -2:].tolist() == pytest.approx([0.5, 0.5], abs=0.1)
    assert "With no row in the table" in capsys.readouterr().out
    (tmp_path / "q.csv").write_text("file,sex\np1/left.png,Female\n")
    model.embed(tmp_path / "p1/left.png", tmp_path / "q.csv")
    assert "Training met no sex of Female" in capsys.readouterr().out
