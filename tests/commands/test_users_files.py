"""No output lands on a file that medkin did not make for that purpose, and no name reaches the terminal raw."""

import os
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from medkin.commands.export import export

CONFIG = ("--config", "rdbsm_colour_texture.yaml", "--data.size", 32)


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict --ckpt_path best.ckpt --data.root scans --data.table labels.csv --output labels.csv",
        "predict --ckpt_path best.ckpt --data.root scans --output link.csv",
        "predict --ckpt_path best.ckpt --data.root scans --output p.csv --gradcam heat",
        "describe --data.root scans --features lbp --output ./scans/../labels.csv",
        "test --ckpt_path best.ckpt --data.root scans --output best.ckpt",
        "validate --ckpt_path best.ckpt --data.root scans --output index/index.json",
        "check --data.root scans --output findings.json",
        "check --data.root scans --output both.png",
        "check --data.root scans --sheet scans/down/p1000_0.png",
        "search --index index --query findings.png --sheet findings.png",
        "search --index index --query findings.png --output index/items.parquet",
        "compare --index index --output .",
        "onnx --ckpt_path best.ckpt --output model.onnx",
        "export --ckpt_path best.ckpt --data.root scans --output site",
        "export --ckpt_path best.ckpt --data.root scans --output site --overwrite true",
    ],
)
def test_a_users_file_is_never_written_over(command, run, index, folder, cli, tmp_path):
    shutil.copytree(folder, "scans")
    shutil.copytree(index.folder, "index")
    shutil.copy(run / "best.ckpt", ".")
    shutil.copy(run / "split.csv", "labels.csv")
    shutil.copy(folder / "down/p1000_0.png", "findings.png")
    (tmp_path / "link.csv").symlink_to("labels.csv")
    for name in ("summary.csv", "model.json", "site/index.json", "heat/slant/p2003_0.png.gradcam.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text('{"format": 1}')
    before = snapshot(tmp_path)
    assert ("not an index" if "site" in command else "another name") in cli(*command.split()).refusal()
    assert snapshot(tmp_path) == before


def test_medkins_own_output_is_renewed_until_the_user_makes_it_theirs(run, folder, cli, tmp_path):
    predict = ("predict", "--ckpt_path", run / "best.ckpt", "--output", "p.csv")
    assert [cli(*predict).code, cli(*predict, "--data.root", folder / "down").code] == [0, 0]
    assert len(pd.read_csv("p.csv")) == 24
    assert "already uses" in cli(*predict, "--data.table", "p.csv").refusal()
    assert "left alone" in cli("describe", "--data.root", folder, "--features", "lbp", "--output", "p.csv").refusal()
    pd.read_csv("p.csv").assign(checked="yes").to_csv("p.csv", index=False)
    assert "left alone" in cli(*predict).refusal()


def test_an_index_loses_items_only_when_the_user_says_so(make_folder, cli, tmp_path):
    make_folder(tmp_path / "first", {"a": 8, "b": 8})
    make_folder(tmp_path / "second", {"a": 6, "b": 6}, first=20)
    exporting = ("export", *CONFIG, "--output", "index", "--data.root")
    assert [cli(*exporting, "first").code, cli(*exporting, "first", "--data.size", 40).code] == [0, 0]
    before = snapshot(tmp_path / "index")
    assert all(word in cli(*exporting, "second").refusal() for word in ("16 items", "--append", "--overwrite"))
    assert snapshot(tmp_path / "index") == before
    assert "12 × 30" in cli(*exporting, "second", "--overwrite", "true").out


def test_odd_bytes_in_names_and_labels_neither_crash_nor_reach_the_terminal(make_folder, cli, tmp_path):
    root = make_folder(tmp_path / os.fsdecode(b"donn\xe9es"), {"\x1b[2Jred\x9b": 8, os.fsdecode(b"b\xe9nin"): 8})
    odd = root / os.fsdecode(b"b\xe9nin/caf\xe9.png")
    next(odd.parent.iterdir()).rename(odd)
    best = ("--ckpt_path", "checkpoints/rdbsm_colour_texture/version_0/best.ckpt")
    outcomes = [
        cli("check", "--data.root", root, "--output", "findings.json"),
        cli("fit", *CONFIG, "--data.root", root),
        cli("test", *best, "--output", "metrics.json"),
        cli("predict", *best, "--output", "predictions.csv"),
        cli("export", *best, "--output", "index"),
        cli("export", "--output", "index", "--append"),
        cli("search", "--index", "index", "--query", odd, "--output", "hits.csv", "--sheet", "hits.png"),
        cli("describe", "--data.root", root, "--features", "lbp", "--output", "features.parquet"),
        cli("compare", "--index", "index", "--output", "report"),
        cli("fit", *CONFIG, "--data.root", root, "--data.classes", "other"),
    ]
    assert [outcome.code for outcome in outcomes] == [0] * 9 + [2]
    assert not {"\x1b", "\x9b"} & set("".join(outcome.out + outcome.err for outcome in outcomes))
    assert pd.read_csv("hits.csv")["id"][0] == r"b\xe9nin/caf\xe9.png"
    assert np.asarray(Image.open("hits.png"))[20:120, 160:250].std() > 10  # The hit was read again from its path.
    assert len(export("index", append=True)) == 16
