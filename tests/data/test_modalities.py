"""Cases of several channels: by their endings, by nnU-Net's names, and along a fourth axis."""

import json

import nibabel
import numpy as np
import pytest
import torch
from pictures import cloud, save
from scanning import scan

from medkin import Index, load_model
from medkin.commands.describe import describe
from medkin.commands.export import export
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.io.decode import decode
from medkin.reports.gallery import indexed_pictures


def volume(path, seed=0, values=None, affine=None):
    values = np.stack([cloud(2 * seed + k, 16) for k in range(2)]) if values is None else values
    path.parent.mkdir(parents=True, exist_ok=True)
    nibabel.Nifti1Image(values.T, np.diag([-1, -1, 3, 1.0]) if affine is None else affine).to_filename(path)
    return values


def catalogue(root, **options):
    return read_catalogue(DataOptions(root=str(root), size=16, **options))


@pytest.fixture
def nnunet(tmp_path):
    root = tmp_path / "Dataset001"
    for n in range(6):
        for channel in range(2):
            volume(root / f"imagesTr/prostate_{n}_000{channel}.nii.gz", 2 * n + channel)
        volume(root / f"labelsTr/prostate_{n}.nii.gz", values=np.tri(16, dtype=np.uint8)[None].repeat(2, 0))
    (root / "dataset.json").write_text(json.dumps({"channel_names": {"1": "ADC", "0": "T2"}}))
    (root / "grades.csv").write_text("case,label\n" + "".join(f"prostate_{n},{n % 2}\n" for n in range(6)))
    return root


def test_nnunets_files_are_channels_with_no_option(nnunet):
    items = catalogue(nnunet, table=str(nnunet / "grades.csv"), mask_pattern="../labelsTr/{stem}.nii.gz").items
    assert items["case"].tolist()[::2] == [f"imagesTr/prostate_{n}" for n in range(6)]
    assert items["label"].tolist()[::2] == list("010101")
    assert (set(items["channels"]), items["patient"].nunique(), items["has_region"].all()) == ({("T2", "ADC")}, 6, True)
    names = describe(["lbp"], {"data.root": nnunet}).columns.str.lower()
    assert sum("adc" in name for name in names) == sum("t2" in name for name in names) > 0


def test_one_file_as_a_query_brings_its_case(nnunet, tmp_path):
    index = export(
        tmp_path / "index", config="rdbsm_colour_texture.yaml", options={"data.root": nnunet, "data.size": 16}
    )
    model = load_model(tmp_path / "index/model.ckpt", device="cpu")
    stacked = np.stack([volume(tmp_path / f"new/x_000{channel}.nii.gz", 2 + channel) for channel in range(2)])
    volume(tmp_path / "four_axes.nii", values=stacked)
    for query in (index.items["path"][2], tmp_path / "new/x_0001.nii.gz", tmp_path / "new", tmp_path / "four_axes.nii"):
        torch.testing.assert_close(model.embed(query), index.embeddings[2:4])
    assert Index.open(tmp_path / "index").search(tmp_path / "new", k=1)["is_query"].all()
    assert all(picture is not None for picture in indexed_pictures(index.items[:3], index.header))


def test_a_case_that_lacks_a_channel_is_named(nnunet):
    (nnunet / "imagesTr/prostate_3_0001.nii.gz").unlink()
    with pytest.raises(UserError, match="prostate_3 has no ADC"):
        catalogue(nnunet)


def test_one_channel_is_grey_and_loses_its_ending(nnunet):
    for path in nnunet.glob("imagesTr/*_0001.nii.gz"):
        path.unlink()
    found = catalogue(nnunet, table=str(nnunet / "grades.csv"))
    assert (set(found.items["channels"]), found.items["label"].notna().all()) == ({("grey",)}, True)
    assert found.options.modalities == []


@pytest.mark.parametrize(
    "names",
    [
        ["a_0000.png", "a_0001.png", "b_0000.png", "b_0001.png"],
        ["scan_0000.nii", "scan_0001.nii", "scan_0002.nii"],
        ["a_0000.nii", "a_0001.nii", "b_0000.nii"],
        ["a_0001.nii", "a_0002.nii", "b_0001.nii", "b_0002.nii"],
    ],
)
def test_numbers_that_count_are_no_channels(tmp_path, names):
    for name in names:
        (tmp_path / name).touch()
    assert [source.id for source in scan(tmp_path).sources] == names


