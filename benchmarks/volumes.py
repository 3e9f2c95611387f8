"""From CT files to windowed slices of 224 pixels, beside MONAI's transforms on all cores.

python benchmarks/volumes.py [--slices 100] [--side 512] [--scans 4]

MONAI reads NIfTI and DICOM itself, and is handed NRRD and MetaImage by SimpleITK. medkin also hashes each file, looks
for copies and writes its cache.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK as sitk
import torch
from monai import transforms
from monai.data import MetaTensor

from medkin.console import console
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions

FORMATS = {"NIfTI, gzipped": ".nii.gz", "NRRD, gzipped": ".nrrd", "MetaImage": ".mha", "DICOM": ""}


def chest(seed, slices, side):
    y, x = np.mgrid[-1 : 1 : side * 1j, -1 : 1 : side * 1j]
    body = np.where(np.hypot(np.abs(x) - 0.35, y) < 0.25, -800, np.where(np.hypot(x, 1.4 * y) < 0.85, 40, -1000))
    return (body + np.random.default_rng(seed).normal(0, 20, (slices, side, side))).astype(np.int16)


def write(path, values):
    if path.suffix:
        return sitk.WriteImage(sitk.GetImageFromArray(values), path, useCompression=path.suffix != ".mha")
    path.mkdir()
    dataset = pydicom.Dataset()
    dataset.update({"SOPClassUID": pydicom.uid.CTImageStorage, "Modality": "CT", "PixelSpacing": [1, 1]})
    dataset.SeriesInstanceUID, dataset.ImageOrientationPatient = pydicom.uid.generate_uid(), [1, 0, 0, 0, 1, 0]
    for k, plane in enumerate(values):
        dataset.ImagePositionPatient, dataset.InstanceNumber = [0, 0, k], k + 1
        dataset.set_pixel_data(plane, "MONOCHROME2", 16)
        dataset.save_as(path / f"{k}.dcm", enforce_file_format=True)
    return None


def with_monai(root):
    steps = [
        transforms.Orientation("LPS", labels=(("L", "R"), ("P", "A"), ("I", "S"))),
        transforms.ScaleIntensityRange(-160, 240, 0, 1, clip=True),
        transforms.Resize((224, 224, -1), mode="area"),
    ]
    for path in sorted(root.iterdir()):
        if path.suffix in (".nrrd", ".mha"):
            values = torch.from_numpy(sitk.GetArrayFromImage(sitk.ReadImage(path)).T[None])
            image = MetaTensor(values, affine=np.diag([-1.0, -1, 1, 1]))
        else:
            image = transforms.LoadImage(ensure_channel_first=True)(path)
        transforms.Compose(steps)(image)


def seconds(job, *arguments):
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start


def main(slices, side, scans):
    console.quiet = True
    print("| Format | MONAI, s | medkin, first time, s | Ratio | medkin, again, s |\n|---|--:|--:|--:|--:|")
    for title, suffix in FORMATS.items():
        with tempfile.TemporaryDirectory() as folder:
            (root := Path(folder, "scans")).mkdir()
            for n in range(scans):
                write(root / f"{n}{suffix}", chest(n, slices, side))
            time.sleep(2)  # medkin does not trust the times of a file that is newer.
            rounds = []
            for cache in "abc":
                options = DataOptions(root=str(root), cache_dir=f"{folder}/{cache}", window=["soft_tissue"])
                rounds.append([seconds(with_monai, root), *(seconds(read_catalogue, options) for _ in range(2))])
        peer, first, again = np.median(rounds, 0)
        print(f"| {title} | {peer:.2f} | {first:.2f} | {peer / first:.1f}× | {again:.2f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name, default in ("slices", 100), ("side", 512), ("scans", 4):
        parser.add_argument(f"--{name}", type=int, default=default)
    main(**vars(parser.parse_args()))
