"""The LightningModule over a `Model`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import lightning as L
import torch
from torch import Tensor, nn

from medkin.console import say
from medkin.data.record import write_record
from medkin.distributed import on_first_process
from medkin.errors import UserError
from medkin.evaluation.scores import score_model
from medkin.inference.infer import with_predictions
from medkin.inference.inputs import Batch, unpack
from medkin.inference.predictor import Predictor
from medkin.io.channels import RGB
from medkin.model.checkpoint import (
    KEY,
    WEIGHTS_PREFIX,
    Checkpoint,
    check_contents,
    header_and_weights,
    read_contents,
    write_contents,
)
from medkin.model.model import float32_inference, is_trainable
from medkin.model.parts import Spec, modules_named
from medkin.training.augment import augment
from medkin.training.collector import Collector
from medkin.training.datamodule import DataModule
from medkin.training.design import Design
from medkin.training.loggers import log_parameters, log_scores
from medkin.training.losses import supervised_contrastive
from medkin.training.mirroring import choose_flips
from medkin.training.optimisation import (
    make,
    make_optimizer,
    make_scheduler,
    refuse_foreign_training_parts,
    set_rates,
    specs_in,
)
from medkin.training.retrieval_callback import RetrievalCallback
from medkin.training.samplers import batch_per_device
from medkin.training.schedule import fraction_done, growing_side, one_cycle
from medkin.training.steps import fit_after, fit_before
from medkin.training.trainer import say_why_stopped, synchronise_batch_norm

# Batch norm's statistics are too noisy on fewer items than this, so devices then pool theirs.
SYNCHRONISE_BELOW = 16


class Classifier(L.LightningModule):
    """Any parts, trained together. The model is built once the data has told its channels and classes.

    A run has three steps: `start` fits the parts before the network, Lightning runs the epochs, and `finish` fits the
    parts after it. `Trainer.fit` goes through all three.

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
        weight_decay: By default 0.05 for AdamW, and a named optimiser's own.
        contrastive: The weight of the supervised contrastive loss, beside the task's own.
        augmentation: The strength of the random warps and changes of tone. 0 turns them off. Or one or
            more modules in their place, such as Kornia's.
        flip: Mirror half of the training images left to right, and average over both views once trained. `auto`
            does so unless the training items show that left and right tell the classes apart.
        start_size: The share of the images' side at which training starts. They are whole by its last quarter.
        optimizer: A torch optimiser in place of AdamW.
        lr_scheduler: A torch scheduler in place of the one cycle.
        loss: A module from logits and targets to a loss, in place of the task's own.
        weights: A medkin checkpoint whose weights the run starts from.
    """

    model: Predictor
    checkpoint: Checkpoint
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
        weight_decay: float | None = None,
        contrastive: float = 1.0,
        augmentation: float | list[Spec] | Spec = 1.0,
        flip: bool | Literal["auto"] = False,
        start_size: float = 1.0,
        optimizer: Spec | None = None,
        lr_scheduler: Spec | None = None,
        loss: Spec | None = None,
        weights: str | None = None,
    ) -> None:
        super().__init__()
        self.save_hyperparameters(ignore=self.chosen, logger=False)
        parts = backbones, descriptors, colour_descriptors, region, fusion, classifier
        self.design = Design(
            *parts, measure or ("euclidean" if late_fusion else "rdbsm"), group_first, late_fusion, weights
        )
        self.strength = augmentation if isinstance(augmentation, int | float) else 0.0
        if epochs < 1 or min(lr, backbone_lr_scale, weight_decay or 0, contrastive, self.strength, start_size) < 0:
            raise UserError("--model.epochs must be at least 1, and no rate or weight negative. Check --model.*.")
        self.epochs, self.lr, self.backbone_lr_scale, self.weight_decay = epochs, lr, backbone_lr_scale, weight_decay
        self.contrastive, self.flip, self.start_size = contrastive, flip, start_size
        self.named: dict[str, Any] = {
            "optimizer": optimizer,
            "lr_scheduler": lr_scheduler,
            "loss": loss,
            "augmentation": augmentation,
        }
        # In a plain dict they stay out of the checkpoint, whose weights are the model's alone.
        self.helpers: dict[str, nn.Module] = {}
        self.collector, self.started, self.flips = Collector(), False, False
        self.selection: dict[str, float] = {}

    @property
    def data(self) -> DataModule:
        if not isinstance(data := getattr(self.trainer, "datamodule", None), DataModule):
            raise UserError(
                "This module reads a medkin DataModule. For a Dataset of your own, give "
                "DataModule.from_datasets(train, val) to Trainer.fit."
            )
        return data

    # The three steps

    def adopt(self, checkpoint: Checkpoint) -> None:
        """Go on with a model whose first step is done."""
        assert isinstance(checkpoint.model, Predictor)
        self.checkpoint, self.model, self.started = checkpoint, checkpoint.model.train(), True

    def build(self, data: DataModule) -> None:
        """Make the model for this data, with its starting weights, unless there is one."""
        if not hasattr(self, "model"):
            self.adopt(self.design.build(data))
            self.started = False
        if self.named["loss"]:
            self.helpers["loss"] = make("loss", self.named["loss"])
        if specs := specs_in(self.named["augmentation"]):
            self.helpers["augmentation"] = nn.Sequential(*(make("augmentation", spec) for spec in specs))
        for option, part in self.named.items():
            needs_epochs = (
                not self.model.trained_backbones if option == "augmentation" else not is_trainable(self.model)
            )
            if specs_in(part) and needs_epochs:
                raise UserError(
                    f"--model.{option} cannot take effect, as nothing here is trained with it. Leave it out."
                )

    def start(self, data: DataModule, device: torch.device) -> None:
        """Step 1, unless it is done."""
        self.build(data)
        self.model.to(device)
        if not self.started:
            fit_before(self.model, data.items("train"), data.options)
            self.started = True

    def finish(self, data: DataModule, best: Path | None = None) -> None:
        """Step 3. With `best`, it starts from that checkpoint's weights, and leaves the finished model there."""
        contents: dict[str, Any] = {}

        def best_weights() -> dict[str, Tensor]:
            # The optimiser's state stays with the first process, which writes it again.
            contents.update(read_contents(str(best), modules_named([self.checkpoint.header(), dict(self.hparams)])))
            return header_and_weights(contents)[1]

        model = self.model.eval()
        if best:
            model.load_state_dict(on_first_process(best_weights))
        model.averages_mirror.fill_(self.flips)
        validation = data.inputs(model, "val") if len(data.items("val")) else None
        self.selection = fit_after(model, data.inputs(model, "train"), validation)
        if best:
            on_first_process(lambda: write_contents(contents | self.checkpoint.contents(), best))

    # Lightning's hooks

    def setup(self, stage: str) -> None:
        data, trainer = self.data, self.trainer
        data.device = trainer.strategy.root_device
        if hasattr(self, "model") and data.options.bit_depth is None:
            data.options = replace(data.options, bit_depth=self.model.recipe.options.bit_depth)
        self.build(data)
        data.require_held_out()
        self.start(data, data.device)
        task, training, self.validation = self.model.task, data.items("train"), data.items("val")
        self.targets, self.relevance = task.encode(training), task.relevance(self.validation)
        batch = batch_per_device(len(training), data.options.batch_size, trainer.world_size)
        self.lr_scale = math.sqrt(max(1, batch * trainer.world_size / data.options.batch_size))
        if stage == "fit":
            self.flips = bool(self.model.trained_backbones) and choose_flips(self.flip, training, self.model.recipe)
            synchronise_batch_norm(trainer, self.model, needed=trainer.world_size > 1 and batch < SYNCHRONISE_BELOW)
            if not is_trainable(self.model):
                trainer.limit_train_batches = trainer.num_sanity_val_steps = 0

    def configure_optimizers(self) -> Any:
        if not is_trainable(self.model):
            return None
        # Lightning refuses to clip the gradients of a fused optimiser.
        fused = not self.trainer.gradient_clip_val
        optimizer = make_optimizer(self.named["optimizer"], self.model, self.lr, self.weight_decay, fused)
        set_rates(optimizer, self.lr_scale, self.backbone_lr_scale)
        if not (spec := self.named["lr_scheduler"]):
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": make_scheduler(spec, optimizer, self.trainer)}

    def configure_callbacks(self) -> list[L.Callback]:
        present = any(isinstance(callback, RetrievalCallback) for callback in self.trainer.callbacks)  # type: ignore[attr-defined]
        return [] if present else [RetrievalCallback()]

    def on_fit_start(self) -> None:
        log_parameters(self.trainer, self.checkpoint, self.hparams)
        # Lightning's own checkpoints need the record beside them too.
        for callback in self.trainer.checkpoint_callbacks if self.trainer.is_global_zero else ():
            if folder := getattr(callback, "dirpath", None):
                write_record(Path(folder), self.checkpoint, self.data.run_items(), self.data.options)

    def on_train_start(self) -> None:
        self.model.train()
        self.model.finished.fill_(False)
        self.model.averages_mirror.fill_(False)
        self.targets = self.targets.to(self.device)
        for helper in self.helpers.values():
            helper.to(self.device)

    def on_train_batch_start(self, batch: Batch, index: int) -> None:
        trainer = self.trainer
        done = fraction_done(trainer, self.current_epoch + index / trainer.num_training_batches)
        self.side = growing_side(self.data.options.size, self.start_size, done)
        if not self.named["lr_scheduler"]:
            set_rates(trainer.optimizers[0], self.lr_scale * one_cycle(done), self.backbone_lr_scale)

    def training_step(self, batch: Batch) -> Tensor:
        images, fixed = unpack(batch, self.device)
        if images is not None and "augmentation" in self.helpers:
            with torch.autocast(self.device.type, enabled=False):
                images = self.helpers["augmentation"](images)
        if images is not None and (self.strength or self.flips or self.start_size < 1):
            images = augment(images, self.strength, self.flips, self.side, self.model.recipe.channels == RGB)
        loss = self.loss(self.model(images, fixed), self.targets[batch["rows"]])
        self.log("train/loss", loss, prog_bar=True, on_step=False, on_epoch=True, batch_size=len(batch["rows"]))
        return loss

    def loss(self, embeddings: Tensor, targets: Tensor) -> Tensor:
        assert self.model.head
        logits = self.model.logits(embeddings)
        with torch.autocast(self.device.type, enabled=False):
            pairs = self.model.task.positive_pairs(targets)
            contrastive = 0 if pairs is None else supervised_contrastive(embeddings.float(), pairs)
            return self.model.head.loss(logits, targets, self.helpers.get("loss")) + self.contrastive * contrastive

    def validation_step(self, batch: Batch) -> dict[str, Any]:
        model, rows = self.model, batch["rows"].tolist()
        with float32_inference(model):
            embeddings = model(*unpack(batch, self.device))
            predictions = model.predictions(embeddings) if model.recipe.ranking.group_first else None
        self.collector.add({"ids": batch["rows"], "embeddings": embeddings})
        items = self.validation.iloc[rows]
        return {
            "embeddings": embeddings,
            "predictions": predictions,
            "ids": batch["rows"],
            "labels": None if self.relevance is None else self.relevance[rows],
            "patients": items["group"],
            "copies": items["copy"],
            "cases": items["case"] if model.recipe.per_case else None,
        }

    def on_validation_epoch_end(self) -> None:
        model, found = self.model, self.collector.drain()
        items = self.validation.iloc[found["ids"]].reset_index(drop=True)
        scores = score_model(model, with_predictions(model, items, torch.from_numpy(found["embeddings"])), final=False)
        scores["selection"] = model.task.selection_score(scores)
        # The callback logs each measure's own scores.
        own = {f"val/{name}": value for name, value in scores.items() if "@" not in name.partition("/")[2]}
        headline = "auroc" if "auroc" in scores else model.task.reported[0]
        gates = {f"gates/{name}": gate for name, gate in model.fusion.gates().items()}
        log_scores(self, own | gates, shown=(f"val/{headline}", "val/precision@10"))

    def on_train_end(self) -> None:
        say_why_stopped(self.trainer)

    def on_fit_end(self) -> None:
        best = Path(getattr(self.trainer.checkpoint_callback, "best_model_path", ""))
        self.to(self.trainer.strategy.root_device)
        self.finish(self.data, on_first_process(lambda: best if best.is_file() else None))

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[KEY] = self.checkpoint.header()

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if not hasattr(self, "model"):
            check_contents(checkpoint, (), "The checkpoint")
            refuse_foreign_training_parts(checkpoint.get("hyper_parameters", {}), (), "The checkpoint")
            self.adopt(Checkpoint.from_contents(checkpoint, Predictor))
        weights = header_and_weights(checkpoint)[1]
        checkpoint["state_dict"] = {WEIGHTS_PREFIX + name: tensor for name, tensor in weights.items()}
        # Format 1 went on training a transformer's class token and positions ahead of its frozen stages.
        groups = [group for state in checkpoint.get("optimizer_states", []) for group in state["param_groups"]]
        trained = sum(parameter.requires_grad for parameter in self.model.parameters())
        if groups and sum(len(group["params"]) for group in groups) != trained:
            say("This checkpoint trained parameters that are now frozen, so the optimiser starts afresh.")
            checkpoint["optimizer_states"] = []