def test_the_decathlon_names_its_fourth_axis(tmp_path):
    for n in range(2):
        volume(tmp_path / f"imagesTr/prostate_0{n}.nii.gz", values=np.stack([np.stack([cloud(n, 16)] * 4)] * 2))
    assert set(catalogue(tmp_path).items["channels"]) == {("channel0", "channel1")}
    (tmp_path / "dataset.json").write_text(json.dumps({"modality": {"0": "T2", "1": "ADC"}}))
    assert catalogue(tmp_path).items["channels"].tolist() == [("T2", "ADC")] * 8


@pytest.mark.parametrize(
    ("name", "id"),
    [
        ("{0}_{1}.nii", "ill/anna"),
        ("{0}/{0}-{1}.nii.gz", "ill/anna"),
        ("{0}/{1}.nii", "ill/anna"),
        ("{0}{1}.nii", "ill/anna"),
    ],
)
def test_endings_name_the_channels_in_their_order(tmp_path, name, id):
    wanted = {}
    for seed, (label, case, ending) in enumerate(
        (a, b, c) for a, b in (("ill", "anna"), ("well", "bo")) for c in ("ES", "ED", "FUSED")
    ):
        wanted[case, ending] = volume(tmp_path / label / name.format(case, ending), seed)
    found = scan(tmp_path, modalities=["_es", "ED"])
    assert [(source.id, source.label) for source in found.sources] == [(id, "ill"), ("well/bo", "well")]
    assert found.passed_over == {"files that are none of --data.modalities": 2}
    decoded = decode(found.sources[0])
    assert decoded.channels == ("es", "ED")
    np.testing.assert_allclose(decoded.pixels * 255, np.stack([wanted["anna", "ES"], wanted["anna", "ED"]], 1), 1e-5)


def test_a_cases_own_folder_is_no_class_and_its_masks_are_its_channels(tmp_path):
    for n, case in enumerate(("anna", "bo")):
        for k, ending in enumerate(("t1", "t2", "flair")):
            volume(tmp_path / f"{case}/{case}_{ending}.nii", 3 * n + k)
            volume(
                tmp_path / f"{case}/{case}_{ending}_seg.nii", values=np.eye(16, k=k, dtype=np.uint8)[None].repeat(2, 0)
            )
    sources = scan(tmp_path, "{stem}_seg.nii", modalities=["t1", "t2", "flair"]).sources
    assert [(source.id, source.label) for source in sources] == [("anna", None), ("bo", None)]
    assert decode(sources[0]).mask[0].sum() == 16 + 15 + 14


def test_pictures_are_channels_too(tmp_path):
    for n, stain in enumerate(("red", "green", "blue", "yellow")):
        save(cloud(n, 16), tmp_path / f"cell_{stain}.png")
    (source,) = scan(tmp_path, modalities=["yellow", "red"]).sources
    np.testing.assert_allclose(decode(source).pixels[0] * 255, [cloud(3, 16), cloud(0, 16)], 1e-5)


def test_a_channel_of_coarser_voxels_is_resampled_onto_the_first(tmp_path):
    volume(tmp_path / "a_t2w.nii", values=np.stack([cloud(0, 15)] * 2))
    ramp = np.arange(10, 90, 10, dtype=np.uint8) + np.zeros((2, 8, 1), np.uint8)
    volume(tmp_path / "a_adc.nii", values=ramp, affine=np.diag([-2, -2, 3, 1.0]))
    (source,) = scan(tmp_path, modalities=["t2w", "adc"]).sources
    np.testing.assert_allclose(decode(source).pixels[1, 1, 7] * 255, np.arange(10, 85, 5), atol=1e-3)
    volume(tmp_path / "a_adc.nii", values=ramp, affine=np.diag([2, 2, 3, 1.0]))
    with pytest.raises(UserError, match="adc does not fit"):
        decode(source)


def test_endings_that_no_file_has_are_refused(nnunet):
    with pytest.raises(UserError, match="no file's name ends in T2, ADC"):
        catalogue(nnunet, modalities=["T2", "ADC"])


def test_cardiac_trains_as_it_stands(shared, cli):
    root = shared / "cardiac"
    options = {"data.root": root, "data.table": root / "labels.csv", "data.size": 32, "data.modalities": "[ED, ES]"}
    outcome = cli("fit", "--config", "rdbsm_colour_texture.yaml", options=options)
    assert outcome.code == 0, outcome
    assert "5 classes" in outcome.out
