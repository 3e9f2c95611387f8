import errno
import pathlib
import sys

import numpy as np
import pytest
import torch

from medkin import Index, UserError, load_model
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.model.checkpoint import write_contents

PLUGIN = """
from torch import nn

class Brightness(nn.Module):
    names = ["mean"]
    def forward(self, images, mask=None):
        return images.mean((1, 2, 3))[:, None]

class Tiny(nn.Sequential):
    def __init__(self, in_channels, width=4):
        super().__init__(nn.Conv2d(in_channels, width, 3), nn.AdaptiveAvgPool2d(1), nn.Flatten())
"""


@pytest.fixture
def plugin(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(PLUGIN)
    monkeypatch.syspath_prepend(tmp_path)
    yield "my_parts"
    sys.modules.pop("my_parts", None)


def test_it_holds_no_patient_id_or_item_path(run):
    contents = torch.load(run / "best.ckpt", weights_only=True)
    header = repr(contents["medkin"])
    assert contents["medkin"]["format"] == 2
    assert contents["medkin"]["recipe"]["task"]["classes"] == ["across", "down", "slant"]
    assert ".png" not in header
    assert "p0001" not in header


def test_embedding_gives_the_exports_rows_in_the_order_asked(run, index):
    rows = [40, 3, 40, 17]
    embeddings = load_model(run / "best.ckpt").embed(index.items["path"][rows])
    np.testing.assert_allclose(embeddings, index.embeddings[rows], atol=1e-4)


@pytest.mark.parametrize(
    "tamper",
    [
        lambda header: header["recipe"]["parts"]["fusion"].update(class_path="my_parts.Tiny"),
        lambda header: header["settings"]["model"].update(class_path="my_parts.Tiny"),
        lambda header: header["settings"]["model"]["init_args"].update(descriptors=["my_parts.Tiny"]),
        lambda header: header["settings"]["model"]["init_args"].update(descriptors='["my_parts\\x2eTiny"]'),
    ],
)
def test_a_foreign_class_is_refused_before_any_import(run, plugin, tamper, cli):
    contents = torch.load(run / "last.ckpt", weights_only=True)
    tamper(contents["medkin"])
    torch.save(contents, "bad.ckpt")
    for command in ("test", "fit"):
        assert "not medkin's" in cli(command, "--ckpt_path", "bad.ckpt").refusal()
    assert plugin not in sys.modules


def test_a_users_own_parts_plug_in_and_must_be_admitted(folder, plugin, tmp_path):
    parts = {"model.backbones": ["my_parts.Tiny"], "model.descriptors": ["my_parts.Brightness"]}
    own = {"data.root": folder, "data.size": 16, "trainer.max_epochs": 1, "trainer.default_root_dir": tmp_path}
    best = fit("fusion.yaml", parts | own) / "best.ckpt"
    with pytest.raises(UserError, match="--plugins my_parts"):
        load_model(best)
    assert load_model(best, [plugin]).widths == {"brightness": 1, "tiny": 4}
    export(tmp_path / "index", best, plugins=[plugin])
    assert Index.open(tmp_path / "index", [plugin]).search(folder / "down", k=1)["is_query"].all()


def test_other_files_are_refused_by_name(run, tmp_path):
    whole = (run / "best.ckpt").read_bytes()
    (tmp_path / "cut.ckpt").write_bytes(whole[: len(whole) // 2])
    torch.save({"medkin": pathlib.Path()}, tmp_path / "pickle.ckpt")
    torch.save({"state_dict": {}}, tmp_path / "plain.ckpt")
    torch.save({"medkin": {"format": 99}}, tmp_path / "future.ckpt")
    causes = {
        "cut": "damaged",
        "pickle": "more than tensors",
        "plain": "not a medkin",
        "future": "Upgrade",
        "absent": "no checkpoint",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            load_model(tmp_path / f"{name}.ckpt")


def test_a_full_disk_leaves_the_last_checkpoint(tmp_path):
    resource = pytest.importorskip("resource")
    write_contents({"epoch": 1}, tmp_path / "last.ckpt")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
    try:
        with pytest.raises(UserError, match="Cannot write") as refusal:
            write_contents({"weights": torch.zeros(100_000)}, tmp_path / "last.ckpt")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert refusal.value.__cause__.errno == errno.EFBIG
    assert [path.name for path in tmp_path.iterdir()] == ["last.ckpt"]
    assert torch.load(tmp_path / "last.ckpt") == {"epoch": 1}
