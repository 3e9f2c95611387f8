import lightning as L
import numpy as np
import pytest
import torch
from pytorch_metric_learning.losses import SupConLoss
from torch.utils.data import DataLoader

from medkin import load_model
from medkin.training import DataModule, DenCeptionClassifier, RetrievalCallback, samplers
from medkin.training.augment import augment
from medkin.training.losses import supervised_contrastive
from medkin.training.samplers import EvaluationBatches, TrainingBatches, batch_per_device
from medkin.training.schedule import growing_side, one_cycle, scaled_epochs

pytestmark = pytest.mark.filterwarnings("ignore")
QUIET = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}


def on_ranks(monkeypatch, count, make):
    monkeypatch.setattr(samplers, "world_size", lambda: count)
    shares = []
    for rank in range(count):
        monkeypatch.setattr(samplers, "rank", lambda rank=rank: rank)
        shares.append(list(make()))
    assert len({len(share) for share in shares}) == 1
    return np.concatenate([rows for share in shares for rows in share])


@pytest.mark.parametrize("processes", [1, 2, 3])
def test_processes_together_see_every_item(processes, monkeypatch):
    trained = on_ranks(monkeypatch, processes, lambda: TrainingBatches(101, 8, seed=0))
    assert set(trained) == set(on_ranks(monkeypatch, processes, lambda: EvaluationBatches(101, 8))) == set(range(101))
    assert np.bincount(trained).max() <= 2


@pytest.mark.parametrize("processes", [1, 2, 3])
def test_balanced_draws_are_even_over_all_processes(processes, monkeypatch):
    labels = np.repeat([0, 1, 2], [170, 25, 5])
    counts = np.bincount(labels[on_ranks(monkeypatch, processes, lambda: TrainingBatches(200, 8, 0, labels))])
    assert np.ptp(counts) <= 2


@pytest.mark.parametrize("items", [200, 2_000, 200_000])
@pytest.mark.parametrize("devices", [1, 8])
def test_a_run_has_enough_steps_and_not_too_many_epochs(items, devices):
    epochs, batch = scaled_epochs(12, items), batch_per_device(items, 32, devices)
    assert epochs * items / (batch * devices) >= 45
    assert 5 <= epochs <= (5 if items == 200_000 else 12)


def test_the_rate_rises_once_and_falls_to_nothing():
    assert [one_cycle(done) for done in (0, 0.15, 0.575, 1)] == pytest.approx([0.04, 1, 0.5, 0])


def test_augmentation_at_no_strength_only_mirrors(device):
    torch.manual_seed(0)
    images = torch.rand(16, 4, 20, 20, device=device)
    torch.testing.assert_close(augment(images, 0, flip=False, side=20, colour=False), images, atol=1e-3, rtol=0)
    flipped = augment(images, 0, flip=True, side=20, colour=False)
    same, mirrored = ((flipped - other).abs().flatten(1).amax(1) < 1e-3 for other in (images, images.flip(3)))
    assert (same ^ mirrored).all()
    assert 0 < same.sum() < 16
    assert (augment(images, 1, flip=False, side=20, colour=False) - images).abs().mean() > 0.1


def test_augmentation_to_half_the_side_averages_blocks_of_four(device):
    images = torch.rand(2, 1, 20, 20, device=device)
    halved = torch.nn.functional.avg_pool2d(images, 2)
    torch.testing.assert_close(augment(images, 0, flip=False, side=10, colour=False), halved, atol=1e-3, rtol=0)


def test_images_grow_to_their_whole_size_before_the_best_epoch_is_chosen():
    assert [growing_side(224, 0.5, done) for done in (0, 0.3, 0.5, 0.75, 1)] == [128, 160, 192, 224, 224]
    assert growing_side(299, 0.5, 0.75) == growing_side(299, 1, 0) == 299
    assert growing_side(40, 0.5, 0) == 40


@pytest.mark.parametrize("labels", [[0, 1, 2, 0, 1, 0, 3, 3], [0, 1, 2, 3], [0, 0, 1, 1]])
def test_the_contrastive_loss_and_its_gradient_equal_the_metric_learning_librarys(labels):
    embeddings, labels = torch.randn(len(labels), 6, generator=torch.Generator().manual_seed(0)), torch.tensor(labels)
    losses = (
        supervised_contrastive(embeddings.requires_grad_(), labels[:, None] == labels),
        SupConLoss(0.1)(embeddings, labels),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, embeddings)[0] for loss in losses))


def test_a_batch_of_one_class_has_no_contrastive_loss():
    embeddings = torch.randn(3, 6, generator=torch.Generator().manual_seed(0), requires_grad=True)
    loss = supervised_contrastive(embeddings, torch.ones(3, 3, dtype=torch.bool))
    assert loss == 0
    assert not torch.autograd.grad(loss, embeddings)[0].any()


class Stranger(L.LightningModule):
    def validation_step(self, batch):
        return batch


def test_the_callback_serves_any_module_and_drops_repeats():
    points = [
        (torch.tensor([1.0, x]), label, f"id{n}") for n, (x, label) in enumerate([(0, 0), (1, 0), (3, 1), (90, 1)])
    ]
    trainer = L.Trainer(callbacks=[RetrievalCallback(["euclidean"], k=1)], **QUIET)
    [scores] = trainer.validate(Stranger(), DataLoader([*points, points[2], points[2]], batch_size=4), verbose=False)
    assert scores["val/euclidean/precision@1"] == 0.75
    assert scores["val/chance/precision@1"] == pytest.approx(1 / 3)


def test_the_modules_work_under_a_plain_trainer(folder, tmp_path):
    module, trainer = DenCeptionClassifier([1], 8, descriptors=["LBP"]), L.Trainer(max_epochs=1, **QUIET)
    trainer.fit(module, DataModule(root=str(folder), size=32))
    assert {"val/auroc", "val/rdbsm/precision@10", "gates/lbp"} <= set(trainer.callback_metrics)
    trainer.save_checkpoint(tmp_path / "own.ckpt")
    expected = module.model.embed(folder / "down")
    assert load_model(tmp_path / "own.ckpt", device="cpu").embed(folder / "down").equal(expected)
    assert (
        DenCeptionClassifier.load_from_checkpoint(tmp_path / "own.ckpt", "cpu")
        .model.embed(folder / "down")
        .equal(expected)
    )
