"""MedMNIST's archives."""

import numpy as np
import pytest
import torch
from scanning import scan

from medkin import load_model
from medkin.commands.export import export
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.io import npz
from medkin.io.decode import decode
from medkin.reports.gallery import indexed_pictures

COUNTS = {"train": 12, "val": 4, "test": 4}


def archive(path, shape=(28, 28), labels=lambda count: np.arange(count)[:, None] % 2, seed=0):
    random, arrays = np.random.default_rng(seed), {}
    for split, count in COUNTS.items():
        arrays |= {
            f"{split}_images": random.integers(256, size=(count, *shape), dtype="u1"),
            f"{split}_labels": labels(count),
        }
    np.savez_compressed(path, **arrays)
    return arrays


def catalogue(root):
    return read_catalogue(DataOptions(root=str(root), size=28))


@pytest.mark.parametrize("shape", [(28, 28), (28, 28, 3), (5, 28, 28)])
def test_every_row_is_a_source_with_its_label_and_split(tmp_path, shape, monkeypatch):
    monkeypatch.setattr(npz, "BLOCK_BYTES", 4000)
    arrays = archive(tmp_path / "a.npz", shape)
    sources = scan(tmp_path / "a.npz").sources
    assert [source.id for source in sources] == [source.id for source in scan(tmp_path).sources]
    assert len(sources) == 20
    for place in np.random.default_rng(0).permutation(20):
        split, row = (source := sources[place]).id.split("/")
        assert (source.split, source.label) == (split, str(int(row) % 2))
        pixels = decode(source).pixels.permute(0, 2, 3, 1).reshape(shape)
        np.testing.assert_allclose(pixels * 255, arrays[f"{split}_images"][int(row)], 1e-5)


def test_columns_of_labels_are_several_labels(tmp_path):
    archive(tmp_path / "a.npz", labels=lambda count: np.arange(count)[:, None] >> [0, 1] & 1)
    found = catalogue(tmp_path / "a.npz")
    assert (found.task.kind, found.items["label"].tolist()[:4]) == ("multilabel", ["(none)", "0", "1", "0|1"])


def test_a_changed_archive_is_read_again(tmp_path):
    archive(tmp_path / "a.npz")
    before = catalogue(tmp_path / "a.npz").items
    archive(tmp_path / "a.npz", seed=1)
    assert len({*before["pixels"], *catalogue(tmp_path / "a.npz").items["pixels"]}) == 40


def test_an_items_path_is_a_query(tmp_path):
    archive(path := tmp_path / "a.npz")
    index = export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options={"data.root": path, "data.size": 28})
    assert index.items["path"][7] == str(path / "train/03")
    model = load_model(tmp_path / "index/model.ckpt", device="cpu")
    torch.testing.assert_close(model.embed(path / "train/03"), index.embeddings[7:8])
    assert indexed_pictures(index.items[7:8], index.header)[0] is not None
    assert len(export(tmp_path / "index", append=True)) == 20
    with pytest.raises(UserError, match="has no image train/12"):
        model.embed(path / "train/12")


def test_what_is_no_such_archive_is_refused_by_cause(tmp_path):
    path, images = tmp_path / "a.npz", np.zeros((4, 8, 8), "u1")
    for arrays, cause in [
        ({"x": images}, "no array train_images"),
        ({"train_images": images, "train_labels": np.zeros(3)}, "4 train_images and 3 labels"),
        ({"train_images": images.reshape(4, -1)}, "no stack of pictures"),
    ]:
        np.savez(path, **arrays)
        with pytest.raises(UserError, match=cause):
            scan(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(UserError, match="cut short"):
        scan(path)
    archive(tmp_path / "b.npz")
    with pytest.raises(UserError, match=r"several \.npz files"):
        scan(tmp_path)


def test_pneumoniamnist_has_its_published_splits(shared):
    items = catalogue(shared / "pneumoniamnist.npz").items
    assert items["split"].value_counts().to_dict() == {"train": 4708, "test": 624, "val": 524}
    assert items["label"].value_counts().to_dict() == {"1": 4273, "0": 1583}
