"""Every command and public function, on a small folder of made-up images and on a large one.

python benchmarks/commands.py [--images 100 10000]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

SMALL = "--data.size 64"
BEST = "--ckpt_path checkpoints/fusion/version_0/best.ckpt"
COMMANDS = {
    "`check`, cold cache": f"check --data.root images {SMALL}",
    "`fit`, `fusion.yaml`, 1 epoch": f"fit --config fusion.yaml --data.root images {SMALL} --trainer.max_epochs 1",
    "`validate`": f"validate {BEST}",
    "`test`": f"test {BEST}",
    "`predict`": f"predict {BEST} --output predictions.csv",
    "`export`": f"export {BEST} --output index",
    "`export --append`, nothing new": f"export {BEST} --output index --append true",
    "`search`, one image": "search --index index --query images/0/0.png",
    "`compare`": "compare --index index --output report",
    "`describe`, GLCM and LBP": "describe --data.root images --features glcm lbp --output features.csv",
    "`crossval`, colour and texture": f"crossval --config rdbsm_colour_texture --data.root images {SMALL} --output cv",
    "`onnx`": f"onnx {BEST} --output model.onnx",
    "`--help`": "--help",
}
PROGRAMS = {
    "`load_image`, each file": "import medkin, glob; [medkin.load_image(p) for p in glob.glob('images/*/*')]",
    "`load_model(...).embed`, the folder": "import medkin; medkin.load_model('index/model.ckpt').embed('images')",
    "`Index.open(...).search`, one class": "import medkin; medkin.Index.open('index').search('images/0')",
    "`import torch, timm`": "import torch, timm",
}


def make_images(root, count):
    """Four classes of noise, each with its own grain."""
    random = np.random.default_rng(0)
    for n in range(count):
        (root / str(n % 4)).mkdir(parents=True, exist_ok=True)
        grain = Image.fromarray(random.integers(256, size=(8 + 4 * (n % 4),) * 2, dtype="u1"))
        grain.resize((96, 96)).save(root / str(n % 4) / f"{n}.png")


def measure(words, folder):
    """Seconds and peak megabytes, start-up included."""
    start, environment = time.perf_counter(), os.environ | {"MEDKIN_CACHE": str(folder / "cache")}
    process = subprocess.Popen([sys.executable, *words], cwd=folder, env=environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(words)} failed")
    return f"{time.perf_counter() - start:.1f} | {usage.ru_maxrss / 1024:,.0f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--images", type=int, nargs="+", default=[100, 10_000])
    counts = parser.parse_args().images
    jobs = {name: ["-m", "train", *line.split()] for name, line in COMMANDS.items()}
    jobs |= {name: ["-c", program] for name, program in PROGRAMS.items()}
    print(
        "| Job |" + "".join(f" {count:,} images, s | MB |" for count in counts) + "\n|---|" + "--:|--:|" * len(counts)
    )
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / str(count) for count in counts]
        for folder, count in zip(folders, counts, strict=True):
            make_images(folder / "images", count)
        for name, words in jobs.items():
            print(f"| {name} | {' | '.join(measure(words, folder) for folder in folders)} |", flush=True)
