"""Bias-field correction by SimpleITK's N4 (Tustison et al., "N4ITK: Improved N3 Bias Correction")."""

import math

import numpy as np
import torch
from torch import Tensor

from medkin.errors import UserError

MIN_SLICES = 8  # With fewer, each slice has a field of its own.
FITTED_SIDE = {2: 96, 3: 40}  # The field is smooth, so it is fitted on a copy no longer than this, by dimensions.
ITERATIONS = [50, 50, 50]  # At most, on each of the spline's ever finer grids.
MIN_SAMPLES = 16


def n4(volume: Tensor) -> Tensor:
    """Divide the smooth field of uneven brightness out of each channel of an (S, C, H, W) volume in [0, 1].

    The field is fitted to the non-zero pixels, so a zero background stays zero. Their mean is kept, unless that would
    carry the brightest past 1, in which case it becomes 1. A flat or all but empty channel is returned as it is.
    """
    if volume.ndim != 4 or not volume.is_floating_point():
        raise UserError(f"N4 takes a float volume of shape (S, C, H, W), not {volume.dtype} {tuple(volume.shape)}.")
    if not ((volume >= 0) & (volume <= 1)).all():
        raise UserError("N4 takes values in [0, 1], with no NaN: rescale the volume.")
    result = volume.detach().to("cpu", torch.float32, copy=True)
    for channel in result.numpy().swapaxes(0, 1):
        for image in [channel] if len(channel) >= MIN_SLICES else channel:
            image[...] = _corrected(image)
    return result.to(volume)


def _corrected(image: np.ndarray) -> np.ndarray:
    import SimpleITK as sitk

    whole = sitk.GetImageFromArray(image)
    small = sitk.Shrink(whole, [math.ceil(side / FITTED_SIDE[image.ndim]) for side in whole.GetSize()])
    samples = sitk.GetArrayViewFromImage(small)
    samples = samples[samples > 0]
    if min(small.GetSize()) < 2 or samples.size < MIN_SAMPLES or samples.min() == samples.max():
        return image

    fit = sitk.N4BiasFieldCorrectionImageFilter()
    fit.SetMaximumNumberOfIterations(ITERATIONS)
    fit.Execute(small, small > 0)
    corrected = image / np.exp(sitk.GetArrayFromImage(fit.GetLogBiasFieldAsImage(whole)))
    corrected *= image.sum(dtype=np.float64) / corrected.sum(dtype=np.float64)
    return corrected / max(corrected.max(), 1)
