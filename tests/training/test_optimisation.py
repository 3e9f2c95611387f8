"""The optimiser, scheduler, loss and augmentation by `class_path`, and early stopping."""

import math
import sys

import lightning as L
import pytest
import torch
import torch.nn.functional as F
import yaml
from torch.optim.optimizer import register_optimizer_step_post_hook

from medkin import UserError, load_model
from medkin.inference.inputs import unpack
from medkin.training import Classifier, DenCeptionClassifier

pytestmark = pytest.mark.filterwarnings("ignore")

OWN = """
import numpy as np
import torch

class Focal(torch.nn.Module):
    def __init__(self, gamma):
        super().__init__()
        self.gamma = gamma

    def forward(self, logits, targets):
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        return ((1 - (-losses).exp()) ** self.gamma * losses).mean()

class Decay(torch.optim.lr_scheduler.LRScheduler):
    def get_lr(self):
        return [rate * np.exp(-self.last_epoch) for rate in self.base_lrs]
"""


@pytest.fixture
def own(tmp_path, monkeypatch):
    (tmp_path / "own_training.py").write_text(OWN)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    sys.modules.pop("own_training", None)


@pytest.fixture
def steps(monkeypatch):
    """For each training step: the head's group in the optimiser, the backbone's rate, and what the network saw."""
    seen = []

    def before(module, optimizer):
        groups = {(group["backbone"], group["decays"]): group for group in optimizer.param_groups}
        seen[-1] |= groups[False, True] | {"optimizer": optimizer, "backbone_lr": groups[True, True]["lr"]}
        seen[-1]["bias_decay"] = groups[False, False]["weight_decay"]

    def loss(module, embeddings, targets, original=Classifier.loss):
        value = original(module, embeddings, targets)
        seen.append({"logits": module.model.logits(embeddings).detach(), "targets": targets, "loss": value.detach()})
        return value

    monkeypatch.setattr(Classifier, "on_before_optimizer_step", before)
    monkeypatch.setattr(Classifier, "loss", loss)
    return seen


@pytest.fixture
def fit(cli, folder, tmp_path):
    """`fit` with two steps an epoch. Words in one string are split at spaces."""
    config = {
        "model": {"class_path": "DenCeptionClassifier", "init_args": {"depths": [1], "growth": 4, "lr": 0.01}},
        "data": {"root": str(folder), "size": 16},
        "trainer": {"max_epochs": 3, "limit_train_batches": 2, "accelerator": "cpu", "precision": "32-true"},
    }

    def call(words, **sections):
        (tmp_path / "tiny.yaml").write_text(yaml.safe_dump(config | sections))
        return cli("fit", "--config", "tiny.yaml", *words.split())

    return call


RUN = "checkpoints/tiny/version_0"


def succeeds(outcome):
    assert outcome.code == 0, outcome
    return outcome.out


def rates(steps):
    return [step["lr"] for step in steps]


def cosine(peak, length):
    return [peak * (1 + math.cos(math.pi * step / length)) / 2 for step in range(length)]


def test_sgd_takes_its_arguments_and_clipped_gradients(fit, steps, request):
    def measure(optimizer, *_):
        gradients = [parameter.grad for group in optimizer.param_groups for parameter in group["params"]]
        norms.append(float(torch.nn.utils.get_total_norm(gradients)))

    norms = []
    request.addfinalizer(register_optimizer_step_post_hook(measure).remove)
    words = "--optimizer SGD --optimizer.momentum 0.9 --optimizer.lr 0.5 --model.backbone_lr_scale 0.1"
    rest = "--model.weight_decay 0.01 --lr_scheduler StepLR --lr_scheduler.step_size 2 --trainer.gradient_clip_val 1e-3"
    succeeds(fit(f"{words} {rest}"))
    last = steps[-1]
    assert type(last["optimizer"]) is torch.optim.SGD
    assert rates(steps) == pytest.approx([0.5] * 4 + [0.05] * 2)
    assert (last["momentum"], last["weight_decay"], last["bias_decay"]) == (0.9, 0.01, 0)
    assert last["backbone_lr"] == pytest.approx(0.005)
    assert norms == pytest.approx([1e-3] * 6, rel=1e-3)


