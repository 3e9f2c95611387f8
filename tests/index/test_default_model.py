"""`export` with no model named, and the flag on a query that is unlike its items."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from medkin import UserError
from medkin.commands import export_model
from medkin.commands.export import export


@pytest.fixture
def offline(tmp_path):
    torch.manual_seed(0)
    torch.save(timm.create_model("mobilenetv3_large_100").state_dict(), tmp_path / "weights.pth")
    return {"model.backbones.0.weights": tmp_path / "weights.pth", "data.size": 32}


def test_a_flat_folder_needs_no_model_and_only_a_sample_keeps_its_split(offline, make_folder, cli, monkeypatch):
    monkeypatch.setattr(export_model, "MOST_SPLIT", 20)
    root = make_folder(offline["model.backbones.0.weights"].parent, {"archive": 40}) / "archive"
    options = offline | {"data.root": root, "data.patient_pattern": r"(p\d+)_"}
    assert "pretrained.yaml" in cli("export", "--output", "index", options=options).out
    index = export("index", append=True)
    assert (len(index), index.items["label"].count()) == (40, 0)
    assert 20 <= index.items["split"].count() <= 22
    assert set(index.items.groupby("patient")["split"].count()) == {0, 2}
    assert index.search(root, k=1)["is_query"].all()


def test_the_default_model_takes_no_other_models_place_and_needs_images(index, folder, tmp_path):
    with pytest.raises(UserError, match="another model's index"):
        export(index.folder, options={"data.root": folder})
    with pytest.raises(UserError, match=r"--data\.root"):
        export(tmp_path / "index")


def test_a_novel_picture_is_far_until_its_kind_is_appended(make_folder, tmp_path):
    options = {"data.root": make_folder(tmp_path / "data", {"a": 30, "b": 30}), "data.size": 32}
    index = export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options=options)
    (tmp_path / "noise").mkdir()
    pictures = [
        Image.fromarray(pixels) for pixels in np.random.default_rng(0).integers(256, size=(13, 40, 48), dtype="u1")
    ]
    for n, picture in enumerate(pictures[1:]):
        picture.save(tmp_path / f"noise/{n}.png")
    query = index.queries(pictures[0])
    hits, as_vector = index.hits(query), index.search_vectors(query.embeddings)
    assert hits["far"].all()
    novelty = query.items["novelty"].item()
    assert novelty > 1
    np.testing.assert_allclose(hits["similarity"], as_vector["similarity"] / novelty, rtol=1e-5)
    index = export(index.folder, options={"data.root": tmp_path / "noise"}, append=True)
    assert (index.items["novelty"][-12:] > 1).all()
    assert not index.hits(query)["far"].any()
