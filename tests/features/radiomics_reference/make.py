"""Writes seeded regions and pyradiomics' values for them: python make.py PEER_PYTHON (see benchmarks/radiomics.py)."""

import json
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

HERE = Path(__file__).parent
PEER = HERE.parents[2] / "benchmarks/radiomics_peer.py"
SPACING = (2.5, 0.8, 1.1)

random, stored = np.random.default_rng(0), {}
for shape, (rule, settings) in product(
    [(12, 14, 16), (30, 34)], [("bins", {"binCount": 32}), ("width", {"binWidth": 25})]
):
    key, spacing = f"{len(shape)}d_{rule}", SPACING[-len(shape) :]
    values = (900 * ndimage.gaussian_filter(random.normal(size=shape), 1) - 20).astype(np.int16)
    # Label 1 is a box with a bite out of one corner, and label 2 is ragged and in pieces.
    labels = 2 * (ndimage.gaussian_filter(random.normal(size=shape), 1) > 0).astype(np.uint8)
    labels[(slice(1, 9),) * len(shape)] = 1
    labels[(slice(1, 4),) * len(shape)] = 0
    with tempfile.TemporaryDirectory() as folder:
        for name, array in ("image", values), ("mask", labels):
            image = sitk.GetImageFromArray(array)
            image.SetSpacing(spacing[::-1])
            sitk.WriteImage(image, f"{folder}/{name}.nrrd")
        job = {"channels": {"ct": f"{folder}/image.nrrd"}, "mask": f"{folder}/mask.nrrd", "labels": [1, 2]}
        answer = subprocess.check_output(
            [sys.argv[1], "-I", PEER], input=json.dumps(job | {"settings": settings}).encode()
        )
    names, expected = zip(*json.loads(answer)["features"].items(), strict=True)
    arrays = {"values": values, "labels": labels, "spacing": spacing, "names": names, "expected": expected}
    stored |= {f"{key}_{name}": array for name, array in arrays.items()}
np.savez_compressed(HERE / "pyradiomics-3.0.1.npz", **stored)
