"""A CUDA device for machines that have none.

    with pretend_cuda() as counts:      # or the `pretend_cuda` fixture
        model.cuda()(images.cuda())
    assert counts["waits"] == 0

Every tensor stays in the host's memory and holds real numbers. Those that would be on the device have a mark on their
storage: they say that they are on cuda:0, and follow CUDA's rules about what they may meet. The device is the least
that medkin supports: it has no native bfloat16, and refuses the kernels that an accepted torch gets wrong or lacks.

`counts["waits"]` is the number of times that the host needs a result from the device, and `counts["uploads"]` the
number of copies to it. CUDA's own kernels and rounding, autocast, streams, NCCL and torch.compile are not imitated.
"""

import sys
import threading
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache
from unittest import mock

import torch
import torch._dynamo  # It asks about CUDA when first imported, and must hear the truth.
from torch import Tensor
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

DEVICE = torch.device("cuda", 0)
REAL_GPU = torch.cuda.is_available()
COMPOSITE = torch._C.DispatchKey.CompositeImplicitAutograd

# The host reads these operators' results, or needs them to size the output.
WAITING = {"_local_scalar_dense", "equal", "allclose", "nonzero", "masked_select", "bincount", "_linalg_check_errors"}
WAITING |= {"_unique", "_unique2", "unique_dim", "unique_consecutive"}
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
BOOKKEEPING = {"set_", "is_same_size", "is_set_to", "_has_compatible_shallow_copy_type"}
FLOAT_ONLY = {"mm", "bmm", "mv", "dot", "addmm", "addmv", "addbmm", "baddbmm", "convolution"}
FLOAT_ONLY |= {"avg_pool2d", "max_pool2d_with_indices"}
NOT_DETERMINISTIC = {"_adaptive_avg_pool2d_backward", "adaptive_max_pool2d_backward", "avg_pool3d_backward"}
NOT_DETERMINISTIC |= {"_upsample_bilinear2d_aa_backward", "upsample_bicubic2d_backward", "grid_sampler_2d_backward"}
NOT_DETERMINISTIC |= {"nll_loss2d_forward", "histc", "put_"}
RECURRENT = {"rnn_tanh", "rnn_relu", "gru", "lstm"}
FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
ATTRIBUTES = {"device": DEVICE, "is_cuda": True, "is_cpu": False}
SCALARS, SEQUENCES = {int, float, bool, type(None)}, (list, tuple)


class State(threading.local):
    destination = None  # True or False while a call names the device of its result.
    device_call = False  # Whether the present call has an argument on the device.


state, counts, depth = State(), Counter(), 0


# These run several times for each of millions of operators, so they use plain loops and few calls.
def on_device(value):
    return isinstance(value, Tensor) and any_on_device((value,))


def any_on_device(tensors):
    with DisableTorchFunction():
        for tensor in tensors:
            if hasattr(tensor.untyped_storage(), "on_pretend_cuda"):
                return True
    return False


def all_on_device(tensors):
    with DisableTorchFunction():
        for tensor in tensors:
            if not hasattr(tensor.untyped_storage(), "on_pretend_cuda"):
                return False
    return True


def mark(values):
    with DisableTorchFunction():
        for tensor in tensors_in((values,)):
            tensor.untyped_storage().on_pretend_cuda = True


def tensors_in(values):
    found = []
    for value in values:
        if type(value) in SCALARS:
            continue
        if isinstance(value, Tensor):
            found.append(value)
        elif isinstance(value, SEQUENCES):
            found += tensors_in(value)
    return found


def names_cuda(device):
    return isinstance(device, int) or torch.device(device).type == "cuda"


def call_with(name, value, function, args, kwargs):
    """Calls the function while `state` has this value under this name."""
    before = getattr(state, name)
    setattr(state, name, value)
    try:
        return function(*args, **kwargs)
    finally:
        setattr(state, name, before)


class Transfer(torch.autograd.Function):
    """A copy between the host and the device, whose gradient goes the other way."""

    @staticmethod
    def forward(context, tensor):
        upload = not on_device(tensor)
        counts["uploads" if upload else "waits"] += 1
        return call_with("destination", upload, tensor.clone, (), {})

    @staticmethod
    def backward(context, gradient):
        return Transfer.apply(gradient)


def moved(tensor, to_device):
    return tensor if on_device(tensor) == to_device else Transfer.apply(tensor)


@cache
def is_composite(operator):
    return torch._C._dispatch_has_kernel_for_dispatch_key(operator.name(), COMPOSITE)


