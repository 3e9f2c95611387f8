"""Scanning DICOM headers, beside pydicom's dcmread and SimpleITK's series reader on the same files.

python benchmarks/scanning.py [--files 10000] [--layouts series folder] [--clock process]

The files are copies of pydicom's CT_small.dcm, a GE header of 258 elements, with 8 x 8 pixels and no extension.
"""

import argparse
import math
import os
import tempfile
import time
from io import BytesIO
from pathlib import Path

import numpy as np
import pydicom
import SimpleITK
from pydicom.data import get_testdata_file
from scipy.spatial.transform import Rotation

from medkin.data.layouts.scan import scan
from medkin.data.options import DataOptions

ROUNDS = 3
# For the file of each number: its folder, its series, its slice, and its plane's angle.
LAYOUTS = {
    "series": lambda n: (n // 100, n // 100, n % 100, 0),
    "folder": lambda n: (0, n // 100, n % 100, 0),
    "long": lambda n: (0, 0, n, 0),
    "planes": lambda n: (0, 0, n, n),
}
TITLES = {"series": "100 files a folder", "folder": "one folder", "long": "one series", "planes": "no two parallel"}


def template():
    """A file's bytes, with a mark of the right length in place of each value that varies."""
    dataset = pydicom.dcmread(get_testdata_file("CT_small.dcm", download=False))
    dataset.set_pixel_data(np.zeros((8, 8), np.int16), "MONOCHROME2", 16)
    dataset.SOPInstanceUID, dataset.SeriesInstanceUID = "2.25.1111111111", "2.25.1222222222"
    dataset.ImagePositionPatient = [0, 0, "333333333"]
    dataset.ImageOrientationPatient = ["444444444"] * 6
    dataset.save_as(file := BytesIO())
    return file.getvalue()


def write(root, layout, numbers):
    blank = template()
    for n in numbers:
        folder, series, height, angle = LAYOUTS[layout](n)
        directions = [1, 0, 0, 0, 1, 0]
        if angle:
            directions = Rotation.from_rotvec([angle * math.sqrt(k) % 3 for k in (2, 3, 5)]).as_matrix()[:2].ravel()
        data = blank.replace(b"2.25.1111111111", b"2.25.1%09d" % n).replace(b"2.25.1222222222", b"2.25.2%09d" % series)
        data = data.replace(b"333333333", b"%09d" % height)
        data = data.replace(b"\\".join([b"444444444"] * 6), b"\\".join(b"%9.6f" % cosine for cosine in directions))
        (root / str(folder)).mkdir(exist_ok=True)
        (root / str(folder) / f"IM{n:06}").write_bytes(data)


def with_pydicom(root):
    for folder, _, names in os.walk(root):
        for name in names:
            pydicom.dcmread(f"{folder}/{name}", stop_before_pixels=True)


def with_simpleitk(root):
    """It reads every header of a folder to list one series, which is all that is asked of it here."""
    for folder in root.iterdir():
        SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder))


def main(files, layouts, clock):
    def timed(job, *arguments, **options):
        start = clock()
        job(*arguments, **options)
        return clock() - start

    def scans(root):
        with tempfile.TemporaryDirectory() as cache:
            return [timed(scan, root, DataOptions(), cache=Path(cache)) for _ in range(2)]

    SimpleITK.ProcessObject.SetGlobalWarningDisplay(False)
    print(f"| Layout | Scan | {files:,} files, s | pydicom, s | Ratio | SimpleITK, s | Ratio |", end="")
    print(f" {10 * files:,} files, s | Growth |\n|---|---|--:|--:|--:|--:|--:|--:|--:|")
    for layout in layouts:
        with tempfile.TemporaryDirectory() as folder:
            write(root := Path(folder), layout, range(files))
            peers = [min(timed(peer, root) for _ in range(2)) for peer in (with_pydicom, with_simpleitk)]
            few = np.median([scans(root) for _ in range(ROUNDS)], 0)
            write(root, layout, range(files, 10 * files))
            many = np.median([scans(root) for _ in range(ROUNDS)], 0)
        for name, small, large in zip(("first", "second"), few, many, strict=True):
            against = " | ".join(f"{peer:.2f} | {peer / small:.1f}×" for peer in peers)
            print(f"| {TITLES[layout]} | {name} | {small:.2f} | {against} | {large:.2f} | {large / small:.1f}× |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--files", type=int, default=10_000, help="the smaller count; the larger is ten times it")
    parser.add_argument("--layouts", nargs="+", choices=LAYOUTS, default=list(LAYOUTS))
    parser.add_argument(
        "--clock", choices=["wall", "process"], default="wall", help="process time suits a busy machine"
    )
    options = parser.parse_args()
    main(options.files, options.layouts, time.perf_counter if options.clock == "wall" else time.process_time)
