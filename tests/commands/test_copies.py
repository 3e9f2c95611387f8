"""No score gains from a copy of a picture, however it was saved."""

import json
import shutil

import pandas as pd
import pytest
from pictures import cloud, clouds, save
from PIL import Image

from medkin.commands import scoring
from medkin.commands.compare import compare
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.commands.predict import predict

CONFIG = "denception_descriptors.yaml"


def fitted(root, **options):
    own = {"data.root": root, "data.size": 32, "trainer.default_root_dir": root.parent}
    return fit(CONFIG, own | {f"data.{name}": value for name, value in options.items()})


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return fitted(clouds(tmp_path_factory.mktemp("clouds") / "data", 100))


def test_jpeg_copies_share_a_split_and_lift_no_score(tmp_path):
    root = clouds(tmp_path / "data", 120)
    for path in list(root.glob("*/*")):
        Image.open(path).save(path.with_name(f"again {int(path.stem) * 7 % 120}.jpg"))
    run = fitted(root)
    split = pd.read_csv(run / "split.csv").set_index("id")["split"]
    assert all(
        split[f"{'ab'[n % 2]}/{n:03}.png"] == split[f"{'ab'[n % 2]}/again {n * 7 % 120}.jpg"] for n in range(120)
    )
    assert scoring.test(run / "best.ckpt")["accuracy"] < 0.7


def test_a_resized_copy_across_a_given_split_is_left_out_of_training(tmp_path):
    clouds(tmp_path / "data/train", 30)
    clouds(tmp_path / "data/test", 10, first=50)
    save(cloud(4).resize((100, 90)), tmp_path / "data/test/a/other.jpg")
    split = pd.read_csv(fitted(tmp_path / "data") / "split.csv").set_index("id")["split"]
    assert list(split.index[split == "excluded"]) == ["train/a/004.png"]


@pytest.mark.parametrize(
    ("change", "renamed"),
    [
        (lambda image: image, True),
        (lambda image: image.resize((48, 48)), True),
        (lambda i: i.crop((2, 2, 62, 62)), False),
    ],
    ids=["jpeg", "resized", "cropped"],
)
def test_converted_images_are_scored_on_the_runs_test_items_alone(run, change, renamed, cli, tmp_path):
    split = pd.read_csv(run / "split.csv")
    for n, (name, label) in enumerate(zip(split["id"], split["label"], strict=True)):
        place = f"{label}/x{n}.jpg" if renamed else name.replace(".png", ".jpg").replace("/", "/images/")
        save(change(Image.open(run.parents[1] / "data" / name)), tmp_path / "converted" / place)
    assert cli("predict", "--ckpt_path", run / "best.ckpt", "--data.root", "converted", "--output", "p.csv").code == 0
    told = pd.read_csv("p.csv")["split"]
    assert (told.isna() | (told == "test")).sum() == (split["split"] == "test").sum()
    assert scoring.test(run / "best.ckpt", {"data.root": "converted"})["items"] == (split["split"] == "test").sum()


def test_other_pictures_under_the_same_names_are_all_scored(run, tmp_path):
    for n in range(100):
        save(cloud(1000 + n), tmp_path / "ab"[n % 2] / f"{n:03}.jpg")
    assert scoring.test(run / "best.ckpt", {"data.root": tmp_path})["items"] == 100


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_copy_under_another_patients_id_is_never_a_hit(run, suffix, cli, tmp_path):
    rows = [(f"{n}_{copy}.{suffix}", "ab"[n % 2], f"p{n}_{copy}") for n in range(24) for copy in range(11)]
    for name, *_ in rows:
        n, copy = map(int, name.partition(".")[0].split("_"))
        save(cloud(500 + n), tmp_path / "data" / name, quality=70 + 2 * copy)
    pd.DataFrame(rows, columns=["file", "label", "patient"]).to_csv("labels.csv", index=False)
    options = {"data.root": "data", "data.table": "labels.csv"}
    assert cli("test", "--ckpt_path", run / "best.ckpt", "--output", "m.json", options=options).code == 0
    scores = json.loads((tmp_path / "m.json").read_text())
    assert scores["chance/precision@10"] == pytest.approx(11 / 23)
    assert scores["precision@10"] < 0.8
    export("index", run / "best.ckpt", options)
    assert compare("index", "report")["summary"]["precision@10"][0] == pytest.approx(scores["precision@10"])


def test_copies_that_join_an_index_later_are_no_hits_either(tmp_path):
    root = clouds(tmp_path / "data", 24)
    export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options={"data.root": root, "data.size": 32})
    later = shutil.copytree(root, tmp_path / "later")
    for path in list(later.glob("*/*")):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    export(tmp_path / "index", options={"data.root": later}, append=True)
    assert compare(tmp_path / "index", tmp_path / "report")["summary"]["chance"][0] == pytest.approx(22 / 46)


def test_patients_that_are_named_only_later_show_the_runs_own_leaks(run, cli, tmp_path):
    split = pd.read_csv(run / "split.csv")
    tested, trained = split.index[split["split"] == "test"], split.index[split["split"] == "train"]
    split["patient"] = [f"p{n}" for n in split.index]
    split.loc[tested[:5], "patient"] = split["patient"][trained[0]].upper()
    split[["id", "label", "patient"]].to_csv("t.csv", index=False)
    outcome = cli("test", "--ckpt_path", run / "best.ckpt", "--data.table", "t.csv")
    assert f"own {len(tested) - 5} test items. Another 5 prove to share a patient" in outcome.out


def test_real_scans_that_were_shrunk_roughly_and_renamed_are_not_scored_as_new(shared, tmp_path):
    for n, path in enumerate(sorted(shared.glob("oct/*/*"))[::7]):
        scan = Image.open(save(Image.open(path), tmp_path / "data" / "ab"[n % 2] / f"{n}.png"))
        save(scan.resize((96, 96), Image.Resampling.NEAREST), tmp_path / "small" / "ab"[n % 2] / f"x{n}y.png")
    run = fitted(tmp_path / "data")
    told = predict(run / "best.ckpt", {"data.root": tmp_path / "small"})
    unseen = told["id"][told["split"].isna() | (told["split"] == "test")].str.replace("[xy]", "", regex=True)
    assert len(unseen) > 8
    assert set(pd.read_csv(run / "split.csv").set_index("id")["split"][unseen]) == {"test"}
