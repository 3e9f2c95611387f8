"""The LightningModule over a `Model`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, cast

import lightning as L
import pandas as pd
import torch
import torch.nn.functional as F
from lightning.pytorch.plugins import TorchSyncBatchNorm
from torch import Tensor

from medkin.console import say
from medkin.data.record import write_record
from medkin.data.run_items import split_digest
from medkin.errors import UserError
from medkin.evaluation.scores import selection_score
from medkin.inference.fitting import fit_before, score, targets
from medkin.inference.inputs import Batch, answer, float32_inference, unpack
from medkin.model.checkpoint import KEY, Checkpoint, check_contents
from medkin.model.model import Model, learns
from medkin.model.parts import Spec
from medkin.training.augment import augment
from medkin.training.collector import Collector
from medkin.training.datamodule import DataModule
from medkin.training.design import mask_notes, write_recipe
from medkin.training.losses import supervised_contrastive
from medkin.training.mirroring import sides_tell_apart
from medkin.training.retrieval_callback import RetrievalCallback
from medkin.training.samplers import batch_per_device
from medkin.training.schedule import growing_side, one_cycle, share_done

# Batch norm's statistics are too noisy on fewer items than this, so devices then pool theirs.
SYNCHRONISE_BELOW = 16


class Classifier(L.LightningModule):
    """Any parts, trained together. The model is built once the data has told its channels and classes.

    Args:
        backbones: Networks that read the images.
        descriptors: Handcrafted descriptors. Those that share a `group` make one branch.
        colour_descriptors: Descriptors that are added only if the images are in colour.
        region: Finds the region that the descriptors describe, where the data has no masks.
        fusion: Joins the branches into the embedding.
        classifier: A head fitted on the embedding. By default the network's own, or else the nearest items' vote.
        measure: The measure that ranks. By default RDBSM, or the Euclidean distance within a late fusion.
        group_first: Rank the items of the query's predicted class first.
        late_fusion: Rank by the branches' own distances, each weighted by its precision in training.
        epochs: The epochs for up to 1,000 training items; more get fewer. --trainer.max_epochs fixes them.
        lr: The peak learning rate on one device.
        backbone_lr_scale: The backbones' learning rate, as a share of `lr`.
        weight_decay: AdamW's weight decay.
        contrastive: The weight of the supervised contrastive loss, beside cross-entropy.
        augmentation: The strength of the random warps and changes of tone. 0 turns them off.
        flip: Mirror half of the training images left to right, and average over both views once trained. `auto`
            does so unless the training items show that left and right tell the classes apart.
        start_size: The share of the images' side at which training starts. They are whole by its last quarter.
    """

    model: Model
    # The arguments that a subclass chooses itself.
    chosen: tuple[str, ...] = ()

    def __init__(
        self,
        backbones: Sequence[Spec] = (),
        descriptors: Sequence[Spec] = (),
        colour_descriptors: Sequence[Spec] = (),
        region: Spec | None = None,
        fusion: Spec = "GatedFusion",
        classifier: Spec | None = None,
        measure: str | None = None,
        group_first: bool = False,
        late_fusion: bool = False,
        epochs: int = 10,
        lr: float = 2e-3,
        backbone_lr_scale: float = 1.0,
        weight_decay: float = 0.05,
        contrastive: float = 1.0,
        augmentation: float = 1.0,
        flip: bool | Literal["auto"] = False,
        start_size: float = 1.0,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=self.chosen, logger=False)
        self.design = {
            "backbones": backbones,
            "descriptors": descriptors,
            "colour_descriptors": colour_descriptors,
            "region": region,
            "fusion": fusion,
            "classifier": classifier,
            "measure": measure or ("euclidean" if late_fusion else "rdbsm"),
            "group_first": group_first,
            "late_fusion": late_fusion,
        }
        if epochs < 1 or min(lr, backbone_lr_scale, weight_decay, contrastive, augmentation, start_size) < 0:
            raise UserError("--model.epochs must be at least 1, and no rate or weight negative. Check --model.*.")
        if late_fusion and self.design["measure"] != "euclidean":
            raise UserError(
                f"A late fusion ranks by Euclidean distances, not by {measure}. Leave out --model.measure, or pass "
                "--model.late_fusion false."
            )
        self.epochs, self.lr, self.backbone_lr_scale, self.weight_decay = epochs, lr, backbone_lr_scale, weight_decay
        self.contrastive, self.augmentation, self.flip, self.start_size = contrastive, augmentation, flip, start_size
        self.checkpoint: Checkpoint | None = None
        self.collector, self.mirrors = Collector(), False

    def adopt(self, checkpoint: Checkpoint) -> None:
        self.checkpoint, self.model = checkpoint, checkpoint.model.train()

    def build(self, data: DataModule) -> Checkpoint:
        """Make the model for this data, with its pretrained weights."""
        model = Model(write_recipe(self.design, data))
        recipe = model.recipe
        if (learns(model) or model.recipe.parts["classifier"]) and not (len(recipe.classes) > 1 or recipe.regression):
            found = f"only the class {recipe.classes[0]}" if recipe.classes else "no labels"
            raise UserError(
                f"The training items have {found}, and this model learns from two or more classes. Give labels by "
                "class folders or --data.table, or use denception_descriptors.yaml, which needs none."
            )
        for line in mask_notes(recipe, data.catalogue.items):
            say(line)
        model.load_weights()
        checkpoint = Checkpoint(model, {}, data.catalogue.synthetic, split_digest(data.catalogue.items))
        self.adopt(checkpoint)
        return checkpoint

    @property
    def data(self) -> DataModule:
        return cast(DataModule, self.trainer.datamodule)  # type: ignore[attr-defined]

    def setup(self, stage: str) -> None:
        self.data.device = self.trainer.strategy.root_device
        if self.checkpoint and self.data.options.bit_depth is None:
            self.data.options.bit_depth = self.model.recipe.options.bit_depth
        training = self.data.items("train")
        if self.checkpoint is None:
            self.data.require_held_out()
            self.build(self.data)
            fit_before(self.model.to(self.trainer.strategy.root_device), training, self.data.options)
        self.targets, self.validation = targets(self.model, training), self.data.items("val")
        batch_size, devices = self.data.options.batch_size, self.trainer.world_size
        batch = batch_per_device(len(training), batch_size, devices)
        self.lr_scale = math.sqrt(max(1, batch * devices / batch_size))
        if stage == "fit":
            self.mirrors = self.choose_mirroring(training)
            self.synchronise_batch_norm(needed=devices > 1 and batch < SYNCHRONISE_BELOW)

    def choose_mirroring(self, training: pd.DataFrame) -> bool:
        if not (self.flip and self.model.trained_backbones):
            return False
        told = sides_tell_apart(training, self.data.options.size, self.model.recipe.channels)
        if told:
            outcome = (
                "off" if self.flip == "auto" else "on, as --model.flip true asks, which hides that from the network"
            )
            say(f"Left and right tell {told[0]} from {told[1]} in the training images. Mirroring is {outcome}.")
        elif self.flip == "auto":
            say("Left and right do not tell the training images apart. Mirroring is on.")
        return not (told and self.flip == "auto")

    def synchronise_batch_norm(self, needed: bool) -> None:
        """With timm's converter. torch's, which Lightning uses, drops the activation in timm's `BatchNormAct2d`."""
        strategy = self.trainer.strategy
        on_cuda = strategy.root_device.type == "cuda"
        # `Trainer(sync_batchnorm=True)` leaves no public trace.
        if asked := isinstance(getattr(strategy, "_layer_sync", None), TorchSyncBatchNorm):
            if not on_cuda:
                raise UserError("--trainer.sync_batchnorm works only on CUDA. Leave it out.")
            strategy._layer_sync = None  # type: ignore[attr-defined]
        if on_cuda and (asked or needed):
            from timm.layers import convert_sync_batchnorm

            convert_sync_batchnorm(self.model)

    def configure_callbacks(self) -> list[L.Callback]:
        present = any(isinstance(callback, RetrievalCallback) for callback in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [] if present or self.data.catalogue.regression else [RetrievalCallback()]

    def configure_optimizers(self) -> torch.optim.Optimizer:
        groups: dict[tuple[bool, bool], list[Tensor]] = {}
        for name, parameter in self.model.named_parameters():
            if parameter.requires_grad:
                groups.setdefault((name.startswith("backbones."), parameter.ndim > 1), []).append(parameter)
        described = [{"params": group, "backbone": deep, "decays": decays} for (deep, decays), group in groups.items()]
        # Lightning refuses to clip the gradients of a fused optimiser.
        return torch.optim.AdamW(described, self.lr, fused=not self.trainer.gradient_clip_val)

    def on_train_start(self) -> None:
        self.model.finished.fill_(False)
        self.model.recipe = replace(self.model.recipe, mirror=False)
        self.targets = self.targets.to(self.device)
        # Lightning's own checkpoints need the record beside them too.
        folder = getattr(self.trainer.checkpoint_callback, "dirpath", None)
        if folder and self.checkpoint and self.trainer.is_global_zero:
            write_record(Path(folder), self.checkpoint, self.data.catalogue.items, self.data.options)

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        # The rate follows from the run's progress, with no scheduler's state, so new options hold on resuming.
        trainer = self.trainer
        done = share_done(trainer, self.current_epoch + index / trainer.num_training_batches)
        self.side = growing_side(self.data.options.size, self.start_size, done)
        rate = self.lr * self.lr_scale * one_cycle(done)
        for group in trainer.optimizers[0].param_groups:
            group["lr"] = rate * (self.backbone_lr_scale if group["backbone"] else 1)
            group["weight_decay"] = self.weight_decay * group["decays"]

    def training_step(self, batch: Batch) -> Tensor:
        images, fixed = unpack(batch, self.device)
        if images is not None and (self.augmentation or self.mirrors or self.start_size < 1):
            images = augment(images, self.augmentation, self.mirrors, self.side, images.shape[1] == 3)
        loss = self.loss(self.model(images, fixed), self.targets[batch["rows"]])
        self.log("train/loss", loss, prog_bar=True, on_step=False, on_epoch=True, batch_size=len(batch["rows"]))
        return loss

    def loss(self, embeddings: Tensor, wanted: Tensor) -> Tensor:
        logits = self.model.logits(embeddings).float()
        with torch.autocast(self.device.type, enabled=False):
            if self.model.recipe.regression:
                return F.smooth_l1_loss(logits, self.model.target(wanted[:, None]))
            contrastive = supervised_contrastive(embeddings.float(), wanted)
            return F.cross_entropy(logits, wanted, label_smoothing=0.05) + self.contrastive * contrastive

    def validation_step(self, batch: Batch) -> dict[str, Any]:
        model = self.model
        with float32_inference(model):
            embeddings = model(*unpack(batch, self.device))
            answers = model.answers(embeddings) if model.ranking.group_first else None
        self.collector.add({"ids": batch["rows"], "embeddings": embeddings})
        items = self.validation.iloc[batch["rows"].tolist()]
        cases = items["case"] if model.recipe.per_case else None
        found = {"labels": items["label"], "patients": items["group"], "copies": items["copy"], "cases": cases}
        return {"embeddings": embeddings, "answers": answers, "ids": batch["rows"], **found}

    def on_validation_epoch_end(self) -> None:
        found = self.collector.drain()
        items = self.validation.iloc[found["ids"]].reset_index(drop=True)
        scores = score(self.model, answer(self.model, items, torch.from_numpy(found["embeddings"])), thorough=False)
        shown = ("mae",) if self.model.recipe.regression else ("auroc", "precision@10")
        for name, value in (scores | {"selection": selection_score(scores)}).items():
            # The callback logs each measure's own scores.
            if not ("/" in name and "@" in name.rpartition("/")[2]):
                self.log(f"val/{name}", float(value), prog_bar=name in shown)
        self.log_dict({f"gates/{name}": gate for name, gate in self.model.fusion.gates().items()})

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        assert self.checkpoint
        checkpoint[KEY] = self.checkpoint.header()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if self.checkpoint is None:
            check_contents(checkpoint, (), "The checkpoint")
            self.adopt(Checkpoint.from_contents(checkpoint))
        # Format 1 went on training a transformer's class token and positions ahead of its frozen stages.
        groups = [group for state in checkpoint.get("optimizer_states", []) for group in state["param_groups"]]
        trained = sum(parameter.requires_grad for parameter in self.model.parameters())
        if groups and sum(len(group["params"]) for group in groups) != trained:
            say("This checkpoint trained parameters that are now frozen, so the optimiser starts afresh.")
            checkpoint["optimizer_states"] = []
