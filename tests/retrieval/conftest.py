import pytest
import torch
from pretend_cuda import REAL_GPU

from medkin.retrieval import Embedded, search, tiles


@pytest.fixture(params=["plain", "compiled"])
def path(request, monkeypatch):
    """Send every job down one path, whatever its size."""
    limit = 0 if request.param == "compiled" else float("inf")
    monkeypatch.setattr(search, "PLAIN_TERMS", {"cpu": limit, "cuda": limit})
    monkeypatch.setattr(search, "_failures", {})
    if not REAL_GPU:  # Only CUDA's path calls it, and the pretend GPU has no compiler.
        monkeypatch.setattr(torch, "compile", lambda function, **options: function)
        request.addfinalizer(tiles.fused.cache_clear)
    yield
    assert not search._failures, "The compiled path fell back to plain torch."


@pytest.fixture
def items(device):
    """240 items in 4 classes, from 30 patients, with repeated rows and predicted groups of very different sizes."""
    generator = torch.Generator().manual_seed(0)
    labels, patients, groups = (torch.randint(count, (240,), generator=generator) for count in (4, 30, 5))
    embeddings = torch.randn(240, 12, generator=generator) + labels[:, None] / 2
    embeddings[200:] = embeddings[:40]
    groups = groups.clamp(max=1)
    groups[:3] = 7
    return Embedded(*(values.to(device) for values in (embeddings, labels, patients, groups)))