def test_lightning_clis_sections_work(fit, steps):
    optimizer = {"class_path": "torch.optim.Adam", "init_args": {"betas": [0.5, 0.9]}}
    scheduler = {"class_path": "torch.optim.lr_scheduler.CosineAnnealingLR", "init_args": {"T_max": 3}}
    succeeds(fit("--optimizer.init_args.lr 0.1", optimizer=optimizer, lr_scheduler=scheduler))
    assert (type(steps[0]["optimizer"]), steps[0]["betas"]) == (torch.optim.Adam, (0.5, 0.9))
    assert rates(steps)[::2] == pytest.approx(cosine(0.1, 3))


def test_a_named_optimiser_alone_follows_the_one_cycle(fit, steps):
    succeeds(fit(""))
    succeeds(fit("--model.optimizer RMSprop"))
    assert rates(steps[:6]) == rates(steps[6:])
    assert (steps[0]["weight_decay"], steps[6]["weight_decay"]) == (0.05, 0)


def test_a_schedulers_length_is_the_runs(fit, steps):
    succeeds(fit("--model.lr_scheduler CosineAnnealingLR --trainer.max_steps 5 --trainer.max_epochs -1"))
    assert rates(steps) == pytest.approx(cosine(0.01, 5))


def test_one_cycles_own_peak_keeps_the_backbones_share(fit, steps):
    words = "--lr_scheduler OneCycleLR --lr_scheduler.max_lr 0.2 --lr_scheduler.pct_start 0.5"
    succeeds(fit(f"{words} --model.backbone_lr_scale 0.5"))
    assert max(rates(steps)) == rates(steps)[2] == pytest.approx(0.2)
    assert [step["backbone_lr"] for step in steps] == pytest.approx([rate / 2 for rate in rates(steps)])


@pytest.mark.parametrize("monitor", ["", "--lr_scheduler.monitor train/loss"])
def test_a_plateau_lowers_the_rate_and_resumes(monitor, fit, cli, steps):
    never_better = "--lr_scheduler.patience 0 --lr_scheduler.threshold 99 --lr_scheduler.threshold_mode abs"
    succeeds(fit(f"--lr_scheduler ReduceLROnPlateau {never_better} {monitor}"))
    resume = ("fit", "--ckpt_path", f"{RUN}/last.ckpt", "--trainer.max_epochs", 5)
    assert "--model.lr cannot take effect" in cli(*resume, "--model.lr", 1).refusal()
    succeeds(cli(*resume))
    assert rates(steps)[:6:2] == pytest.approx([0.01, 0.01, 0.001])
    assert rates(steps)[-1] < rates(steps)[6] <= 0.001


@pytest.mark.parametrize(
    "scheduler",
    [
        "CosineAnnealingLR",
        "OneCycleLR",
        "MultiStepLR --lr_scheduler.milestones [1,2]",
        "CyclicLR --lr_scheduler.base_lr 0.001 --lr_scheduler.step_size_up 2",
    ],
)
def test_a_run_that_is_resumed_for_longer_ends_on_the_longer_schedule(scheduler, fit, cli, steps):
    words = f"--optimizer SGD --optimizer.momentum 0.9 --lr_scheduler {scheduler}"
    succeeds(fit(f"{words} --trainer.max_epochs 2"))
    succeeds(cli("fit", "--ckpt_path", f"{RUN}/last.ckpt", "--trainer.max_epochs", 3))
    succeeds(fit(words))
    assert len(steps) == 12
    assert rates(steps[4:6]) == pytest.approx(rates(steps[10:]))
    assert all("momentum_buffer" in state for state in steps[4]["optimizer"].state.values())


def test_a_weighted_loss_is_the_one_that_trains(fit, steps):
    succeeds(fit("--model.loss CrossEntropyLoss --model.loss.weight [1,5,0.5] --model.contrastive 0"))
    for step in steps:
        assert step["loss"] == pytest.approx(
            F.cross_entropy(step["logits"], step["targets"], torch.tensor([1, 5, 0.5]))
        )


