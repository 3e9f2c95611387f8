"""Folders of two sites, beside a table that has the labels under another name."""

import pandas as pd
import pytest

from medkin.commands.describe import describe
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.errors import UserError


@pytest.fixture
def data(make_folder, tmp_path):
    root = make_folder(tmp_path / "data", {"vienna": 12, "sydney": 12})
    names = sorted(path.name for path in root.glob("*/*.png"))
    pd.DataFrame({"image": names, "dx": ["mel", "nv"] * 12}).to_csv(tmp_path / "t.csv", index=False)
    return {"data.root": root, "data.table": tmp_path / "t.csv", "data.size": 32}


def test_commands_that_need_labels_stop(data, cli, tmp_path):
    flags = [part for key, value in data.items() for part in (f"--{key}", value)]
    forest = ["--config", "vesselness_forest.yaml"]
    output = ["--output", tmp_path / "out"]
    for command in (["check"], ["fit", *forest], ["crossval", *forest, *output], ["export", *forest, *output]):
        assert "--data.target dx" in cli(*command, *flags).refusal()


def test_other_commands_go_on_with_no_labels(data, tmp_path):
    assert describe(["lbp"], data)["label"].isna().all()
    assert export(tmp_path / "index", options=data, config="denception_descriptors.yaml").items["label"].isna().all()
    assert export(tmp_path / "index", append=True).items["label"].isna().all()


def test_a_run_on_the_folders_keeps_them(data, quick, tmp_path):
    options = data | quick | {"trainer.default_root_dir": tmp_path}
    table = options.pop("data.table")
    run = fit("denception_oct.yaml", options)
    beside = table.rename(data["data.root"] / "t.csv")
    with pytest.raises(UserError, match=r"--data\.target dx"):
        fit("denception_oct.yaml", options)
    index = export(tmp_path / "index", run / "best.ckpt", {"data.table": beside})
    assert set(index.items["label"]) == {"vienna", "sydney"}
    assert fit(ckpt_path=run / "last.ckpt", options={"trainer.max_epochs": 3}) == run
