import numpy as np
import pytest
import torch
import torch.nn.functional as F
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from medkin.errors import UserError
from medkin.networks import PrincipalAxes, StageStatistics
from medkin.networks.principal_axes import ITEMS_TO_TRUST


def normal(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


def fitted(features, handcrafted=(), **arguments):
    fusion = PrincipalAxes({"a": features.shape[1]}, {}, list(handcrafted), **arguments).to(features.device)
    fusion.fit({"a": features}, None, torch.arange(len(features), device=features.device))
    return lambda x: fusion({"a": x})


def test_undamped_its_first_half_is_scikit_learns_pca(device):
    features = normal(60, 20) * torch.linspace(0.2, 3, 20)
    features -= features.mean(0)
    variances = features.square().sum(0) / 61
    scaled = features / (variances + variances.mean()).sqrt()
    expected = PCA(4).fit_transform(scaled / (scaled.square().sum() / 61).sqrt())
    found = fitted(features.to(device), embedding=8, damping=0)(features.to(device)).cpu()[:, :4].numpy()
    np.testing.assert_allclose(found * np.sign(found[0] * expected[0]), expected, atol=1e-4)


def test_damping_whitens_by_the_gaps_between_neighbours():
    features = normal(80, 10) * torch.linspace(0.2, 3, 10)
    features -= features.mean(0)
    plain, damped = (fitted(features, embedding=8, damping=d)(features)[:, :4].double().numpy() for d in (0, 2))
    nearest = NearestNeighbors(n_neighbors=3, metric="cosine").fit(plain).kneighbors()[1]
    gaps = (plain[:, None] - plain[nearest]).reshape(-1, 4)
    within = gaps.T @ gaps / (gaps**2).sum() * 4
    metric = np.linalg.inv(np.eye(4) + 2 * 80 / (80 + ITEMS_TO_TRUST) * within)
    np.testing.assert_allclose(damped @ damped.T, plain @ metric @ plain.T, atol=1e-4)


@pytest.mark.parametrize("first", [[0], [0, 0], [0, 1], [0, 1, 2], list(range(30))])
def test_a_model_of_a_few_pictures_tells_later_kinds_apart(first):
    kinds = torch.arange(60) % 6
    own, later = 3 + normal(30, 500)[first], 3 + normal(6, 500, seed=1)[kinds] + normal(60, 500, seed=2)
    embed = fitted(own)
    assert (embed(own).norm(dim=1) > 0.01).all()
    embeddings = F.normalize(embed(later))
    nearest = (embeddings @ embeddings.T).fill_diagonal_(-1).topk(5).indices
    assert (kinds[nearest] == kinds[:, None]).float().mean() > 0.95


def test_the_unit_of_a_handcrafted_feature_hardly_matters():
    features = normal(50, 6)
    rescaled = features * torch.tensor([1, 1, 1, 1, 1, 1000])
    ours, theirs = (fitted(x, ["a"], embedding=12)(x) for x in (features, rescaled))
    torch.testing.assert_close(ours @ ours.T, theirs @ theirs.T, atol=1e-2, rtol=0)


def test_what_cannot_work_is_refused():
    with pytest.raises(UserError, match="embedding=1"):
        PrincipalAxes({"a": 4}, {}, [], embedding=1)
    with pytest.raises(UserError, match="cannot follow a, which is trained"):
        PrincipalAxes({"a": 4}, {}, []).fit({}, None, torch.arange(3))
    with pytest.raises(UserError, match="no layer of 999 channels"):
        StageStatistics("test_resnet", size=32, min_channels=999)


def test_min_channels_leaves_out_the_narrow_layers():
    whole, wide = (StageStatistics("test_efficientnet", size=32, min_channels=least) for least in (0, 100))
    wide.load_state_dict(whole.state_dict())
    images = normal(2, 3, 32, 32).sigmoid()
    kept = [layer for layer in whole.by_layer(images) if layer.shape[1] >= 200]
    assert 0 < len(kept) < len(whole.stages)
    assert wide(images).equal(torch.cat(kept, 1))
