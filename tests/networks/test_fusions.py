import pytest
import torch

from medkin import UserError
from medkin.networks import SVM, DeepRNN, Forest, GatedFusion, Standardise, WeightedSum
from medkin.networks.som import som_weights


def structured(count=600):
    """Three features that follow four clusters, then one of noise, then a constant."""
    random = torch.Generator().manual_seed(0)
    centres = 3 * torch.randn(4, 3, generator=random)
    clustered = centres[torch.arange(count) % 4] + 0.1 * torch.randn(count, 3, generator=random)
    return torch.cat([clustered, torch.randn(count, 12, generator=random), torch.ones(count, 1)], 1)


def test_the_map_weighs_structure_above_noise():
    x = structured()
    weights = som_weights((x - x.mean(0)) / x.std(0).clamp_min(1e-6))
    assert weights[:3].min() > 0.8
    assert weights[3:-1].max() < 0.5
    assert weights[-1] == 0


def test_the_maps_weights_start_the_gates(device):
    x = structured().to(device)
    fusion = GatedFusion({"shape": 3, "noise": 13, "deep": 5}, ["shape", "noise"], som=True).to(device)
    fusion.fit({"shape": x[:, :3], "noise": x[:, 3:]})
    gates = fusion.gates()
    assert gates["shape"] > 0.8 > gates["deep"] == 0.5 > gates["noise"]


def test_a_group_that_is_not_chosen_has_no_effect():
    torch.manual_seed(0)
    fusion = GatedFusion({"a": 3, "b": 2, "deep": 5}, ["a", "b"], select=True).eval()
    assert list(fusion.choices()) == ["a + b + deep", "a + deep", "b + deep", "deep"]
    fusion.choice.copy_(fusion.choices()["a + deep"])
    features = {"a": torch.randn(9, 3), "b": torch.randn(9, 2), "deep": torch.randn(9, 5)}
    assert fusion(features).equal(fusion(features | {"b": torch.randn(9, 2)}))
    assert not fusion(features).equal(fusion(features | {"a": torch.randn(9, 3)}))
    assert fusion(features).ne(0).all()
    assert fusion.gates()["b"] == 0


def test_standardising_uses_the_fitted_statistics():
    fusion = Standardise({"a": 1, "b": 1})
    fusion.fit({"a": torch.tensor([[1.0], [5.0]]), "b": torch.tensor([[7.0], [7.0]])})
    assert fusion({"a": torch.tensor([[9.0]]), "b": torch.tensor([[8.0]])}).tolist() == [[3.0, 1.0]]


def test_the_weighted_sum_sweeps_nine_weights():
    widths = {"a": 1, "b": 1}
    assert WeightedSum(widths, 0.25)({"a": torch.tensor([[4.0]]), "b": torch.tensor([[8.0]])}).item() == 7
    assert sorted(round(w.item(), 3) for w in WeightedSum(widths).choices().values()) == [n / 10 for n in range(1, 10)]
    assert not WeightedSum(widths, 0.25).choices()


@pytest.mark.parametrize("cell", ["tanh", "relu", "gru", "lstm"])
def test_the_rnn_ignores_padding_and_reads_order(cell, device):
    torch.manual_seed(0)
    network = DeepRNN({"sift": 24}, step=4, cell=cell, hidden=8, embedding=6).to(device).eval()
    real = torch.rand(2, 3, 4, device=device)
    padded = torch.cat([real, torch.zeros_like(real)], 1)
    embedding = network({"sift": padded.flatten(1)})
    torch.testing.assert_close(embedding, network({"sift": real.flatten(1)}), atol=1e-3, rtol=1e-3)
    assert not embedding.allclose(network({"sift": real.flip(1).flatten(1)}), atol=1e-3)
    assert network({"sift": torch.zeros(1, 24, device=device)}).isfinite().all()


def test_the_rnn_runs_outside_cudas_autocast(pretend_cuda):
    network, casting = DeepRNN({"sift": 8}, step=4).cuda(), []
    network.recurrent.register_forward_pre_hook(lambda *_: casting.append(torch.is_autocast_enabled("cuda")))
    with torch.autocast("cuda", torch.bfloat16):
        network({"sift": torch.rand(2, 8, device="cuda")})
    assert casting == [False]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Standardise({"a": 1}, clip=0), "clip=0"),
        (lambda: GatedFusion({"a": 1, "b": 1}, ["a"], group_dropout=1), "group_dropout=1"),
        (lambda: Forest(0), "trees=0"),
        (lambda: SVM(0), "c=0"),
    ],
)
def test_options_that_cannot_take_effect_are_refused_before_a_run(make, cause):
    with pytest.raises(UserError, match=cause):
        make().fit({"a": torch.rand(4, 1)})
