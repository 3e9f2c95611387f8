"""Numbers that must not depend on torch's precision flags, and flags that must survive medkin."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode

from medkin import features, load_model
from medkin.imaging.denoise import bm3d
from medkin.imaging.regions import MRFRegion, OtsuRegion
from medkin.networks import SVM
from medkin.networks.eval_mode import eval_mode
from medkin.networks.som import som_weights
from medkin.precision import PRECISION_FLAGS, full_float32

backends = torch.backends
OLDER = (torch.get_float32_matmul_precision, lambda: backends.cuda.matmul.allow_tf32, lambda: backends.cudnn.allow_tf32)
OFF = ["ieee"] * len(PRECISION_FLAGS) + ["highest", False, False]
SETTINGS = [
    "pass",
    "backends.cuda.matmul.allow_tf32 = True",
    "backends.cudnn.allow_tf32 = False",
    "torch.set_float32_matmul_precision('medium')",
    "backends.fp32_precision = 'tf32'",
    "backends.fp32_precision = 'ieee'",
    "backends.fp32_precision = 'bf16'",
    "backends.cudnn.fp32_precision = 'tf32'",
    "backends.cuda.matmul.fp32_precision = 'tf32'",
    "backends.cudnn.conv.fp32_precision = 'ieee'",
    "backends.mkldnn.matmul.fp32_precision = 'bf16'",
]


def flags():
    """What every getter says, with None where torch refuses to answer."""
    found = [torch._C._get_fp32_precision_getter(*flag) for flag in PRECISION_FLAGS]
    for getter in OLDER:
        try:
            found.append(getter())
        except RuntimeError:
            found.append(None)
    return found


def reset():
    torch.set_float32_matmul_precision("highest")
    for flag in PRECISION_FLAGS:
        torch._C._set_fp32_precision_setter(*flag, "none")
    backends.cudnn.allow_tf32 = True


@pytest.fixture(autouse=True)
def default_flags():
    reset()
    yield
    reset()


@pytest.mark.parametrize("first", SETTINGS)
def test_any_mixture_of_flags_is_off_inside_and_back_afterwards(first):
    def history(second, later, visit):
        reset()
        exec(f"{first}; {second}")
        visit()
        before = flags()
        exec(later)  # A flag that followed its parent must still follow it.
        return before, flags()

    def visit():
        with full_float32():
            with pytest.raises(KeyError), full_float32():
                raise KeyError
            assert flags() == OFF

    for second in SETTINGS:
        for later in SETTINGS:
            assert history(second, later, visit) == history(second, later, lambda: None), (second, later)


def test_a_fresh_process_keeps_a_global_flag():
    """Until they are first set, cuDNN's flags are in a state that no setter can bring back."""
    program = """
import torch
from medkin.precision import full_float32
torch.backends.fp32_precision = "ieee"
before = torch.backends.cudnn.conv.fp32_precision
with full_float32():
    assert not torch.backends.cudnn.allow_tf32
assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cudnn.rnn.fp32_precision == before
"""
    subprocess.run([sys.executable, "-c", program], check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def overlap(block, look):
    """What `look` sees after the thread that entered `block` first has left, while another is still inside."""
    entered, may_leave = threading.Event(), threading.Event()

    def first():
        with block():
            entered.set()
            may_leave.wait(60)

    thread = threading.Thread(target=first)
    thread.start()
    entered.wait(60)
    with block():
        may_leave.set()
        thread.join()
        return look()


def test_the_last_thread_to_leave_puts_the_flags_back():
    backends.cuda.matmul.fp32_precision = "tf32"
    before = flags()
    assert overlap(full_float32, flags) == OFF
    assert flags() == before


def test_the_last_thread_to_leave_gives_each_module_its_mode_back():
    model = nn.Sequential(nn.Dropout(), nn.Dropout().eval())

    def modes():
        return [module.training for module in model.modules()]

    assert overlap(lambda: eval_mode(model), modes) == [False, False, False]
    assert modes() == [True, True, False]


def test_threads_embed_alike_under_the_newer_flags(run, folder, monkeypatch):
    model, paths = load_model(run / "best.ckpt").eval(), sorted(folder.glob("*/*.png"))[::9]
    expected = torch.cat([model.embed(path) for path in paths])
    backends.cuda.matmul.fp32_precision = "tf32"
    before, seen = flags(), []
    model.fusion.register_forward_hook(lambda *_: seen.append(flags()))
    monkeypatch.setattr(model, "train", lambda mode: pytest.fail("A model in eval mode was written to."))
    with ThreadPoolExecutor(4) as pool:
        assert torch.cat(list(pool.map(model.embed, paths))).equal(expected)
    assert seen == [OFF] * len(paths)
    assert flags() == before


class TF32(TorchDispatchMode):
    """Rounds the factors of products and convolutions to 10 bits of mantissa where CUDA's flags allow it."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        name = operator.overloadpacket.__name__
        products = ("mm", "bmm", "mv", "addmm", "baddbmm", "matmul", "linear", "_euclidean_dist", "_cdist_forward")
        flag = backends.cuda.matmul if name in products else backends.cudnn.conv if "conv" in name else None
        if flag and flag.fp32_precision == "tf32":
            args = [rounded(x) if isinstance(x, torch.Tensor) and x.dtype == torch.float32 else x for x in args]
        return operator(*args, **(kwargs or {}))


def rounded(x):
    return ((x.view(torch.int32) + 2**12) & -(2**13)).view(torch.float32)


def palette(images):
    clusters = features.ColourClusters(4)
    clusters.fit(images)
    return clusters.palette


def svm(images):
    inputs, head = 100 + images[:, 0].flatten(0, 1), SVM()
    head.fit(inputs, torch.arange(len(inputs)) % 3)
    return head(inputs)


DESCRIPTORS = [name for name in features.__all__ if name[0].isupper() and name != "Descriptor"]
CALLS = {name: lambda images, name=name: getattr(features, name)()(images) for name in DESCRIPTORS} | {
    "MKSIFT.detect": lambda images: features.MKSIFT().detect(images).descriptors,
    "ColourClusters.fit": palette,
    "frangi": features.frangi,
    "sato": features.sato,
    "meijering": features.meijering,
    "OtsuRegion": OtsuRegion(),
    "MRFRegion": MRFRegion(),
    "bm3d": lambda images: bm3d(images[:1, :1], 0.1),
    "som_weights": lambda images: som_weights(images.flatten(0, 2)),
    "SVM": svm,
}


@pytest.mark.parametrize("name", CALLS)
def test_tf32_and_autocast_change_no_value(name):
    images = F.interpolate(torch.rand(2, 3, 12, 12, generator=torch.Generator().manual_seed(0)), 48, mode="bilinear")
    expected, product = CALLS[name](images), images @ images
    backends.fp32_precision = "tf32"
    with TF32():
        assert not (images @ images).equal(product)
        assert CALLS[name](images).equal(expected)
    with torch.autocast("cpu", torch.bfloat16):
        assert CALLS[name](images).equal(expected)
