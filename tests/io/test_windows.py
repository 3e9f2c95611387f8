"""CT has one scale, whatever file holds it."""

import numpy as np
import pytest
import SimpleITK as sitk
import torch
from pictures import save

from medkin import load_image, load_model
from medkin.commands.describe import describe
from medkin.commands.export import export
from medkin.commands.fit import fit
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.errors import UserError
from medkin.io.intensity import Stored
from medkin.io.source import Units
from medkin.io.windows import judge_units, read_windows
from medkin.reports.gallery import indexed_pictures
from medkin.reports.sheets import pictures_of

CT_TAGS = {"Modality": "CT", "RescaleSlope": 1, "RescaleIntercept": -1024}
# Rows of air, lung, soft tissue, a lesion and bone.
ROWS = {0: -1000, 6: -700, 8: 40, 10: 80, 12: 700}
# Worked out on paper: the mean of (x + 160) / 399 and (x + 1000) / 2079, each cut to [0, 1].
ONE_SCALE = [0, 0.0722, 0.5007, 0.5605, 0.9089]


def chest(seed=0):
    volume = np.full((3, 16, 16), -1000, np.int16)
    for row, value in ROWS.items():
        volume[:, row : row + 2] = value
    volume[:, 14:] = np.random.default_rng(seed).integers(-150, 200, (3, 2, 16))
    return volume


def tissues(root, **options):
    """Each source's greys (C, tissues), and the catalogue."""
    catalogue = read_catalogue(DataOptions(root=str(root), size=16, **options))
    items = catalogue.items.drop_duplicates("case")
    return {
        case: one[:, list(ROWS), 8] for case, one in zip(items["case"], pictures_of(items, 16), strict=True)
    }, catalogue


@pytest.fixture
def copies(tmp_path, write_nifti, write_series):
    plain, root = chest(), tmp_path / "ct"
    write_nifti(root / "plain.nii.gz", plain)
    write_nifti(root / "floats.nii.gz", plain.astype(np.float32))
    for name, place, value in (
        ("padded", np.s_[:, :4, :4], -3024),
        ("ge", np.s_[:, :4, :4], -1500),
        ("metal", np.s_[0, 15, 0], 30000),
    ):
        changed = plain.copy()
        changed[place] = value
        write_nifti(root / f"{name}.nii.gz", changed)
    sitk.WriteImage(sitk.GetImageFromArray(plain), root / "itk.mha")
    write_series(root / "for_lung", (plain + 1024).astype(np.uint16), WindowCenter=-600, WindowWidth=1500, **CT_TAGS)
    write_series(root / "signed", plain, Modality="CT")
    return root


@pytest.mark.parametrize(
    ("window", "greys"),
    [
        ([], [ONE_SCALE]),
        ("[40, 400]", [[0, 0, 200 / 399, 240 / 399, 1]]),
        (["Lung", [40, 80]], [[350 / 1499, 650 / 1499, 1390 / 1499, 1430 / 1499, 1], [0, 0, 40 / 79, 1, 1]]),
    ],
)
def test_a_tissue_has_one_grey_in_every_file(copies, window, greys):
    found, _ = tissues(copies, window=window)
    assert len(found) == 8
    for name, own in found.items():
        np.testing.assert_allclose(own, greys, atol=1e-4, err_msg=name)


def test_the_headers_window_is_still_to_be_had(copies):
    found, _ = tissues(copies, window="header")
    assert found["for_lung"][0, 2] == pytest.approx(1390 / 1499, abs=1e-4)
    assert found["plain.nii.gz"][0, 2] == pytest.approx(1040 / 1700, abs=1e-4)
    one = next(copies.glob("for_lung/*"))
    assert load_image(one)[0, 8, 8] == pytest.approx(1390 / 1499)
    assert load_image(one, window=None)[0, 8, 8] == pytest.approx(ONE_SCALE[2], abs=1e-4)


def test_a_crop_with_no_air_takes_its_data_sets_scale_and_mri_does_not(tmp_path, write_nifti):
    root = tmp_path / "data"
    crop = write_nifti(root / "crop.nii", chest().clip(-100))
    write_nifti(root / "mri.nii", chest().clip(0))
    assert tissues(root)[0]["crop.nii"][0, 2] == pytest.approx(140 / 800, abs=1e-4)
    forced = tissues(root, hounsfield=True)[0]
    assert [float(own[0, 2]) for own in forced.values()] == pytest.approx([ONE_SCALE[2]] * 2, abs=1e-4)
    for n in range(4):
        write_nifti(root / f"{n}.nii", chest(n + 1))
    found, catalogue = tissues(root)
    assert found["crop.nii"][0, 2] == pytest.approx(ONE_SCALE[2], abs=1e-4)
    assert found["mri.nii"][0, 2] == pytest.approx(40 / 700, abs=1e-4)
    assert any("Taken for CT" in note and "crop.nii" in note for note in catalogue.notes)

    index = export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options={"data.root": root, "data.size": 16})
    rows = np.flatnonzero(index.items["case"] == "crop.nii")
    torch.testing.assert_close(
        load_model(tmp_path / "index/model.ckpt", device="cpu").embed(crop), index.embeddings[rows]
    )
    together = describe(["colour_moments"], {"data.root": root}).query("id == 'crop.nii/0'")
    alone = describe(["colour_moments"], {"data.root": crop, "data.hounsfield": True})[:1]
    np.testing.assert_array_equal(together.iloc[:, 3:], alone.iloc[:, 3:])


