"""Opening, searching and appending to a large index, made by padding a small one with made-up rows.

python benchmarks/index.py [ROWS]
"""

import base64
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from medkin import Index
from medkin.commands.export import export
from medkin.console import console

RANDOM = np.random.default_rng(0)


def write_pictures(root, count):
    for n in range(count):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(RANDOM.integers(256, size=(32, 32), dtype="u1")).save(
            root / "ab"[n % 2] / f"{root.name}{n}.png"
        )
    return root


def pad(folder, rows):
    items, embeddings = pd.read_parquet(folder / "items.parquet"), np.load(folder / "embeddings.npy")
    places = np.arange(rows) % len(items)
    padded = items.iloc[places].reset_index(drop=True)
    numbers, made_up = pd.Series(np.arange(rows)).astype("string"), padded.index >= len(items)
    for name in ("id", "path", "patient", "case", "pixels"):
        padded[name] = padded[name].mask(made_up, numbers + padded[name])
    if "sketch" in padded:
        sketches = pd.Series([base64.b64encode(RANDOM.bytes(258)).decode() for _ in range(rows)], dtype="string")
        padded["sketch"] = padded["sketch"].mask(made_up, sketches)
    padded.to_parquet(folder / "items.parquet")
    np.save(folder / "embeddings.npy", embeddings[places] * RANDOM.uniform(0.9, 1.1, (rows, 30)).astype("f4"))


def timed(name, job):
    start, result = time.perf_counter(), job()
    print(f"| {name} | {time.perf_counter() - start:.2f} |", flush=True)
    return result


if __name__ == "__main__":
    console.quiet = True
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        folder, new, cache = root / "index", write_pictures(root / "new", 4), {"data.cache_dir": root / "cache"}
        options = {"data.root": write_pictures(root / "old", 40), "data.size": 32} | cache
        export(folder, config="rdbsm_colour_texture.yaml", options=options)
        pad(folder, int(sys.argv[1]) if len(sys.argv) > 1 else 1_000_000)
        print("| Job | Seconds |\n|---|--:|")
        index = timed("`Index.open`", lambda: Index.open(folder))
        for name in ("The first search", "Each later search"):
            timed(name, lambda: index.search(new / "a/new0.png"))
        timed("Appending 4 items", lambda: export(folder, options={"data.root": new} | cache, append=True))
