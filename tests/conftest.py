import gc
import os
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pretend_cuda as pretend
import pytest
import torch
from pictures import stripes
from PIL import Image

SHARED = Path(__file__).resolve().parents[2] / "shared" / "data"
# Each of pytest-xdist's workers, and whatever it starts, keeps to one core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_unconfigure():
    gc.unfreeze()  # Triton's bindings would list frozen objects as leaks.


@pytest.fixture(scope="module", autouse=True)
def freeze_survivors():
    """What outlives a test file is mostly imports, which would cost each later garbage collection half a second."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def cached_entry_points():
    """For each Trainer, Lightning reads every installed package's metadata in search of callbacks."""
    from lightning.fabric.utilities import registry

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(registry, "entry_points", cache(registry.entry_points))
        yield


@pytest.fixture
def pretend_cuda():
    """A pretend GPU, even beside a real one. Yields its counts of "waits" and "uploads"."""
    with pretend.pretend_cuda() as counts:
        yield counts


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """The CPU, then a GPU: a real one if there is one, and else the pretend one."""
    if request.param == "cuda" and not pretend.REAL_GPU:
        request.getfixturevalue("pretend_cuda")
    return torch.device(request.param)


@pytest.fixture
def monai(monkeypatch):
    """MONAI 1.6 marks some networks with a decorator that torch 2.16 lacks."""
    monkeypatch.setattr(torch.jit, "interface", lambda kind: kind, raising=False)
    import monai

    return monai


@pytest.fixture(scope="session")
def shared():
    """The folder of real data beside the checkout."""
    if not SHARED.is_dir():
        pytest.skip("needs the real data in ../shared/data")
    return SHARED


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MEDKIN_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def make_folder():
    """Writes class folders of stripes. `counts` maps each class's folder to its number of pictures."""

    def make(root, counts, first=0):
        for kind, (name, count) in enumerate(counts.items()):
            (root / name).mkdir(parents=True, exist_ok=True)
            for n in range(first, first + count):
                Image.fromarray(stripes(kind, n)).save(root / name / f"p{kind}{n // 2:03}_{n % 2}.png")
        return root

    return make


@pytest.fixture(scope="session")
def folder(make_folder, tmp_path_factory):
    """Three classes, each of 12 patients with 2 pictures."""
    return make_folder(tmp_path_factory.mktemp("stripes"), {"across": 24, "down": 24, "slant": 24})


@pytest.fixture(scope="session")
def quick():
    """Options that shrink a DenCeption config to a few seconds."""
    return {
        "data.size": 32,
        "model.depths": [3, 1],
        "model.growth": 8,
        "trainer.max_epochs": 2,
        "trainer.accelerator": "cpu",
        "trainer.precision": "32-true",
    }


@pytest.fixture(scope="session")
def run(folder, quick, tmp_path_factory):
    """The folder of a DenCeption run on the stripes."""
    from medkin.commands.fit import fit

    root = tmp_path_factory.mktemp("runs")
    own = {"data.root": folder, "data.patient_pattern": r"(p\d+)_", "trainer.default_root_dir": root}
    return fit("denception_oct.yaml", quick | own | {"trainer.max_epochs": 4})


@pytest.fixture(scope="session")
def index(run):
    from medkin.commands.export import export

    return export(run / "index", run / "best.ckpt")


class Outcome(NamedTuple):
    code: int
    out: str
    err: str

    def refusal(self):
        """The one line of a user's mistake."""
        assert self.code == 2, self
        assert self.err.count("\n") == 1, self.err
        return self.err


def words_of(words, options):
    return [str(word) for word in words] + [f"--{name}={value}" for name, value in (options or {}).items()]


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, from an empty folder."""
    from medkin.cli.main import main

    monkeypatch.chdir(tmp_path)

    def call(*words, options=None):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stopped:
            main(words_of(words, options))
        return Outcome(stopped.value.code, *capsys.readouterr())

    return call


@pytest.fixture
def spawn(tmp_path):
    """Starts `python -m train` as a process of its own."""

    def start(*words, options=None, launcher=(), env=None):
        command = [sys.executable, *launcher, "-m", "train", *words_of(words, options)]
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes)

    return start


@pytest.fixture
def finish():
    def wait(process):
        try:
            out, err = process.communicate(timeout=400)
        finally:
            process.kill()
        return Outcome(process.returncode, out, err)

    return wait
