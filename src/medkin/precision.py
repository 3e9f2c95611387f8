"""Full float32 in matrix products and convolutions, whatever precision the user allows elsewhere."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

# torch's `fp32_precision` flags. One that is "none" follows its backend's, which follows the generic one, so parents
# come first. They are reached through torch._C because the public setter of mkldnn's own flag sets the generic one.
PRECISION_FLAGS = [
    ("generic", "all"),
    *((backend, operator) for backend in ("cuda", "mkldnn") for operator in ("all", "matmul", "conv", "rnn")),
]

_lock = threading.Lock()
_inside = 0
_restore: Callable[[], None]


@contextmanager
def full_float32() -> Iterator[None]:
    """Turn off TF32 on CUDA, and TF32 and bfloat16 products on the CPU. It also works as a decorator.

    The flags belong to the process, so they are off for every thread until the last one leaves. Autocast, which
    belongs to a thread, is left alone.
    """
    global _inside, _restore
    with _lock:
        if not _inside:
            _restore = _take_flags()
        # torch refuses to read its older flags unless they agree with the newer, so both are set.
        torch.set_float32_matmul_precision("highest")
        torch.backends.cudnn.allow_tf32 = False
        for flag in PRECISION_FLAGS:
            torch._C._set_fp32_precision_setter(*flag, "ieee")
        _inside += 1
    try:
        yield
    finally:
        with _lock:
            _inside -= 1
            if not _inside:
                _restore()


def _take_flags() -> Callable[[], None]:
    """Returns what puts the user's flags back. Reading them changes them."""
    get, put = torch._C._get_fp32_precision_getter, torch._C._set_fp32_precision_setter
    in_effect, own = {flag: get(*flag) for flag in PRECISION_FLAGS}, {}
    for flag in PRECISION_FLAGS:
        own[flag] = get(*flag)
        put(*flag, "none")  # Its children now show their own values.
    matmul = torch.get_float32_matmul_precision()
    try:
        cudnn = torch.backends.cudnn.allow_tf32
    except RuntimeError:  # It disagrees with the newer flags, which are all off.
        cudnn = True

    def restore() -> None:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = cudnn
        for flag in PRECISION_FLAGS:
            put(*flag, own[flag])
            # Untouched, cuDNN's flags read "tf32" yet give way to a parent. No setter brings that state back.
            if get(*flag) != in_effect[flag]:
                put(*flag, "none")

    return restore