def test_own_classes_train_and_are_imported_again_only_if_admitted(fit, cli, steps, own):
    words = "--model.loss own_training.Focal --model.loss.gamma 2 --lr_scheduler own_training.Decay"
    succeeds(fit(f"{words} --model.contrastive 0"))
    losses = F.cross_entropy(steps[0]["logits"], steps[0]["targets"], reduction="none")
    assert steps[0]["loss"] == pytest.approx(((1 - (-losses).exp()) ** 2 * losses).mean())
    assert rates(steps)[::2] == pytest.approx([0.01 * math.exp(-epoch) for epoch in range(3)])

    del sys.modules["own_training"]
    last, longer = f"{RUN}/last.ckpt", ("--trainer.max_epochs", 4)
    assert load_model(last).classes
    succeeds(cli("test", "--ckpt_path", last, "--model.measure", "cosine"))
    succeeds(cli("fit", "--ckpt_path", last, "--print_config"))
    assert "--plugins own_training" in cli("fit", "--ckpt_path", last, *longer).refusal()
    with pytest.raises(UserError, match="--plugins own_training"):
        DenCeptionClassifier.load_from_checkpoint(last)
    assert DenCeptionClassifier.load_from_checkpoint(last, loss=None, lr_scheduler=None).model.classes
    assert "own_training" not in sys.modules

    assert DenCeptionClassifier.load_from_checkpoint(last, plugins=["own_training"]).model.classes
    succeeds(cli("fit", "--ckpt_path", last, *longer, "--plugins", "own_training"))
    assert rates(steps)[-1] == pytest.approx(0.01 * math.exp(-3))


def test_torchs_own_classes_need_no_admission_under_their_long_names(fit, cli):
    succeeds(fit("--optimizer torch.optim.adam.Adam --model.loss torch.nn.modules.loss.CrossEntropyLoss"))
    succeeds(cli("fit", "--ckpt_path", f"{RUN}/last.ckpt", "--trainer.max_epochs", 4))


@pytest.fixture
def images(monkeypatch):
    """Each training batch before its augmentation, then as the backbone gets it."""
    seen = []

    def step(module, batch, original=Classifier.training_step):
        seen.append(unpack(batch, module.device)[0].images["whole"])
        (backbone,) = module.model.backbones.values()
        with backbone.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            return original(module, batch)

    monkeypatch.setattr(Classifier, "training_step", lambda module, batch: step(module, batch))
    return seen


def test_kornias_augmentations_take_the_place_of_medkins(fit, images):
    words = "--model.augmentation RandomVerticalFlip RandomInvert --model.augmentation.0.p 1 --model.augmentation.1.p 1"
    succeeds(fit(f"{words} --trainer.max_epochs 1"))
    torch.testing.assert_close(images[1], 1 - images[0].flip(2))