def refuse_missing_kernels(name, args):
    if name in FLOAT_ONLY and not (args[0].is_floating_point() or args[0].is_complex()):
        raise RuntimeError(f"CUDA has no {name} for {args[0].dtype}")
    if (
        name in NOT_DETERMINISTIC
        and torch.are_deterministic_algorithms_enabled()
        and not torch.is_deterministic_algorithms_warn_only_enabled()
    ):
        raise RuntimeError(f"CUDA has no deterministic {name}")
    if name.startswith("_linalg_") and threading.current_thread() is not threading.main_thread():
        raise RuntimeError("CUDA's linear algebra fails if two threads are the first to use it")
    if (
        name == "avg_pool2d_backward"
        and any(args[4])
        and torch._prims_common.suggest_memory_format(args[1]) != (torch.contiguous_format)
    ):
        raise RuntimeError("Before torch 2.14, CUDA gets the gradient of a padded channels-last average pool wrong")


def refuse_host_tensors(operator, name, args, kwargs, tensors):
    """Beside tensors on the device, the host may only give scalars to read, and indices."""
    if all_on_device(tensors):
        return
    indices = tensors_in(args[1]) if name in INDEXING else []
    written = tensors_in([kwargs.get("out", args[:1])]) if operator._schema.is_mutable or indices else []
    strays = [t for t in tensors if t.ndim and not any(t is index for index in indices)]
    if not all_on_device(strays + written):
        places = ", ".join(f"{'cuda:0' if on_device(t) else 'cpu'} {list(t.shape)}" for t in tensors[:8])
        raise RuntimeError(f"Expected all tensors to be on the same device, but {operator} got {places}")


def count_traffic(name, args, kwargs):
    if name in WAITING or (name == "repeat_interleave" and kwargs.get("output_size") is None):
        counts["waits"] += 1
    elif name in INDEXING:
        indices = tensors_in(args[1])
        masks = [index for index in indices if index.dtype == torch.bool and on_device(index)]
        # A mask is turned into positions, unless all that it does is to choose where one number goes.
        fills = name != "index" and len(indices) == 1 and not args[2].ndim
        counts["waits"] += 0 if fills else len(masks)
        counts["uploads"] += sum(not on_device(index) for index in indices)


class Operators(TorchDispatchMode):
    """Below autograd: checks each operator's arguments, and marks its results."""

    @classmethod
    def _should_skip_dynamo(cls):
        return False  # Hiding from the compiler would double the cost of each operator.

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, operator.overloadpacket.__name__
        tensors = tensors_in((*args, *kwargs.values()))
        # torch makes its own temporaries on the device of a call's arguments.
        there = any_on_device(tensors) if tensors else state.device_call
        if name in BOOKKEEPING or not (there or state.destination):
            return operator(*args, **kwargs)
        if is_composite(operator):  # Without autograd, nothing has yet broken it into kernels.
            with self:
                return operator._op_dk(COMPOSITE, *args, **kwargs)

        if state.destination is not None:
            there = state.destination and not operator.is_view
        elif torch._C._current_graph_task_id() >= 0:  # A backward pass has the devices of its forward pass.
            refuse_missing_kernels(name, args)
        elif name == "copy_":
            there = on_device(args[0])
            if there != on_device(args[1]) and (args[1].ndim or not there):
                counts["uploads" if there else "waits"] += 1
        else:
            refuse_host_tensors(operator, name, args, kwargs, tensors)
            refuse_missing_kernels(name, args)
            count_traffic(name, args, kwargs)
        result = operator(*args, **kwargs)
        if there:
            mark(result)
        return result


def convert(name, tensor, *args, **kwargs):
    """`Tensor.to` and its relatives."""
    if name in ("cpu", "cuda"):
        layout = kwargs.get("memory_format", torch.preserve_format)
        return moved(tensor, name == "cuda").to(memory_format=layout)
    target, args = kwargs.pop("device", None), list(args)
    if args and isinstance(args[0], Tensor):
        target, args[0] = DEVICE if on_device(args[0]) else "cpu", args[0].dtype
    elif args and isinstance(args[0], str | int | torch.device):
        target, args[0] = args[0], "cpu"
    converted = tensor.to(*args, **kwargs)
    return converted if target is None else moved(converted, names_cuda(target))


def refuse_backward(gradient):
    raise RuntimeError("cudnn RNN backward can only be called in training mode")


