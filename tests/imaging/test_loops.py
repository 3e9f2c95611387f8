"""The compiled loops give what torch gives, and cost a short job nothing."""

import os
import subprocess
import sys

import pytest
import torch

from medkin import imaging
from medkin.features.glcm import GLCM, PROPERTIES
from medkin.imaging import compiled
from medkin.imaging.otsu import brightest_class, otsu_thresholds
from medkin.imaging.regions import OtsuRegion


@pytest.fixture
def assert_same(monkeypatch):
    def check(step, *inputs):
        monkeypatch.setattr(compiled, "PLAIN_PIXELS", torch.inf)
        expected = step(*inputs)
        monkeypatch.setattr(compiled, "PLAIN_PIXELS", 0)
        assert step(*inputs).equal(expected)

    return check


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (5, 7), (131, 150)])
@pytest.mark.parametrize("masked", [False, True])
def test_random_pictures(shape, masked, assert_same):
    generator = torch.Generator().manual_seed(0)
    images = torch.rand(3, 3, *shape, generator=generator).mT.requires_grad_()
    mask = images[:, :1] > torch.tensor([0, 0.4, 1]).view(3, 1, 1, 1) if masked else None
    for levels, distance, channels in [(2, 1, "grey"), (32, 1, "rgb"), (200, 3, "hsv"), (256, 7, "grey")]:
        assert_same(GLCM(levels, PROPERTIES, range(0, 360, 40), distance, channels), images, mask)
    for step in (otsu_thresholds, brightest_class):
        assert_same(step, images[:, 1:2].detach(), 4, mask)


def test_values_at_the_edge_of_a_level_round_alike(assert_same):
    edges = ((torch.arange(255) + 0.5) / 255).view(torch.int32)
    values = (edges[:, None] + torch.arange(-2, 3, dtype=torch.int32)).view(torch.float32)
    assert_same(otsu_thresholds, values.view(-1, 1, 1, 1), 2)


def test_values_out_of_range(assert_same):
    assert_same(OtsuRegion(), torch.tensor([[[[torch.nan, -torch.inf, -1, 0, 1e-6, 0.3, 0.6, 2, 1e30, torch.inf]]]]))


def test_torch_counts_if_numba_cannot_be_imported(assert_same, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "numba", None)
    monkeypatch.delitem(sys.modules, "medkin.imaging.loops", raising=False)
    monkeypatch.delattr(imaging, "loops", raising=False)
    compiled._load.cache_clear()
    for _ in range(2):
        assert_same(GLCM(), torch.eye(4)[None, None])
    compiled._load.cache_clear()
    [line] = capsys.readouterr().out.splitlines()
    assert "Numba does not work" in line


def test_numba_loads_only_for_a_long_job_and_compiles_only_once(tmp_path):
    program = """
import sys, torch
from medkin.imaging import compiled, otsu
grey = torch.rand(1, 1, 64, 64)
compiled.PLAIN_PIXELS = grey.numel()
otsu.otsu_thresholds(grey)
assert "numba" not in sys.modules
otsu.otsu_thresholds(grey)
print(len(sys.modules["medkin.imaging.loops"]._count_levels.stats.cache_hits))
"""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    assert [int(subprocess.check_output([sys.executable, "-c", program], env=environment)) for _ in range(2)] == [0, 1]
