import numpy as np
import pandas as pd
import pytest
import torch
from pictures import cloud, save
from sklearn.covariance import EmpiricalCovariance
from sklearn.preprocessing import StandardScaler

from medkin import load_model
from medkin.commands.fit import fit
from medkin.commands.predict import predict
from medkin.inference.outputs import Outputs
from medkin.inference.predictor import infer_images
from medkin.model.novelty import RIDGE, Novelty, Outline


def correlated(count, width, seed=0):
    mixing = torch.randn(8, width, generator=torch.Generator().manual_seed(99))
    random = torch.Generator().manual_seed(seed)
    return 5 + torch.randn(count, 8, generator=random) @ mixing + torch.randn(count, width, generator=random)


def fitted(features, patients=None):
    novelty = Novelty().to(features.device)
    novelty.fit(features, torch.arange(len(features), device=features.device) if patients is None else patients)
    return novelty


def test_it_is_scikit_learns_mahalanobis_distance_over_one_threshold(device):
    training, new = correlated(200, 12), correlated(30, 12, 1)
    scaler, oracle = StandardScaler().fit(training), EmpiricalCovariance(store_precision=False)
    oracle.fit(scaler.transform(training)).covariance_ += RIDGE * np.eye(12)
    ratios = (
        fitted(training.to(device))(new.to(device)).cpu().numpy() / oracle.mahalanobis(scaler.transform(new)) ** 0.5
    )
    np.testing.assert_allclose(ratios, ratios[0], rtol=1e-4)


@pytest.mark.parametrize(("count", "width"), [(600, 12), (300, 1000), (30, 1000)])
def test_few_new_items_of_the_same_kind_are_far_and_all_of_another(count, width):
    novelty, new = fitted(correlated(count, width)), correlated(2000, width, 1)
    assert (novelty(new) > 1).float().mean() < 0.02
    assert (novelty(new + 8 * torch.randn(width, generator=torch.Generator().manual_seed(2))) > 1).all()


def test_the_threshold_comes_from_other_patients():
    """Each patient's pictures are nearly the same, so that one of them would vouch for the rest."""
    training = correlated(40, 100).repeat_interleave(5, 0) + 0.01 * correlated(200, 100, 2)
    new = correlated(500, 100, 1)
    assert (fitted(training, torch.arange(200) // 5)(new) > 1).float().mean() < 0.03
    assert (fitted(training)(new) > 1).float().mean() > 0.9


@pytest.mark.parametrize(
    ("features", "patients"),
    [
        (correlated(19, 5), torch.arange(19)),
        (correlated(100, 5), torch.arange(100) % 4),
        (torch.full((50, 5), 0.3), torch.arange(50)),
        (torch.full((50, 5), torch.nan), torch.arange(50)),
    ],
)
def test_with_too_little_to_judge_by_it_gives_nan(features, patients):
    novelty = fitted(correlated(50, 5))
    novelty.fit(features, patients)
    assert novelty(correlated(3, 5)).isnan().all()


def test_a_feature_that_never_varied_counts_once_it_does():
    training = torch.cat([correlated(100, 4), torch.zeros(100, 1)], 1)
    usual, changed = training.mean(0) + torch.tensor([[0, 0, 0, 0, 1e-7], [0, 0, 0, 0, 1.0]])
    assert (fitted(training)(torch.stack([usual, changed])) > 1).tolist() == [False, True]


def test_its_state_does_not_grow_with_the_items_and_loads_again():
    few, many, fresh = fitted(correlated(30, 300)), fitted(correlated(90, 300)), Novelty()
    assert [x.shape for x in few.buffers()] == [x.shape for x in many.buffers()] == [(300,), (300,), (256, 256)]
    fresh.load_state_dict(many.state_dict())
    assert fresh(correlated(4, 300)).equal(many(correlated(4, 300)))


def test_the_outline_of_a_ramp():
    outline = Outline()((torch.arange(64) / 64).expand(1, 3, 64, 64))[0]
    _, down, across, detail = outline.split([36, 36, 36, 16])
    assert len(outline) == len(Outline().names)
    assert not down.any()
    torch.testing.assert_close(across, torch.full((36,), 1 / 64))
    slopes = torch.tensor([[0, 0, 1 / side, 0] for side in (64, 32, 16, 8)]).flatten()
    torch.testing.assert_close(detail, (slopes + 1e-4).log(), atol=1e-2, rtol=0)


def test_a_volume_has_the_mean_novelty_of_its_slices():
    items = pd.DataFrame({"id": [*"abc"], "case": [*"xxy"], "novelty": [0.5, 2.5, np.nan]})
    np.testing.assert_array_equal(Outputs(items, torch.ones(3, 2)).by_case().items["novelty"], [1.5, np.nan])


def test_predict_marks_other_kinds_of_picture_however_they_are_read(run, folder, tmp_path, capsys):
    save(np.zeros((48, 48), "u1"), tmp_path / "new/blank.png")
    save(cloud(0, 48), tmp_path / "new/cloud.png")
    table = predict(run / "best.ckpt", {"data.root": tmp_path / "new"}, output=tmp_path / "p.csv")
    assert table["far"].tolist() == pd.read_csv(tmp_path / "p.csv")["far"].tolist() == [True, True]
    assert "marked `far`: 2 of 2 (blank" in "".join(capsys.readouterr())
    assert predict(run / "best.ckpt")["far"].mean() < 0.05

    model, paths = load_model(run / "best.ckpt"), [tmp_path / "new/cloud.png", next(folder.glob("*/*"))]
    together = infer_images(model, paths).items["novelty"]
    assert together[0] > 1 > together[1]
    assert infer_images(model, cloud(0, 48)).items["novelty"][0] == pytest.approx(together[0], rel=1e-3)


def test_far_is_missing_after_a_run_on_too_few_items(make_folder, tmp_path, capsys):
    options = {"data.root": make_folder(tmp_path / "data", {"a": 8, "b": 8}), "data.size": 32}
    run = fit("rdbsm_colour_texture.yaml", options | {"trainer.default_root_dir": tmp_path})
    assert predict(run / "best.ckpt")["far"].isna().all()
    assert "`far` is empty" in "".join(capsys.readouterr())
