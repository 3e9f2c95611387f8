"""Keeping best.ckpt and last.ckpt."""

import math
import sys
from itertools import count
from pathlib import Path
from typing import Any

import lightning as L
import torch
from lightning.pytorch.callbacks import Checkpoint, ModelCheckpoint
from lightning.pytorch.plugins import TorchCheckpointIO

from medkin.console import say
from medkin.distributed import on_first_process
from medkin.model.checkpoint import write_contents
from medkin.training.schedule import SETTLED, fraction_done

BEST, LAST = "best.ckpt", "last.ckpt"


class AtomicCheckpointIO(TorchCheckpointIO):
    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_contents(checkpoint, path)


class KeepCheckpoints(Checkpoint):
    """Writes the latest epoch, and the one with the best `val/selection`. Of equals, the later is kept.

    The contest starts afresh for the last quarter of the run. Before it the learning rate is high and the score jumps
    about, so on a small validation split the winner would be the luckiest epoch, not the best.
    """

    folder: Path
    monitor = "val/selection"

    def __init__(self) -> None:
        self.best = (False, -math.inf)

    @property
    def best_model_path(self) -> str:
        return str(self.folder / BEST)

    def on_validation_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if trainer.sanity_checking:
            return
        settled = fraction_done(trainer, trainer.current_epoch + 1) > SETTLED
        if (entry := (settled, float(trainer.callback_metrics[self.monitor]))) >= self.best:
            self.best = entry
            trainer.save_checkpoint(self.folder / BEST, weights_only=False)

    def on_train_epoch_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        trainer.save_checkpoint(self.folder / LAST, weights_only=False)
        if not sys.stdout.isatty():
            shown = ", ".join(f"{name} {value:.3f}" for name, value in trainer.progress_bar_metrics.items())
            say(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}: {shown}")

    def on_fit_end(self, trainer: L.Trainer, module: L.LightningModule) -> None:
        if not on_first_process((self.folder / BEST).exists):  # No epoch was validated.
            trainer.save_checkpoint(self.folder / BEST, weights_only=False)

    def state_dict(self) -> dict[str, Any]:
        return {"best": self.best}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if (self.folder / BEST).exists():
            self.best = tuple(state["best"])


def model_checkpoints(trainer: L.Trainer) -> list[ModelCheckpoint]:
    """Lightning's own callbacks, unless this is a run in which they write nothing."""
    savers = [] if trainer.fast_dev_run else trainer.checkpoint_callbacks  # type: ignore[attr-defined]
    return [saver for saver in savers if isinstance(saver, ModelCheckpoint)]


def best_file(trainer: L.Trainer) -> Path | None:
    """The checkpoint to finish: the best by the first monitored score, or else one that holds the last step."""
    files = {saver: Path(getattr(saver, "best_model_path", "")) for saver in trainer.checkpoint_callbacks}
    files = {saver: file for saver, file in files.items() if file.is_file()}
    monitored = (file for saver, file in files.items() if getattr(saver, "monitor", None))
    latest = (file for file in files.values() if step_of(file) == trainer.global_step)
    return next(monitored, None) or next(latest, None)


def step_of(file: Path) -> int:
    return torch.load(file, map_location="meta", weights_only=True)["global_step"]


def save_finished(trainer: L.Trainer) -> None:
    """Give a `ModelCheckpoint` its best file where it has none to finish, as when the model has no epochs."""
    if saver := next((saver for saver in model_checkpoints(trainer) if saver.save_top_k), None):
        paths = (saver.format_checkpoint_name({}, "finished", ver=version or None) for version in count())
        saver.best_model_path = on_first_process(lambda: next(path for path in paths if not Path(path).exists()))
        trainer.save_checkpoint(saver.best_model_path, weights_only=saver.save_weights_only)