def test_a_model_that_met_no_ct_reads_ct_as_it_read_its_own(tmp_path, write_nifti, write_series):
    for n in range(5):
        crop = write_nifti(tmp_path / f"crops/{n}.nii", chest(n).clip(-100))
    write_series(tmp_path / "dicom", chest(4).clip(-100), Modality="CT")
    assert any("--data.hounsfield true" in note for note in tissues(crop.parent)[1].notes)
    options = {"data.root": crop.parent, "data.size": 16}
    index = export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options=options)
    model = load_model(tmp_path / "index/model.ckpt", device="cpu")
    torch.testing.assert_close(model.embed(tmp_path / "dicom"), index.embeddings[-3:])


@pytest.mark.parametrize("seed", range(10))
def test_only_ct_is_sure_to_be_in_hounsfield_units(seed):
    random, shape = np.random.default_rng(seed), (8, 48, 48, 1)
    body = random.random(shape) < random.uniform(0.05, 0.95)
    ct = np.where(body, random.normal(20, 80, shape), random.normal(-1000, 12 * seed, shape))
    ct[:, :9, :9] = random.choice([-1024, -1500, -2000, -3024])
    assert judge_units(Stored(ct.astype(np.int16), None)) == Units.HOUNSFIELD
    signed = [random.uniform(-4096, 4096, shape), random.normal(0, random.uniform(50, 2000), shape)]
    assert all(judge_units(Stored(values, None)) != Units.HOUNSFIELD for values in signed)
    mri = body * random.normal(400, 200, shape)
    others = [mri.clip(0), mri * (random.random(shape) < 0.8), (mri - mri.mean()) / mri.std(), ct + 1024 + 3024]
    assert [judge_units(Stored(values, None)) for values in others] == [Units.OTHER] * 4


def test_a_cases_window_is_for_its_ct_alone(tmp_path, write_nifti):
    write_nifti(tmp_path / "a_ct.nii", chest())
    write_nifti(tmp_path / "a_pet.nii", (chest() + 1000) / np.float32(100))
    found, _ = tissues(tmp_path, modalities=["ct", "pet"], window="brain")
    np.testing.assert_allclose(found["a"][:, 2], [40 / 79, 1040 / 1700], atol=1e-4)
    with pytest.raises(UserError, match="channels of its own"):
        tissues(tmp_path, modalities=["ct", "pet"], window="brain, bone")


def test_a_model_keeps_its_windows_as_channels(tmp_path, write_nifti, quick, cli):
    for n in range(8):
        path = write_nifti(tmp_path / f"data/{'ab'[n % 2]}/{n}.nii", np.roll(chest(n), n, 1))
    options = quick | {"data.root": tmp_path / "data", "data.window": ["lung", "brain", [400, 1800]]}
    best = fit("denception_oct.yaml", options) / "best.ckpt"
    model, index = load_model(best, device="cpu"), export(tmp_path / "index", best)
    assert model.recipe.channels == ("lung", "brain", "400/1800")
    torch.testing.assert_close(model.embed(path), index.embeddings[-3:], atol=1e-4, rtol=1e-3)
    assert model.embed(torch.rand(2, 3, 20, 20)).shape[0] == 2
    assert all(picture is not None for picture in indexed_pictures(index.items[:2], index.header))
    assert "was fitted with --data.window" in cli("test", "--ckpt_path", best, "--data.window", "bone").refusal()
    assert cli("test", "--ckpt_path", best, "--data.window", "lung", "brain", 400, 1800).code == 0


@pytest.mark.parametrize(
    "typed", ["[-600, 1500]", ["-600", "1500"], (-600, 1500.0), "-600,1500", "[[-600, 1.5e3]]", "-600/1500"]
)
def test_a_window_may_be_typed_in_any_way(typed):
    assert read_windows(typed) == ["-600/1500"]


@pytest.mark.parametrize("typed", ["lungs", "[40]", "[40, 0]", "40-400", "[nan, 4]", "[lung, lung]", "[header, lung]"])
def test_a_mistyped_window_is_refused(typed):
    with pytest.raises(UserError, match="window cannot be"):
        read_windows(typed)


def test_a_window_that_cannot_act_is_refused(tmp_path, grey, write_series):
    save(grey, tmp_path / "a.png")
    write_series(tmp_path / "mri", chest().clip(0), Modality="MR")
    with pytest.raises(UserError, match="window cannot take effect"):
        tissues(tmp_path, window="lung")
    found, catalogue = tissues(tmp_path, window=[100, 200])
    assert found["mri"][0, 2] == pytest.approx(40 / 199, abs=1e-4)
    assert any("does not apply" in note and "a.png" in note for note in catalogue.notes)
    with pytest.raises(UserError, match="minmax"):
        DataOptions(window="lung", intensity="minmax")
