import numpy as np
import pytest
from pictures import cloud, save

from medkin import load_image, load_model
from medkin.commands.describe import describe
from medkin.commands.export import export

CONFIG = {"config": "rdbsm_colour_texture.yaml"}
MEAN = 12  # The mean brightness among the colour moments


def twelve_bit(seed, scale=1.0):
    return (np.array(cloud(seed, 32), float) * 16 * scale).astype(np.uint16) | 1


@pytest.fixture(params=["png", "tif"])
def pictures(request, tmp_path):
    """12-bit pictures in 16-bit files: one with a hot pixel, and one that is dark enough to fit in 10 bits."""
    values = [twelve_bit(n, 0.2 if n == 1 else 1) for n in range(10)]
    values[0][5, 5] = 4096
    paths = [save(one, tmp_path / f"data/{'ab'[n % 2]}/{n}.{request.param}") for n, one in enumerate(values)]
    return dict(zip(paths, [np.minimum(one, 4095).mean() / 4095 for one in values], strict=True))


def test_a_data_set_has_one_depth_which_its_model_keeps(pictures, tmp_path):
    options = {"data.root": tmp_path / "data", "data.size": 32, "model.descriptors": ["ColourMoments"]}
    index = export(tmp_path / "index", options=options, **CONFIG)
    model, expected = load_model(index.folder / "model.ckpt"), [pictures[path] for path in sorted(pictures)]
    assert model.recipe.options.bit_depth == 12
    assert index.embeddings[:, MEAN].tolist() == pytest.approx(expected, abs=1e-3)
    assert [model.embed(path)[0, MEAN].item() for path in sorted(pictures)] == pytest.approx(expected, abs=1e-3)
    described = describe(["colour_moments"], {"data.root": tmp_path / "data"})
    assert list(described.iloc[:, 3 + MEAN]) == pytest.approx(expected, abs=1e-3)
    hot, dark = list(pictures)[:2]
    assert load_image(hot).mean() == pytest.approx(pictures[hot], abs=1e-5)
    assert load_image(dark, bit_depth=12).mean() == pytest.approx(pictures[dark], abs=1e-5)


def test_an_index_takes_its_depth_from_the_first_files_that_need_one(pictures, make_folder, cli, tmp_path):
    options = {"data.root": make_folder(tmp_path / "bytes", {"a": 4, "b": 4}), "model.descriptors": ["ColourMoments"]}
    export("index", options=options | {"data.size": 32}, **CONFIG)
    index, dark = export("index", options={"data.root": "data"}, append=True), list(pictures)[1]
    assert index.checkpoint.model.embed(dark)[0, MEAN] == pytest.approx(pictures[dark], abs=1e-3)
    assert "bit_depth" in cli("export", "--output", "index", "--append", "--data.bit_depth", 16).refusal()
    deep = save(twelve_bit(3, 15), tmp_path / "deep.png")
    assert "Deeper than 12 bits" in cli("search", "--index", "index", "--query", deep).out
    assert index.checkpoint.model.embed(deep)[0, MEAN] < 0.6


def test_small_bright_spots_in_many_files_are_not_cut_off(tmp_path):
    for n in range(8):
        values = twelve_bit(n, 0.2)
        values[3, 3] = 4000 if n % 2 else 0
        save(values, tmp_path / f"{n}.png")
    assert describe(["colour_moments"], {"data.root": tmp_path}).iloc[:, 3 + MEAN].max() < 0.15
    assert describe(["colour_moments"], {"data.root": tmp_path, "data.bit_depth": 0}).iloc[0, 3 + MEAN] > 0.3
