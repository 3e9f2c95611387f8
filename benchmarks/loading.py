"""Loading images, beside MONAI's Dataset with LoadImage on the same files.

python benchmarks/loading.py FOLDER [FOLDER ...]
python benchmarks/loading.py --memory
"""

import argparse
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from medkin.console import console
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import to_float
from medkin.data.catalogue import read_catalogue
from medkin.data.items import shared_channels
from medkin.data.options import DataOptions
from medkin.inference.inputs import batches

SIZE, BATCH, ROUNDS = 224, 32, 3


def timed(job):
    start = time.perf_counter()
    return job(), time.perf_counter() - start


def fill(root, cache, size=SIZE):
    console.quiet = True
    return read_catalogue(DataOptions(root=str(root), cache_dir=str(cache), size=size)).items


def epoch(items, size=SIZE):
    pictures = Pictures(items, size, shared_channels(items))
    for rows in batches(np.random.default_rng(0).permutation(len(items)), BATCH):
        to_float(pictures.images(rows))


def monai_epoch(paths, resize, workers):
    from monai import data, transforms

    steps = [transforms.LoadImage(ensure_channel_first=True), *[transforms.Resize((SIZE, SIZE))] * resize]
    dataset = data.Dataset(paths, transforms.Compose(steps))
    for _ in torch.utils.data.DataLoader(dataset, BATCH, shuffle=True, num_workers=workers, collate_fn=list):
        pass


def speed(folders):
    print("| Folder | Images | medkin | Seconds | LoadImage, s | Ratio | With Resize, s | Ratio |")
    print("|---|--:|---|--:|--:|--:|--:|--:|")
    for folder in folders:
        cold, warm = [], []
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as cache:
                items, seconds = timed(lambda folder=folder, cache=cache: fill(folder, cache))
                cold.append(seconds)
                warm.append(timed(lambda items=items: epoch(items))[1])
        paths = list(items["path"])
        # MONAI gets the better of loading in the main process and in a worker on each core.
        peers = [
            min(timed(lambda p=paths, r=resize, w=w: monai_epoch(p, r, w))[1] for w in (0, 0, torch.get_num_threads()))
            for resize in (False, True)
        ]
        for name, ours in (("cold fill", min(cold)), ("warm epoch", min(warm))):
            against = " | ".join(f"{peer:.2f} | {peer / ours:.1f}×" for peer in peers)
            print(f"| {folder.name} | {len(paths):,} | {name} | {ours:.3f} | {against} |", flush=True)


def fill_and_read(root, cache):
    def peak():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    items, cold = timed(lambda: fill(root, cache, 128))
    filled = peak()
    # The system may have dropped the shards from memory, so the first epoch can wait for the disk.
    return cold, *(timed(lambda: epoch(items, 128))[1] for _ in range(2)), filled, peak()


def memory():
    print(
        "| Images | Cache, MB | Cold fill, s | First epoch, s | Second, s | Peak after the fill, MB | At the end, MB |"
    )
    print("|--:|--:|--:|--:|--:|--:|--:|")
    random, made = np.random.default_rng(0), 0
    with tempfile.TemporaryDirectory() as root:
        for count in (10_000, 100_000):
            for n in range(made, count):
                (Path(root) / str(n % 10)).mkdir(exist_ok=True)
                Image.fromarray(random.integers(256, size=(32, 32), dtype="u1")).save(f"{root}/{n % 10}/{n}.png")
            made = count
            with tempfile.TemporaryDirectory() as cache, ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                *seconds, filled, read = fresh.submit(fill_and_read, root, cache).result()
                stored = sum(path.stat().st_size for path in Path(cache).rglob("*")) / 2**20
            times = " | ".join(f"{taken:.1f}" for taken in seconds)
            print(f"| {count:,} | {stored:,.0f} | {times} | {filled:.0f} | {read:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="*", type=Path, help="folders of PNG or JPEG files")
    parser.add_argument("--memory", action="store_true", help="measure 10,000 and 100,000 made-up images (Linux)")
    options = parser.parse_args()
    if options.memory:
        memory()
    else:
        speed(options.folders)