def test_torchvisions_transforms_draw_for_each_image(fit, images):
    succeeds(fit("--model.augmentation torchvision.transforms.v2.RandomInvert --trainer.max_epochs 1"))
    kept, inverted = (torch.isclose(images[1], other).flatten(1).all(1) for other in (images[0], 1 - images[0]))
    assert (kept ^ inverted).all()
    assert kept.any() and inverted.any()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--optimizer Adamm", "torch.optim.Adamm"),
        ("--optimizer torch.nn.Linear", "not a subclass"),
        ("--optimizer Adam --optimizer.momentum 0.9", "momentum"),
        ("--optimizer LBFGS", "LBFGS"),
        ("--optimizer.lr 0.1", "--model.optimizer CLASS before it"),
        ("--optimizer.lr 0.1 --optimizer SGD", "--model.optimizer CLASS before it"),
        ("--optimizer SGD --optimizer.lr 0.1 --model.lr 0.2", "--model.lr cannot take effect"),
        ("--lr_scheduler StepLR", "step_size"),
        ("--lr_scheduler ReduceLROnPlateau --lr_scheduler.mode min", "rises as"),
        ("--model.loss BCEWithLogitsLoss", "loss for this task"),
        ("--model.loss CrossEntropyLoss --model.loss.weight [1,2]", "weight"),
        ("--model.loss CrossEntropyLoss --model.loss.reduction none", "one number"),
        ("--model.loss PReLU", "weights of its own"),
        ("--model.augmentation RandomRotation", "degrees"),
        ("--model.augmentation RandomMixUpV2", "their labels"),
        ("--model.augmentation Normalize --model.augmentation.mean 0.5 --model.augmentation.std 0.5", "validation"),
        ("--model Classifier --model.descriptors LBP --model.augmentation RandomInvert", "trains no backbone"),
        ("--model Classifier --model.descriptors LBP --model.fusion Standardise --optimizer SGD", "no epochs"),
    ],
)
def test_what_cannot_take_effect_is_refused_before_the_run_has_a_folder(words, cause, fit, tmp_path):
    assert cause in fit(words, model={"class_path": "DenCeptionClassifier"}).refusal()
    assert not (tmp_path / "checkpoints").exists()


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--lr_scheduler OneCycleLR --lr_scheduler.total_steps 4", "the run has 6"),
        ("--lr_scheduler OneCycleLR --trainer.max_epochs -1", "a run with an end"),
        ("--model.augmentation RandomHue --model.augmentation.p 1", "RandomHue fails on images"),
        ("--lr_scheduler ReduceLROnPlateau --lr_scheduler.monitor val/loss", "No score is called val/loss"),
        ("--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor val/loss", "No score is called val/loss"),
        ("--trainer.callbacks+ ModelCheckpoint --trainer.callbacks.monitor val/loss", "No score is called val/loss"),
    ],
)
def test_what_fails_only_in_the_run_gets_one_line_too(words, cause, fit):
    assert cause in fit(words).refusal()


def test_an_ablation_without_a_backbone_goes_without_the_augmentation(cli, folder, quick):
    options = quick | {"data.root": folder, "data.size": 16, "trainer.max_epochs": 1, "model.descriptors": "LBP"}
    words = ("--config", "denception_oct.yaml", "--output", "folds", "--folds", 2)
    succeeds(cli("crossval", *words, "--model.augmentation", "RandomInvert", options=options))


@pytest.mark.parametrize(
    "arguments",
    [
        {"loss": torch.nn.CrossEntropyLoss()},
        {"optimizer": torch.optim.SGD},
        {"augmentation": [torch.nn.Identity()]},
        {"loss": {"class_path": "CrossEntropyLoss", "init_args": {"weight": torch.ones(3)}}},
        {"backbones": [torch.nn.Flatten()]},
    ],
)
def test_an_object_in_place_of_its_name_is_refused(arguments):
    with pytest.raises(UserError, match=f"`{next(iter(arguments))}` holds .*'class_path'"):
        Classifier(**arguments)


def test_early_stopping_says_so_and_the_best_epoch_is_finished(fit, monkeypatch):
    scores, states = iter([0.5, 0.9, 0.1, 0.2]), []

    def score(task, _):
        return next(scores)

    def keep(module):
        states.append(module.model.head.weight.detach().clone())

    monkeypatch.setattr("medkin.tasks.multiclass.MultiClass.selection_score", score)
    monkeypatch.setattr(L.LightningModule, "on_validation_end", keep)
    stopper = {"class_path": "EarlyStopping", "init_args": {"monitor": "val/selection", "mode": "max", "patience": 2}}
    trainer = {"max_epochs": 9, "accelerator": "cpu", "callbacks": [stopper]}
    out = succeeds(fit("--model.classifier SVM --trainer.limit_train_batches 2", trainer=trainer))
    assert "Early stopping ended the run after epoch 4 of 9, as val/selection had stopped improving." in out
    model = load_model(f"{RUN}/best.ckpt", device="cpu")
    assert model.finished
    assert model.head.weight.equal(states[1])


def test_a_whole_run_says_nothing_of_stopping(fit):
    out = succeeds(fit("--trainer.callbacks+ EarlyStopping --trainer.callbacks.monitor train/loss"))
    assert "stopp" not in out
