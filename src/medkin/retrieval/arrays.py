"""Taking NumPy arrays as tensors, where they lie."""

from types import SimpleNamespace

import numpy as np
import torch
from torch import Tensor

from medkin.errors import UserError

Array = Tensor | np.ndarray


def as_tensor(values: object, name: str) -> Tensor:
    """A tensor that shares the array's memory, unless that is reversed, unaligned or in the other byte order."""
    if isinstance(values, Tensor):
        if values.is_complex() or values.layout != torch.strided:
            raise UserError(f"The {name} cannot be complex or sparse: give a dense tensor of real numbers.")
        return values
    if not isinstance(values, np.ndarray) or isinstance(values, np.ma.MaskedArray):
        raise UserError(f"The {name} cannot be a {type(values).__name__}: give a tensor or a NumPy array.")
    if values.dtype.kind not in "biuf" or values.itemsize > 8:
        raise UserError(f"The {name} cannot be of dtype {values.dtype}: give real numbers of at most 64 bits.")
    plain_strides = all(stride >= 0 and stride % values.itemsize == 0 for stride in values.strides)
    if not (plain_strides and values.flags.aligned and values.dtype.isnative):
        return torch.from_numpy(np.array(values, values.dtype.newbyteorder("="), order="C"))
    return torch.from_numpy(values if values.flags.writeable else _marked_writable(values))


def _marked_writable(array: np.ndarray) -> np.ndarray:
    """The same memory. torch warns of a read-only array, which retrieval only reads; a warning filter is global."""
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=array))
