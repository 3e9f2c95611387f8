"""Large indexes: importing, opening, searching beside FAISS's flat index, appending, correcting and removing.

python benchmarks/index.py [ROWS ...]

The vectors are random, 128 wide. With --pictures, the index is pretrained.yaml's of 200 made-up pictures, padded with
made-up rows, and what is appended is 100 new pictures.
"""

import base64
import multiprocessing
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd
from PIL import Image

RANDOM, WIDTH, QUERIES = np.random.default_rng(), 128, 15
MOST_FOR_FAISS = 4_000_000  # It needs its own copy in memory.


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def row(name, value):
    print(f"| {name} | {value} |", flush=True)


def write_vectors(root, first, count):
    vectors = np.lib.format.open_memmap(root / "vectors.npy", "w+", "f4", (count, WIDTH))
    for start in range(0, count, 2**18):
        RANDOM.standard_normal(out=vectors[start : start + 2**18], dtype="f4")
    numbers = pd.Series(np.arange(first, first + count))
    table = {"id": "scan" + numbers.astype("string"), "patient": "P" + (numbers // 4).astype("string")}
    table |= {"age": RANDOM.integers(18, 90, count), "sex": pd.Categorical.from_codes(numbers // 4 % 2, ["F", "M"])}
    pd.DataFrame(table).to_csv(root / "table.csv", index=False)


def import_vectors(root, append=False):
    from medkin.commands.export import export

    options = {"data.table": root / "table.csv"}
    return seconds(lambda: export(root / "index", options=options, vectors=root / "vectors.npy", append=append))


def own_megabytes():
    """What the process holds beside the files that it maps."""
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return int(status["RssAnon"].split()[0]) // 1000


def importing(root):
    row("`export --vectors`", f"{import_vectors(root):.1f} s")


def searching(root):
    from medkin import Index

    before, start = own_megabytes(), time.perf_counter()
    index = Index.open(root / "index")
    row("`Index.open`", f"{time.perf_counter() - start:.2f} s, {own_megabytes() - before} MB")
    queries = RANDOM.standard_normal((QUERIES, WIDTH), "f4")
    row("The first `search_vectors`", f"{seconds(lambda: index.search_vectors(queries[0])):.2f} s")
    ours = median(seconds(lambda query=query: index.search_vectors(query)) for query in queries)
    row("Each later one", f"{ours * 1000:.0f} ms, with {own_megabytes()} MB in all beside the map")
    where = ["sex = F", "age > 60"]
    first, *later = (seconds(lambda query=query: index.search_vectors(query, where=where)) for query in queries)
    row("With two conditions", f"{first * 1000:.0f} ms at first, then {median(later) * 1000:.0f} ms")
    if len(index) <= MOST_FOR_FAISS:
        import faiss

        faiss.normalize_L2(vectors := np.load(root / "index/embeddings.npy"))
        (flat := faiss.IndexFlatIP(WIDTH)).add(vectors)
        pairs = []
        for query in RANDOM.standard_normal((QUERIES, 1, WIDTH), "f4"):
            time.sleep(0.2)  # FAISS's threads spin for a while after its search.
            pairs.append(
                [seconds(lambda q=query: index.search_vectors(q)), seconds(lambda q=query: flat.search(q, 10))]
            )
            assert index.search_vectors(query)["row"].tolist() == flat.search(query, 10)[1][0].tolist()
        ours, theirs = np.median(pairs, 0)
        row("In turns with FAISS", f"{ours * 1000:.0f} ms against {theirs * 1000:.0f} ms: {theirs / ours:.1f}x")


def changing(root, count):
    from medkin.commands.remove import remove

    write_vectors(root, count, 100)
    row("Appending 100", f"{import_vectors(root, append=True):.2f} s")
    write_vectors(root, count // 2, 100)
    row("Correcting 100", f"{import_vectors(root, append=True):.2f} s")
    row("Removing a patient", f"{seconds(lambda: remove(root / 'index', 'P7')):.2f} s")


def write_pictures(root, count):
    root.mkdir()
    for n in range(count):
        picture = Image.fromarray(RANDOM.integers(256, size=(8, 8), dtype="u1")).resize((256, 256), Image.BICUBIC)
        picture.save(root / f"{root.name}{n}.png")
    return {"data.root": root, "data.cache_dir": root.with_name("cache")}


def padding(root, count):
    """As in a real index of this size, 30,000 rows have a split."""
    from medkin.commands.export import export

    items = export(root / "index", options=write_pictures(root / "old", 200)).items
    embeddings, places = np.load(root / "index/embeddings.npy"), np.arange(count) % len(items)
    padded, numbers = items.iloc[places].reset_index(drop=True), pd.Series(np.arange(count)).astype("string")
    for name in ("id", "path", "patient", "case", "pixels"):
        padded[name] = padded[name].mask(padded.index >= len(items), numbers + padded[name])
    padded["sketch"] = pd.Series([base64.b64encode(RANDOM.bytes(258)).decode() for _ in range(count)], dtype="string")
    padded.assign(split=padded["split"].mask(padded.index >= 30_000)).to_parquet(root / "index/items.parquet")
    np.save(root / "index/embeddings.npy", embeddings[places])
    export(root / "index", options=write_pictures(root / "first", 1), append=True)  # This cuts the table into parts.


def appending_pictures(root):
    from medkin.commands.export import export

    small = write_pictures(root / "small", 10)
    export(root / "small_index", options=small)
    for name, folder in (("10", "small_index"), ("all", "index")):
        options = write_pictures(root / f"new_{name}", 100)
        taken = seconds(lambda folder=folder, options=options: export(root / folder, options=options, append=True))
        row(f"Appending 100 pictures to {name}", f"{taken:.2f} s")


def quietly(job, *arguments):
    from medkin.console import console

    console.quiet = True
    job(*arguments)


def in_a_new_process(job, *arguments):
    process = multiprocessing.get_context("spawn").Process(target=quietly, args=(job, *arguments))
    process.start()
    process.join()


if __name__ == "__main__":
    for count in [int(word) for word in sys.argv[1:] if word.isdecimal()] or [1_000_000]:
        print(f"\n| {count:,} rows | |\n|---|--:|")
        with tempfile.TemporaryDirectory() as scratch:
            if "--pictures" in sys.argv:
                in_a_new_process(padding, Path(scratch), count)
                in_a_new_process(appending_pictures, Path(scratch))
                continue
            write_vectors(Path(scratch), 0, count)
            in_a_new_process(importing, Path(scratch))
            in_a_new_process(searching, Path(scratch))
            in_a_new_process(changing, Path(scratch), count)
