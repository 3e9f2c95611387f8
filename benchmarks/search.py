"""Exact top-10 search, beside FAISS's flat index on the same threads.

python benchmarks/search.py [INDEX/embeddings.npy ...]
python benchmarks/search.py --small
python benchmarks/search.py --memory
"""

import argparse
import tempfile
import threading
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import normalize

from medkin.retrieval import Embedded, Ranking, score_queries, search, top_k

COUNTS = (1, 256, 10_000)
SMALL = ((200, 64), (1400, 128), (1000, 1000), (1400, 2300), (5000, 512))
LARGE = ((100_000, 30), (100_000, 256), (20_000, 2048))


def seconds(job):
    """The best of up to 500 runs, or of as many as start within a fifth of a second."""
    times = []
    while len(times) < 500 and sum(times) < 0.2:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def close_together(count, centres):
    """Unit vectors near one of a few centres, as a classifier's are: the best cosines differ by about 1e-4."""
    noise = torch.randn(count, centres.shape[1])
    return normalize(centres[torch.randint(len(centres), (count,))] + 0.15 * noise)


def compare(name, queries, gallery, measures):
    import faiss

    faiss.omp_set_num_threads(torch.get_num_threads())
    canberra, product = (
        faiss.IndexFlat(gallery.shape[1], m) for m in (faiss.METRIC_Canberra, faiss.METRIC_INNER_PRODUCT)
    )
    canberra.add(gallery.numpy())
    product.add(gallery.numpy())
    for count in COUNTS:
        some = queries[:count]
        # FAISS's Canberra takes each query by itself, and would need many minutes for them all.
        sample, peers = some[: torch.get_num_threads() * max(2, 2**26 // gallery.numel())], {}
        if "rdbsm" in measures:
            peers["Canberra"] = seconds(lambda x=sample: canberra.search(x.numpy(), 10)) * count / len(sample)
        if measures != ["rdbsm"]:
            peers["inner product"] = seconds(lambda x=some: product.search(x.numpy(), 10))
        for measure in measures:
            ours = seconds(lambda x=some, measure=measure: top_k(x, gallery, 10, measure))
            peer = "Canberra" if measure == "rdbsm" else "inner product"
            print(
                f"| {name} | {len(gallery):,} × {gallery.shape[1]:,} | {count:,} | {measure} | {peer} "
                f"| {peers[peer] * 1e3:,.4f} | {ours * 1e3:,.4f} | {peers[peer] / ours:.2f} |",
                flush=True,
            )


def speed(files, galleries):
    measures = ["rdbsm", "tanimoto", "cosine"]
    search.PLAIN_TERMS["cpu"] = 0  # As in a process that has been searching for a while.
    start = time.perf_counter()
    top_k(torch.randn(64, 8), torch.randn(256, 8))
    loading = time.perf_counter() - start
    print(f"{torch.get_num_threads()} threads. Loading or compiling the kernel took {loading:.1f} s.\n")
    for measure in measures:
        for count in (1, 64):
            top_k(torch.randn(count, 8), torch.randn(256, 8), 10, measure)
    print("| Vectors | Gallery | Queries | Measure | FAISS metric | FAISS, ms | medkin, ms | Ratio |")
    print("|---|---|--:|---|---|--:|--:|--:|")
    for rows, n in galleries:
        queries, gallery = torch.randn(max(COUNTS), n), torch.randn(rows, n)
        compare("dense", queries, gallery, measures)
        compare("half zero", queries.relu(), gallery.relu(), ["rdbsm"])
        if (rows, n) in SMALL:
            centres = torch.randn(4, n)
            compare("close together", close_together(max(COUNTS), centres), close_together(rows, centres), ["cosine"])
    for file in files:
        gallery = torch.from_numpy(np.load(file)).float()
        name = file.parent.name if file.stem == "embeddings" else file.stem
        compare(name, gallery[torch.randint(len(gallery), (max(COUNTS),))], gallery, measures)


def search_a_memory_map(file):
    with warnings.catch_warnings(action="ignore"):  # torch warns of any read-only array.
        gallery = torch.from_numpy(np.load(file, mmap_mode="r"))
    for count in (1, 256):
        top_k(torch.randn(count, 256), gallery)


def score_all_against_all():
    items = Embedded(torch.randn(100_000, 128), torch.randint(10, (100_000,)), torch.randint(5000, (100_000,)))
    score_queries(Ranking(), items, items)


def measured(job, *arguments):
    """Seconds, and the process's megabytes before and at the peak. A memory map's pages are the system's to drop."""

    def megabytes():
        return int(Path("/proc/self/status").read_text().split("RssAnon:")[1].split()[0]) / 1024

    def watch():
        while not done.wait(0.002):
            seen.append(megabytes())

    seen, done, start = [megabytes()], threading.Event(), time.perf_counter()
    threading.Thread(target=watch, daemon=True).start()
    job(*arguments)
    done.set()
    return time.perf_counter() - start, seen[0], max(seen)


def memory():
    print("| Job | Seconds | Working memory, MB | Whole process, MB |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "embeddings.npy"
        for part in np.split(np.lib.format.open_memmap(file, "w+", np.float32, (1_000_000, 256)), 100):
            part[:] = torch.randn(part.shape).numpy()
        jobs = {
            "1 and 256 queries on a memory map of 1,000,000 × 256": (search_a_memory_map, file),
            "100,000 × 128 scored against each other": (score_all_against_all,),
        }
        for name, job in jobs.items():
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                taken, before, peak = fresh.submit(measured, *job).result()
            print(f"| {name} | {taken:.1f} | {peak - before:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("embeddings", nargs="*", type=Path, help="real embeddings, whose own rows are the queries")
    parser.add_argument("--small", action="store_true", help="leave out the large galleries")
    parser.add_argument("--memory", action="store_true", help="measure the memory of two large jobs instead (Linux)")
    options = parser.parse_args()
    torch.manual_seed(0)
    if options.memory:
        memory()
    else:
        speed(options.embeddings, SMALL if options.small else SMALL + LARGE)
