"""Radiomics of each label in each channel, beside pyradiomics: CPU time on one thread, and the worst relative gap.

python benchmarks/radiomics.py PEER_PYTHON ROOT... [--mask_pattern P] [--modalities M...] [--cases 4] [--bin_width W]

BraTS cases need no pattern. pyradiomics needs NumPy 1, and so an environment of its own:

python -m venv peer && peer/bin/pip install 'numpy<2' setuptools wheel
peer/bin/pip install --no-build-isolation pyradiomics==3.0.1
"""

import argparse
import json
import re
import subprocess
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from medkin.data.layouts.scan import scan
from medkin.data.options import DataOptions
from medkin.features import Radiomics
from medkin.io.labelled import label_values, read_labelled

GROUPS = {
    "Mesh volume and surface, and their ratios": r"shape_(?:volume|area|surface|perimeter|sphericity)",
    "Axis lengths": "axis_length",
    "Other shape": "shape_",
    **{family: f"{family}_" for family in ("first_order", "glcm", "glrlm", "glszm")},
}


def with_peer(python, job):
    # Without -I, this file would hide the peer's package of the same name.
    command = [python, "-I", Path(__file__).with_name("radiomics_peer.py")]
    return json.loads(
        subprocess.run(command, input=json.dumps(job), stdout=subprocess.PIPE, text=True, check=True).stdout
    )


def with_medkin(source, labels, bin_width):
    start = time.process_time()
    values, maps, spacing = read_labelled(source)
    read = time.process_time()
    module = Radiomics(
        bin_width=bin_width, labels=labels, channels=source.channels, dimensions=values.ndim - 1, shared_map=True
    )
    features = dict(zip(module.names, module(values[None], maps[None], spacing)[0].tolist(), strict=True))
    return {"features": features, "reading": read - start, "computing": time.process_time() - read}


def one_mask_each(source):
    """The source as the peer takes it, which is a channel at a time where each has its own mask."""
    masks, channels = source.masks or (source.segmentation,), source.channels or ("grey",)
    if len(masks) == 1:
        return [replace(source, masks=masks, channels=channels)]
    parts = zip(source.files, masks, channels, strict=True)
    return [replace(source, files=(files,), masks=(mask,), channels=(name,)) for files, mask, name in parts]


def main(python, roots, cases, bin_width, **options):
    torch.set_num_threads(1)
    settings, gaps = {"binWidth": bin_width} if bin_width else {"binCount": 32}, []
    print("| Cases | Regions | Timed | pyradiomics, s | medkin, s | Ratio |\n|---|--:|---|--:|--:|--:|")
    for root in roots:
        times, regions = [], 0
        sources = scan(root, DataOptions(**options)).sources[:cases]
        for source in (part for whole in sources for part in one_mask_each(whole)):
            labels, paths = label_values(source), [str(files[0]) for files in source.files]
            job = {"channels": dict(zip(source.channels, paths, strict=True)), "mask": str(source.masks[0])}
            peer = with_peer(python, job | {"labels": labels, "settings": settings})
            if not gaps:  # The readers are imported on first use, and the peer's imports are not timed either.
                with_medkin(source, labels, bin_width)
            ours = with_medkin(source, labels, bin_width)
            times.append([[own["computing"], own["computing"] + own["reading"]] for own in (peer, ours)])
            regions += len(labels) * len(paths)
            for name, value in peer["features"].items():
                group = next(group for group, pattern in GROUPS.items() if re.search(pattern, name))
                gaps.append((group, f"{source.id} {name}", abs(ours["features"][name] - value) / max(abs(value), 1e-6)))
        for title, (theirs, own) in zip(("features", "with reading"), torch.tensor(times).sum(0).T, strict=True):
            figures = f"{theirs:.2f} | {own:.2f} | {theirs / own:.1f}×"
            print(f"| {len(sources)} of {root.name} | {regions} | {title} | {figures} |", flush=True)
    print("\n| Features | Values | Within 1e-4 | Median gap | Worst gap | At |\n|---|--:|--:|--:|--:|---|")
    for group, rows in pd.DataFrame(gaps, columns=["group", "at", "gap"]).fillna(float("inf")).groupby("group"):
        gap = rows["gap"]
        figures = f"{len(gap)} | {(gap <= 1e-4).sum()} | {gap.median():.1e} | {gap.max():.1e}"
        print(f"| {group} | {figures} | {rows['at'][gap.idxmax()]} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("python")
    parser.add_argument("roots", type=Path, nargs="+")
    parser.add_argument("--mask_pattern")
    parser.add_argument("--modalities", nargs="+", default=[])
    parser.add_argument("--cases", type=int, default=4, help="from each root")
    parser.add_argument("--bin_width", type=float)
    main(**vars(parser.parse_args()))
