"""The search page's server over HTTP: a click, an upload, and ten users during an append and a removal.

python benchmarks/serve.py [--rows 100000] [--config pretrained.yaml] [--seconds 60]

The index is a small one of made-up pictures, padded with made-up rows. The users run on the server's own cores.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pandas as pd
from PIL import Image

RANDOM = np.random.default_rng(0)
PICTURES, USERS, REPEATS = 200, 10, 40
MEDKIN = [sys.executable, "-m", "train"]


def medkin(*words):
    subprocess.run([*MEDKIN, *map(str, words)], check=True, stdout=subprocess.DEVNULL)


def write_pictures(root, count, side=512):
    root.mkdir()
    for n in range(count):
        coarse = RANDOM.integers(30, 220, (RANDOM.integers(4, 40),) * 2, "u1")
        smooth = np.asarray(Image.fromarray(coarse).resize((side, side), Image.Resampling.BICUBIC))
        Image.fromarray(smooth // 2 + RANDOM.integers(8, size=smooth.shape, dtype="u1")).save(
            root / f"{root.name}{n}.png"
        )
    return root


def pad(folder, rows):
    """Each made-up row lies between two real ones, and has a patient of its own."""
    items, real = pd.read_parquet(folder / "items.parquet"), np.load(folder / "embeddings.npy")
    places = np.arange(rows) % len(items)
    padded = items.iloc[places].reset_index(drop=True)
    numbers, made_up = pd.Series(np.arange(rows)).astype("string"), padded.index >= len(items)
    for name in ("id", "path", "patient", "case", "pixels"):
        padded[name] = padded[name].mask(made_up, numbers + padded[name])
    padded["sketch"] = padded["sketch"].mask(made_up)
    padded.to_parquet(folder / "items.parquet", row_group_size=2048)
    embeddings = np.lib.format.open_memmap(folder / "embeddings.npy", "w+", "f4", (rows, real.shape[1]))
    for some in np.array_split(np.arange(rows), rows // 4096 + 1):
        share = RANDOM.uniform(0, 0.5, (len(some), 1)).astype("f4") * made_up[some, None]
        embeddings[some] = (1 - share) * real[places[some]] + share * RANDOM.choice(real, len(some))
    embeddings.flush()
    return list(padded["id"]), real.shape[1]


@contextmanager
def served(index):
    with subprocess.Popen(
        [*MEDKIN, "serve", "--index", index, "--port", "0"], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            yield next(line.split()[1] for line in server.stdout if line.startswith("Open "))
        finally:
            server.terminate()


class User:
    """Asks for what the page does."""

    def __init__(self, link, ids, uploads):
        self.client, self.ids, self.uploads = httpx.Client(trust_env=False, timeout=120), ids, uploads
        self.client.base_url = self.client.get(link, follow_redirects=True).url
        self.random = np.random.default_rng(RANDOM.integers(2**32))

    def post(self, route, **content):
        return self.client.post(f"api/{route}", **content).raise_for_status().json()

    def some(self, count, most=None):
        return [self.ids[n] for n in self.random.choice(most or len(self.ids), count, replace=False)]

    def click(self):
        self.post("search", json={"id": self.some(1)[0]})

    def refine(self):
        id, *marks = self.some(5)
        asked = {"like": marks[:2], "unlike": marks[2:], "where": ["id contains 1"], "other_patients": True}
        self.post("search", json={"id": id} | asked)

    def upload(self):
        file = self.uploads[self.random.integers(len(self.uploads))]
        (query,) = self.post("upload/queries", files={"file": (file.name, file.read_bytes())})
        self.post("search", json={"query": query})

    def look(self):
        for route in ("item", "plane", "thumbnail"):
            self.client.get(f"api/{route}", params={"id": self.some(1, PICTURES)[0]}).raise_for_status()

    def browse(self):
        self.post("browse", json={"page": int(self.random.integers(1, 100))})

    def keep_busy(self, is_over):
        """Returns each job's seconds, and the errors."""
        seconds, errors = [], Counter()
        while not is_over():
            job = self.random.choice([self.click, self.click, self.refine, self.upload, self.look, self.browse])
            try:
                seconds.append(timed(job))
            except httpx.HTTPError as error:
                errors[f"{job.__name__}: {error!r}"] += 1
        return seconds, errors


def timed(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def report(name, seconds):
    figures = 1000 * np.array([seconds[0], *np.percentile(seconds, [50, 95])])
    print(f"| {name} | {' | '.join(f'{figure:,.0f}' for figure in figures)} |", flush=True)


def crowd(users, seconds, root):
    """They go on until the time is up and both changes are done. Returns the errors."""
    end, new = time.monotonic() + seconds, write_pictures(root / "new", 20)

    def change():
        medkin("export", "--output", root / "index", "--data.root", new, "--append", "true")
        medkin("remove", "--index", root / "index", "--id", "new0.png")

    with ThreadPoolExecutor(len(users) + 1) as pool:
        changing = pool.submit(change)
        results = list(pool.map(lambda user: user.keep_busy(lambda: changing.done() and time.monotonic() > end), users))
        changing.result()
    every = [one for own, _ in results for one in own]
    report(f"Any of {len(every):,} jobs of {len(users)} users who never pause", every)
    statuses = [users[0].client.get("api/item", params={"id": id}).status_code for id in ("new0.png", "new1.png")]
    assert statuses == [404, 200], "The server has missed the append or the removal."
    return sum((errors for _, errors in results), Counter())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--config", default="pretrained.yaml")
    parser.add_argument("--seconds", type=float, default=60)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        os.environ["MEDKIN_CACHE"] = str(root / "cache")
        old, uploads = write_pictures(root / "old", PICTURES), list(write_pictures(root / "own", 10, 1024).iterdir())
        medkin("export", "--config", given.config, "--data.root", old, "--output", root / "index")
        ids, width = pad(root / "index", given.rows)
        with served(root / "index") as link:
            users = [User(link, ids, uploads) for _ in range(USERS)]
            print(f"{len(ids):,} × {width:,} values, in milliseconds\n")
            print("| Job | First | Median | 95th percentile |\n|---|--:|--:|--:|")
            report("A click", [timed(users[0].click) for _ in range(REPEATS)])
            report("With four marks and two filters", [timed(users[0].refine) for _ in range(REPEATS)])
            report("An uploaded PNG of 1,024 pixels", [timed(users[0].upload) for _ in range(REPEATS)])
            report("The map", [timed(lambda: users[0].post("map", json={})) for _ in range(5)])
            errors = crowd(users, given.seconds, root)
    print(f"\nErrors: {errors.total()}", json.dumps(errors, indent=1) if errors else "")
    sys.exit(bool(errors))