class Functions(TorchFunctionMode):
    """Above autograd: answers questions about devices, and takes `cuda` out of the arguments."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            return ATTRIBUTES[attribute] if attribute in ATTRIBUTES and on_device(args[0]) else function(*args)
        if name in ("to", "cpu", "cuda", "type_as"):
            return convert(name, *args, **kwargs)
        if name == "nanquantile" and on_device(args[0]):
            raise RuntimeError("CUDA's nanquantile can give NaN where only some values are NaN")
        if name == "pin_memory":
            return args[0]
        if name == "_parse_to":
            return function(*args, **kwargs)

        there, named = any_on_device(tensors_in((*args, *kwargs.values()))), kwargs.get("device")
        if named is not None:
            there = names_cuda(named)
            kwargs["device"] = "cpu" if there else named
        if (generator := kwargs.get("generator")) is not None and (generator.device.type == "cuda") != there:
            raise RuntimeError(f"Expected a {'cuda' if there else 'cpu'} generator, but found {generator.device}")
        kwargs.pop("pin_memory", None)

        if name in FROM_DATA and (named is not None or name == "new_tensor"):
            learns = kwargs.pop("requires_grad", False)
            made = moved(function(*args, **kwargs), there if named is not None else on_device(args[0]))
            return made.requires_grad_() if learns else made
        if named is not None:
            return call_with("destination", there, function, args, kwargs)
        return self.on_device(function, name, args, kwargs) if there else function(*args, **kwargs)

    def on_device(self, function, name, args, kwargs):
        if name in ("numpy", "__array__"):
            if not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() first.")
            return moved(args[0].detach(), False).numpy()
        if name == "get_device":
            return DEVICE.index
        if name == "tolist":
            counts["waits"] += 1
        # The CPU's one_hot reads the labels back to check them, and a copied storage would lose its mark.
        unchecked = name == "__deepcopy__" or (name == "one_hot" and len(args) + len(kwargs) > 1)
        result = call_with("destination" if unchecked else "device_call", True, function, args, kwargs)
        if unchecked:
            mark(result)
        if name in RECURRENT and torch.backends.cudnn.enabled and result[0].requires_grad and not args[-3]:
            result[0].register_hook(refuse_backward)
        return result


class AnyGenerator(type(torch.Generator)):
    def __instancecheck__(cls, value):
        return isinstance(value, torch._C.Generator)


class Generator(torch.Generator, metaclass=AnyGenerator):
    """Draws on the host, and says that it is on the device that it was made for."""

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if names_cuda(device) else torch._C.Generator(device)

    device = DEVICE


def nothing(*args, **kwargs):
    return None


def stand_ins():
    """(owner, name, replacement) for all that would start the CUDA runtime."""
    start, run_backward = threading.Thread.start, torch.autograd._engine_run_backward

    def backward_pretending(*args, **kwargs):
        with Functions():  # Hooks and checkpointed blocks run in here, and may ask about devices.
            return run_backward(*args, **kwargs)

    def start_pretending(thread):
        run = thread.run

        def run_pretending():
            with Operators(), Functions():
                run()

        thread.run = run_pretending
        start(thread)

    group = torch.nn.utils.clip_grad._group_tensors_by_device_and_dtype

    def group_pretending(lists):
        """torch groups gradients in C++, which sees where they really are, and would then fetch their norm there."""
        return {(lists[0][0].device, dtype): found for (_, dtype), found in group(lists).items()}

    cuda = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "current_device": lambda: DEVICE.index,
        "device": lambda device: nullcontext(),
        "get_device_name": lambda device=None: "Pretend GPU",
        "get_device_capability": lambda device=None: (7, 0),
        "is_bf16_supported": lambda including_emulation=True: including_emulation,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: counts.update(["waits"]),
        "get_rng_state": lambda device=None: torch.get_rng_state(),
        "get_rng_state_all": list,
    }
    cuda |= dict.fromkeys(
        ["set_device", "empty_cache", "manual_seed_all", "set_rng_state", "set_rng_state_all"], nothing
    )
    return [
        *((torch.cuda, name, value) for name, value in cuda.items()),
        (torch.accelerator, "is_available", lambda: False),
        (torch.accelerator, "current_accelerator", nothing),
        (torch.backends.cudnn, "is_acceptable", lambda tensor: False),
        (torch, "Generator", Generator),
        (torch.nn.utils.clip_grad, "_group_tensors_by_device_and_dtype", group_pretending),
        (torch.autograd, "_engine_run_backward", backward_pretending),
        (threading.Thread, "start", start_pretending),
    ]


def forget_cached_tensors():
    """medkin keeps some constants for each device, and those of a real cuda:0 must not meet the pretend one's."""
    for name, module in list(sys.modules.items()):
        if name.startswith("medkin."):
            for value in list(vars(module).values()):
                if hasattr(value, "cache_clear"):
                    value.cache_clear()


@contextmanager
def pretend_cuda():
    """Yields the counts, which start at 0 and may be cleared. Threads that start inside pretend too. It nests."""
    global depth
    with ExitStack() as stack:
        if not depth:
            if REAL_GPU:
                forget_cached_tensors()
                stack.callback(forget_cached_tensors)
            for owner, name, value in stand_ins():
                stack.enter_context(mock.patch.object(owner, name, value))
            stack.enter_context(Operators())
            stack.enter_context(Functions())
        counts.clear()
        depth += 1
        try:
            yield counts
        finally:
            depth -= 1
