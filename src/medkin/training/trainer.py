"""A Lightning Trainer with medkin's defaults, and its processes."""

import logging
import sys
import warnings
from typing import Any

import lightning as L
import torch
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Checkpoint
from lightning.pytorch.plugins import CheckpointIO, ClusterEnvironment, TorchSyncBatchNorm

from medkin.console import say
from medkin.devices import devices_line
from medkin.errors import UserError
from medkin.slurm import requeue_on_signal, srun_tasks
from medkin.training.cluster import cluster_options
from medkin.training.saving import AtomicCheckpointIO

# Lightning's advice that does not apply here: batches come from the cache, frozen stages stay in eval mode, and
# scores are gathered before they are logged.
NEEDLESS = (
    ".*does not have many workers",
    ".*module\\(s\\) in eval mode",
    ".*sync_dist=True",
    ".*smaller than the logging interval",
    ".*LeafSpec",
    ".*Grad strides do not match",
    ".*`srun` command is available",
)


def has_native_bf16(accelerator: object) -> bool:
    if accelerator != "cpu" and torch.cuda.is_available():
        return torch.cuda.is_bf16_supported(including_emulation=False)
    on_cpu = accelerator == "cpu" or not torch.backends.mps.is_available()
    return on_cpu and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def make_trainer(options: dict[str, Any]) -> L.Trainer:
    """`options` are the Trainer's arguments, and win over the defaults."""
    for name in ("lightning", "lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in NEEDLESS:
        warnings.filterwarnings("ignore", message)
    # Scores are ranked in float64, which Apple's GPUs lack.
    accelerator = options.get("accelerator", "auto" if torch.cuda.is_available() else "cpu")
    defaults = {
        "accelerator": accelerator,
        "precision": "bf16-mixed" if has_native_bf16(accelerator) else "32-true",
        "logger": False,
        "num_sanity_val_steps": 0,
        "enable_model_summary": False,
        "enable_progress_bar": sys.stdout.isatty(),
    }
    requeue_on_signal()
    cluster = cluster_options(options, 0 if accelerator == "cpu" else torch.cuda.device_count())
    default_plugins = {CheckpointIO: AtomicCheckpointIO(), ClusterEnvironment: cluster.pop("environment", None)}
    chosen: dict[str, Any] = defaults | cluster | options
    if (precision := str(chosen["precision"])) in ("16-true", "bf16-true", "64", "64-true"):
        raise UserError(f"--trainer.precision {precision} would recast the fitted state. Use 32 or a -mixed one.")
    if chosen.get("strategy") in ("ddp_spawn", "ddp_fork", "ddp_notebook"):
        # The steps before and after the epochs need the same processes, which only plain DDP keeps alive.
        chosen["strategy"] = "ddp"
    callbacks, plugins = (chosen.get(name) or [] for name in ("callbacks", "plugins"))
    lacking = [one for kind, one in default_plugins.items() if one and not any(isinstance(p, kind) for p in plugins)]
    chosen["plugins"] = [*plugins, *lacking]
    chosen["enable_checkpointing"] = any(isinstance(callback, Checkpoint) for callback in callbacks)
    try:
        trainer = L.Trainer(**chosen)
        if environment := getattr(trainer.strategy, "cluster_environment", None):
            environment.validate_settings(trainer.num_devices, trainer.num_nodes)
    except (MisconfigurationException, ValueError, TypeError) as error:
        raise UserError(f"Check the --trainer.* options: {error}") from error
    refuse_backward_monitors(trainer)
    if trainer.world_size < srun_tasks():
        raise UserError(f"srun started {srun_tasks()} tasks, and each needs a device. Leave out --trainer.devices.")
    return trainer


def synchronise_batch_norm(trainer: L.Trainer, model: torch.nn.Module, needed: bool) -> None:
    """With timm's converter. torch's, which Lightning uses, drops the activation in timm's `BatchNormAct2d`."""
    strategy = trainer.strategy
    on_cuda = strategy.root_device.type == "cuda"
    # `Trainer(sync_batchnorm=True)` leaves no public trace.
    if asked := isinstance(getattr(strategy, "_layer_sync", None), TorchSyncBatchNorm):
        if not on_cuda:
            raise UserError("--trainer.sync_batchnorm works only on CUDA. Leave it out.")
        strategy._layer_sync = None  # type: ignore[attr-defined]
    if on_cuda and (asked or needed):
        from timm.layers import convert_sync_batchnorm

        convert_sync_batchnorm(model)


def refuse_backward_monitors(trainer: L.Trainer) -> None:
    """Lightning's callbacks take less for better unless told, and of medkin's scores only an error is so."""
    for callback in [*trainer.early_stopping_callbacks, *trainer.checkpoint_callbacks]:
        score = getattr(callback, "monitor", None) or ""
        is_error = score == "val/mae" or "loss" in score
        if score.startswith("val/") and not is_error and getattr(callback, "mode", None) == "min":
            raise UserError(f"{type(callback).__name__} would seek the lowest {score}. Give it the mode max.")


def say_why_stopped(trainer: L.Trainer) -> None:
    if not trainer.should_stop or trainer.current_epoch == trainer.max_epochs:
        return
    stoppers = [one for one in trainer.early_stopping_callbacks if one.stopping_reason_message]
    planned = f" of {trainer.max_epochs}" if (trainer.max_epochs or -1) > 0 else ""
    when = f"after epoch {trainer.current_epoch}{planned}"
    if not stoppers:
        say(f"The run was stopped early, {when}.")
    elif stoppers[0].wait_count >= max(1, stoppers[0].patience):
        say(f"Early stopping ended the run {when}, as {stoppers[0].monitor} had stopped improving.")
    else:
        say(f"Early stopping ended the run {when}. {stoppers[0].stopping_reason_message}")


def announce_devices(trainer: L.Trainer, precision: str) -> None:
    device, gpus = trainer.strategy.root_device, torch.cuda.device_count()
    say(devices_line(device, precision, trainer.num_devices, trainer.num_nodes))
    if device.type == "cuda" and srun_tasks() > 1 and trainer.num_devices < gpus:
        say(f"Each task uses one GPU. To use them all, give SLURM --ntasks-per-node={gpus}.")


def launch(trainer: L.Trainer) -> torch.device:
    """Start the other processes, which run this program again, and join them. Returns this process's device."""
    strategy = trainer.strategy
    if strategy.launcher and strategy.launcher.is_interactive_compatible:
        raise UserError("Several devices cannot be used from a notebook. Set trainer.devices to 1, or run a script.")
    if strategy.launcher:
        strategy.launcher.launch(strategy.setup_environment, trainer=trainer)
    return strategy.root_device
