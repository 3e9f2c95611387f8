"""A compiler that fails costs speed and nothing else."""

import contextlib
import sys

import pytest
import torch
from pretend_cuda import REAL_GPU
from scipy.spatial.distance import cdist

from medkin import retrieval
from medkin.errors import UserError
from medkin.retrieval import MEASURES, search, similarity, tiles, top_k

X = torch.randn(200, 9, generator=torch.Generator().manual_seed(0))
DISTANCES = torch.from_numpy(cdist(X[:20], X))


@pytest.fixture(autouse=True)
def always_compile(monkeypatch):
    monkeypatch.setattr(search, "PLAIN_TERMS", {"cpu": 0, "cuda": 0})
    monkeypatch.setattr(search, "_failures", {})
    tiles.fused.cache_clear()
    yield
    tiles.fused.cache_clear()


def assert_right(device="cpu"):
    x = X.to(device)
    assert torch.equal(top_k(x[:20], x, 5, "euclidean")[1].cpu(), DISTANCES.argsort(1)[:, :5])
    torch.testing.assert_close(-similarity(x[:20], x, "euclidean").cpu(), DISTANCES)


def assert_falls_back(capsys, reason, device="cpu"):
    for _ in range(2):
        assert_right(device)
    [line] = capsys.readouterr().out.splitlines()
    assert reason in line and "same hits" in line
    with pytest.raises(UserError, match="Row 200 of the gallery"):
        top_k(X[:20].to(device), torch.cat([X, X[:1] * torch.nan]).to(device))


@pytest.fixture
def not_yet_imported(monkeypatch):
    from medkin.retrieval.cpu import threads

    for name in [name for name in sys.modules if name.startswith(threads.__package__)]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.delattr(retrieval, "cpu")
    yield
    for name in [name for name in sys.modules if name.startswith(threads.__package__)]:
        del sys.modules[name]


@pytest.mark.parametrize("module", ["numba", "llvmlite", "numba.cpython.unsafe.numbers"])
def test_a_module_that_cannot_be_imported(not_yet_imported, monkeypatch, capsys, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert_falls_back(capsys, module)


def test_an_internal_name_that_is_gone(not_yet_imported, monkeypatch, capsys):
    monkeypatch.delattr("numba.core.config.CPU_FEATURES")
    assert_falls_back(capsys, "CPU_FEATURES")


@pytest.mark.parametrize("kernel", ["describing", "searching_pairs", "scoring"])
@pytest.mark.parametrize("stage", ["typing", "lowering"])
def test_a_kernel_that_does_not_compile(monkeypatch, capsys, kernel, stage):
    import numba

    from medkin.retrieval.cpu import bridge, threads

    @numba.extending.intrinsic
    def step(typing):
        def generate(context, builder, signature, values):
            raise numba.core.errors.LoweringError("no such instruction")

        return (numba.types.none(), generate) if stage == "lowering" else None

    broken = numba.njit(lambda *arguments: step())
    monkeypatch.setattr(threads, "WIDTH", 128)  # So that 20 queries are searched in pairs, on any processor.
    monkeypatch.setattr(
        threads,
        "compiled",
        lambda build, measure: broken if build.__name__ == kernel else bridge.compiled(build, measure),
    )
    assert_falls_back(capsys, f"{stage.title()}Error")


def test_the_kernel_of_products_does_not_compile(monkeypatch, capsys):
    from medkin.retrieval.cpu import threads

    assert_right()
    monkeypatch.setattr(threads, "compiled", lambda *arguments: 1 / 0)
    expected = cdist(X[:20], X, "cosine").argsort(1)[:, :5]
    for _ in range(2):
        assert top_k(X[:20], X, 5, "cosine")[1].tolist() == expected.tolist()
    [line] = capsys.readouterr().out.splitlines()
    assert "ZeroDivisionError" in line


def test_nan_is_no_failure_of_the_compiler(capsys):
    with pytest.raises(UserError, match="Row 200 of the gallery"):
        top_k(X[:20], torch.cat([X, X[:1] * torch.nan]))
    assert not search._failures and not capsys.readouterr().out


@pytest.fixture
def fusing(device, monkeypatch):
    """A device whose searches go through torch.compile."""
    if device.type == "cpu":
        monkeypatch.setattr(torch.Tensor, "is_cpu", False)
    return device


@pytest.mark.parametrize("error", [RuntimeError(), OSError("read-only cache"), Exception("out of resources\nmore")])
@pytest.mark.parametrize("calls", [None, 0, 1], ids=["when made", "at the first call", "at a later call"])
def test_torch_compile_fails(fusing, monkeypatch, capsys, error, calls):
    made = []

    def compile(function, **options):
        def kernel(x, y):
            made.append(x.shape)
            if len(made) > calls:
                raise error
            return function(x, y)

        if calls is None:
            raise error
        return kernel

    monkeypatch.setattr(torch, "compile", compile)
    assert_falls_back(capsys, type(error).__name__, fusing)
    assert len(made) == (0 if calls is None else calls + 1)


def test_running_out_of_memory_is_no_failure_of_the_compiler(fusing, monkeypatch):
    def kernel(x, y):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(torch, "compile", lambda function, **options: kernel)
    with pytest.raises(torch.OutOfMemoryError):
        assert_right(fusing)
    assert not search._failures


@pytest.mark.parametrize("device", [torch.device(kind) for kind in ("cpu", "cuda")[: 1 + REAL_GPU]], ids=str)
def test_one_fused_kernel_serves_every_shape_and_mode(device, monkeypatch):
    """The pretend GPU has no compiler."""
    graphs, compile, x, measure = [], torch.compile, X.to(device), MEASURES["rdbsm"]

    def backend(graph, inputs):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", lambda function, **options: compile(function, backend=backend, **options))
    for mode in (contextlib.nullcontext, torch.no_grad, torch.inference_mode, lambda: torch.autocast(device.type)):
        for queries, gallery in [
            (x[:20], x),
            (x[:1], x),
            (x[:9], x[:9]),
            (x[5:8].double(), x[:1]),
            (x[:, :4], x[:, 5:]),
        ]:
            with mode():
                scores = tiles.scores(queries, gallery, measure, fuse=True)
            torch.testing.assert_close(scores, tiles.scores(queries, gallery, measure))
    assert len(graphs) == 1
