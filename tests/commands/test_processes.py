"""Several processes, and processes that die."""

import json
import socket
import time

import numpy as np
import pandas as pd
import pytest
import torch

from medkin.commands import scoring
from medkin.commands.export import export

RUN = "checkpoints/denception_oct/version_0"
needs_two_gpus = pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA GPUs")


@pytest.fixture
def training(folder, quick):
    return quick | {"config": "denception_oct.yaml", "data.root": folder}


def test_one_two_and_three_processes_agree_on_an_odd_number_of_items(run, make_folder, spawn, finish, tmp_path):
    root = make_folder(tmp_path / "odd", {"across": 9, "down": 8, "slant": 6}, first=300)
    options = {"data.root": root, "data.batch_size": 4}
    scores, index = scoring.test(run / "best.ckpt", options), export(tmp_path / "index1", run / "best.ckpt", options)
    assert scores["items"] == 23
    for count in (2, 3):
        shared = options | {"ckpt_path": run / "best.ckpt", "trainer.accelerator": "cpu", "trainer.devices": count}
        tested = finish(spawn("test", "--output", f"{count}.json", options=shared))
        assert (tested.code, tested.out.count("Test scores")) == (0, 1), tested.err
        assert json.loads((tmp_path / f"{count}.json").read_text()) == pytest.approx(scores, abs=1e-4)
        assert finish(spawn("export", "--output", f"index{count}", options=shared)).code == 0
        np.testing.assert_allclose(np.load(tmp_path / f"index{count}/embeddings.npy"), index.embeddings, atol=1e-4)
        pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / f"index{count}/items.parquet"), index.items, atol=1e-4)


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_two_gpus)])
def test_two_processes_train_one_run(accelerator, training, spawn, finish, tmp_path):
    options = training | {"trainer.devices": 2, "trainer.accelerator": accelerator, "trainer.max_epochs": 24}
    outcome = finish(spawn("fit", options=options))
    assert (outcome.code, outcome.err) == (0, "")
    assert [path.name for path in (tmp_path / RUN).parent.iterdir()] == ["version_0"]
    reported = json.loads((tmp_path / RUN / "validation.json").read_text())
    assert reported["network/auroc"] > 0.9
    assert scoring.validate(tmp_path / RUN / "best.ckpt")["mae"] == pytest.approx(reported["mae"], abs=1e-4)


def test_two_processes_fit_a_model_with_nothing_to_learn(folder, spawn, finish, tmp_path):
    options = {"data.root": folder, "data.size": 32, "trainer.devices": 2, "trainer.accelerator": "cpu"}
    outcome = finish(spawn("fit", "--config", "colour_nmi.yaml", options=options))
    assert outcome.code == 0, outcome.err
    run = tmp_path / "checkpoints/colour_nmi/version_0"
    reported = json.loads((run / "validation.json").read_text())
    assert scoring.validate(run / "best.ckpt")["late_fusion/map"] == pytest.approx(reported["late_fusion/map"])


def test_two_nodes_train_and_export_under_torchrun(training, spawn, finish, tmp_path):
    def on_two_nodes(*words, options):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        torchrun = ["-m", "torch.distributed.run", "--nnodes=2", "--master-addr=127.0.0.1", f"--master-port={port}"]
        nodes = [spawn(*words, options=options, launcher=[*torchrun, f"--node-rank={rank}"]) for rank in (0, 1)]
        outcomes = [finish(node) for node in nodes]
        assert [outcome.code for outcome in outcomes] == [0, 0], outcomes

    on_two_nodes("fit", options=training)
    on_two_nodes("export", "--ckpt_path", f"{RUN}/best.ckpt", "--output", "two", options={"trainer.accelerator": "cpu"})
    alone = export(tmp_path / "one", tmp_path / RUN / "best.ckpt")
    np.testing.assert_allclose(np.load(tmp_path / "two/embeddings.npy"), alone.embeddings, atol=1e-4)


def kill_after_an_epoch(process, run):
    deadline = time.monotonic() + 300
    while not (run / "last.ckpt").exists() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)
    time.sleep(0.1)
    process.kill()
    process.communicate()
    return torch.load(run / "last.ckpt", weights_only=True)["epoch"]


def test_a_killed_run_resumes_with_its_own_split(training, spawn, cli, tmp_path):
    epoch = kill_after_an_epoch(spawn("fit", options=training | {"trainer.max_epochs": 12}), tmp_path / RUN)
    split = (tmp_path / RUN / "split.csv").read_text()
    assert epoch < 11
    outcome = cli("fit", "--ckpt_path", f"{RUN}/last.ckpt", "--data.split_seed", 3)
    assert outcome.code == 0
    assert outcome.out.count("Epoch ") == 11 - epoch
    assert (tmp_path / RUN / "split.csv").read_text() == split
    assert [path.name for path in (tmp_path / RUN).parent.iterdir()] == ["version_0"]
    assert not list((tmp_path / RUN).glob(".partial*"))


def test_a_requeued_slurm_job_resumes_its_own_run_and_no_other(training, spawn, finish, tmp_path):
    job = {"SLURM_JOB_ID": "41", "SLURM_NTASKS": "1", "SLURM_PROCID": "0", "SLURM_LOCALID": "0", "SLURM_NODEID": "0"}
    options = training | {"trainer.max_epochs": 8}
    kill_after_an_epoch(spawn("fit", options=options, env=job), tmp_path / RUN)
    other = finish(spawn("fit", options=options, env=job | {"SLURM_JOB_ID": "42", "SLURM_RESTART_COUNT": "1"}))
    assert "version_1" in other.out, other
    again = finish(spawn("fit", options=options, env=job | {"SLURM_RESTART_COUNT": "1"}))
    assert f"Resuming {RUN}/last.ckpt" in again.out, again
    assert torch.load(tmp_path / RUN / "last.ckpt", weights_only=True)["epoch"] == 7
