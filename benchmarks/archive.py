"""From a folder with no labels to each picture's ten nearest, beside timm's ResNet-18 and FAISS. Each is a process.

python benchmarks/archive.py FOLDER TABLE

TABLE is a CSV of `path`, `label` and perhaps `patient`. It only scores the hits, less the query's own patient.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

PEER = """
import sys, numpy as np, timm, torch
from pathlib import Path
from PIL import Image
model = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=0).eval()
prepare = timm.data.create_transform(224, crop_pct=1, crop_mode="squash")
paths = sorted(Path(sys.argv[1]).iterdir())
with torch.inference_mode():
    batches = (paths[start : start + 32] for start in range(0, len(paths), 32))
    found = [model(torch.stack([prepare(Image.open(path).convert("RGB")) for path in some])) for some in batches]
np.save(sys.argv[2], torch.cat(found))
"""


def seconds(*words, cache):
    start = time.perf_counter()
    subprocess.run([sys.executable, *words], check=True, capture_output=True, env=os.environ | {"MEDKIN_CACHE": cache})
    return time.perf_counter() - start


def precision(vectors, table):
    import faiss

    faiss.normalize_L2(vectors)
    labels, patients = table["label"].to_numpy(), table["patient"].to_numpy()
    rows = faiss.knn(vectors, vectors, 10 + int(table["patient"].value_counts().max()), faiss.METRIC_INNER_PRODUCT)[1]
    return np.mean([labels[own[patients[own] != patients[n]][:10]] == labels[n] for n, own in enumerate(rows)])


if __name__ == "__main__":
    table = pd.read_csv(sys.argv[2], dtype=str)
    table["patient"] = table.get("patient", table["path"])
    with tempfile.TemporaryDirectory() as scratch:
        (flat := Path(scratch, "flat")).mkdir()
        for n, path in enumerate(table["path"]):
            shutil.copy(Path(sys.argv[1], path), flat / f"scan{n:06}{Path(path).suffix}")
        cache, index, theirs = (f"{scratch}/{name}" for name in ("cache", "index", "peer.npy"))
        for name, file, words in (
            ("medkin", f"{index}/embeddings.npy", ("-m", "train", "export", "--data.root", flat, "--output", index)),
            ("ResNet-18", theirs, ("-c", PEER, flat, theirs)),
        ):
            taken = seconds(*words, cache=cache)
            print(f"| {name} | {precision(np.load(file), table):.3f} | {taken:.1f} s |")
