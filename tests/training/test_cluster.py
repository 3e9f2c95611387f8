"""The layouts of SLURM and torchrun, and the branches for several GPUs, forced on a machine that has neither."""

import os
import signal
import threading
import time
from types import SimpleNamespace

import pytest
import torch
import yaml
from lightning.pytorch.callbacks import EarlyStopping
from lightning.pytorch.plugins import TorchSyncBatchNorm
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment
from pictures import clouds

from medkin import UserError, distributed
from medkin.commands.config import packaged_configs
from medkin.data.threads import in_threads
from medkin.networks import DenCeption, Pretrained
from medkin.training.trainer import announce_devices, make_trainer, synchronise_batch_norm

JOB = {"SLURM_JOB_ID": "41", "SLURM_NNODES": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
SRUN = {"SLURM_STEP_ID": "0"}


@pytest.fixture
def trainer_in(pretend_cuda, monkeypatch):
    def make(variables, gpus=4, **options):
        monkeypatch.setattr(os, "environ", os.environ | JOB | variables)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(signal, "signal", lambda *_: None)
        return make_trainer(options)

    return make


@pytest.mark.parametrize(
    ("variables", "environment", "processes"),
    [
        ({"SLURM_NTASKS": "1"}, LightningEnvironment, 4),
        ({"SLURM_NTASKS": "1"} | SRUN, LightningEnvironment, 4),
        ({"SLURM_NTASKS": "4", "SLURM_NTASKS_PER_NODE": "4"}, LightningEnvironment, 4),
        ({"SLURM_NTASKS": "4"}, LightningEnvironment, 4),
        ({"SLURM_NTASKS": "4", "SLURM_STEP_ID": "4294967290"}, LightningEnvironment, 4),
        ({"SLURM_NTASKS": "4"} | SRUN, SLURMEnvironment, 4),
        ({"SLURM_NTASKS": "8", "SLURM_NNODES": "2", "SLURM_TASKS_PER_NODE": "4(x2)"} | SRUN, SLURMEnvironment, 8),
    ],
)
def test_every_gpu_of_a_slurm_job_is_used(variables, environment, processes, trainer_in, capsys):
    trainer = trainer_in(variables)
    assert (type(trainer.strategy.cluster_environment), trainer.world_size) == (environment, processes)
    announce_devices(trainer, "float32")
    assert capsys.readouterr().out.startswith("Device: 4 of 4 CUDA GPUs")


@pytest.mark.parametrize(
    ("variables", "options", "remedy"),
    [
        ({"SLURM_NTASKS": "8", "SLURM_NNODES": "2"}, {}, "with srun"),
        ({"SLURM_NTASKS": "4", "SLURM_NNODES": "2", "SLURM_TASKS_PER_NODE": "3,1"} | SRUN, {}, "--ntasks-per-node"),
        ({"SLURM_NTASKS": "4"} | SRUN, {"gpus": 1}, "--gres=gpu:4"),
        ({"SLURM_NTASKS": "4"} | SRUN, {"devices": 2}, "devices"),
        ({"SLURM_NTASKS": "4"} | SRUN, {"devices": 1}, "devices"),
    ],
)
def test_a_job_that_would_hang_is_told_what_to_change(variables, options, remedy, trainer_in):
    with pytest.raises(UserError, match=remedy):
        trainer_in(variables, **options)


def test_too_few_tasks_for_the_gpus_are_named(trainer_in, capsys):
    announce_devices(trainer_in({"SLURM_NTASKS": "2"} | SRUN), "float32")
    assert "--ntasks-per-node=4" in capsys.readouterr().out


@pytest.mark.parametrize("srun", [False, True])
def test_a_job_of_two_tasks_trains_with_or_without_srun(srun, folder, quick, spawn, finish, tmp_path):
    job = JOB | {"SLURM_NTASKS": "2", "SLURM_JOB_ID": str(os.getpid()), "SLURM_NODELIST": "127.0.0.1"}
    tasks = [job | SRUN | {"SLURM_PROCID": n, "SLURM_LOCALID": n} for n in "01"] if srun else [job]
    options = quick | {"config": "denception_oct.yaml", "data.root": folder} | ({} if srun else {"trainer.devices": 2})
    outcomes = [finish(task) for task in [spawn("fit", options=options, env=env) for env in tasks]]
    assert [outcome.code for outcome in outcomes] == [0] * len(tasks), outcomes
    assert "Device: the CPU, in 2 processes" in outcomes[0].out
    assert len(list(tmp_path.glob("checkpoints/*/*/best.ckpt"))) == 1


def test_slurms_warning_during_the_cache_fill_requeues_the_job(spawn, finish, tmp_path):
    (scontrol := tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/asked\n')
    scontrol.chmod(0o755)
    job = JOB | {"SLURM_ARRAY_JOB_ID": "41", "SLURM_ARRAY_TASK_ID": "7", "PATH": f"{tmp_path}:{os.environ['PATH']}"}
    options = {"config": "colour_nmi.yaml", "data.root": clouds(tmp_path / "data", 60), "data.cache_dir": "cache"}
    process = spawn("fit", options=options | {"data.size": 64, "data.denoise": 5}, env=job)
    while not list(tmp_path.glob("cache/images-*/.partial*")) and process.poll() is None:
        time.sleep(0.005)
    process.send_signal(signal.SIGUSR1)
    assert finish(process).code == 0
    assert (tmp_path / "asked").read_text() == "requeue 41_7\n"


def test_under_torchrun_each_process_decodes_on_its_share_of_the_cores(monkeypatch):
    monkeypatch.setattr(os, "environ", os.environ | {"TORCHELASTIC_RUN_ID": "x", "LOCAL_WORLD_SIZE": "2"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(6), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 1)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    together = threading.Barrier(3, timeout=60)
    assert sorted(in_threads(lambda _: together.wait(), range(3))) == [0, 1, 2]


def test_once_sends_only_the_first_processs_result(monkeypatch):
    sent = []
    first = {"is_initialized": lambda: True, "get_rank": lambda: 0, "get_world_size": lambda: 4}
    group = SimpleNamespace(**first, broadcast_object_list=lambda values, src: sent.append((values, src)))
    monkeypatch.setattr(distributed, "dist", group)
    assert distributed.on_first_process(lambda: "weights") == "weights"
    assert sent == [(["weights"], 0)]


def shipped_backbones():
    configs = (yaml.safe_load(path.read_text())["model"]["init_args"] for path in packaged_configs().glob("*.yaml"))
    found = {spec["init_args"]["name"]: spec["init_args"] for one in configs for spec in one.get("backbones", [])}
    return [*(found[name] for name in sorted(found)), None]


@pytest.mark.parametrize("asked", [False, True], ids=["small batches", "sync_batchnorm"])
@pytest.mark.parametrize("arguments", shipped_backbones(), ids=lambda given: given["name"] if given else "denception")
def test_synchronising_batch_norm_changes_no_output_and_thaws_nothing(arguments, asked):
    torch.manual_seed(0)
    images = torch.rand(4, 3, 64, 64)
    network = Pretrained(**arguments | {"resolution": None}, size=64) if arguments else DenCeption()

    def behaviour():
        torch.manual_seed(1)
        modes = {name: part.training for name, part in network.train().named_modules()}
        learning = [name for name, parameter in network.named_parameters() if parameter.requires_grad]
        return modes, learning, list(network.state_dict()), network(images)

    *before, expected = behaviour()
    strategy = SimpleNamespace(root_device=torch.device("cuda"), _layer_sync=TorchSyncBatchNorm() if asked else None)
    synchronise_batch_norm(SimpleNamespace(strategy=strategy), network, needed=not asked)
    *after, outputs = behaviour()
    assert (after, strategy._layer_sync) == (before, None)
    torch.testing.assert_close(outputs, expected)
    assert not any(isinstance(part, torch.nn.BatchNorm2d) for part in network.modules())


def test_a_callback_that_would_seek_the_worst_score_is_refused():
    make_trainer({"callbacks": [EarlyStopping("val/mae"), EarlyStopping("val/auroc", mode="max")]})
    with pytest.raises(UserError, match="would seek the lowest val/selection"):
        make_trainer({"callbacks": [EarlyStopping("val/selection")]})
