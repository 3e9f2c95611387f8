"""Every shipped config on real data, through the command line and from a cold cache, on the default device.

python benchmarks/configs.py DATA [CONFIG:SET ...] [--seeds 0 1 2] [--keep FOLDER] [--trainer.NAME=VALUE ...]

DATA holds the sets that SETS names, each with its table, and SqueezeNet's weights as squeezenet1_1.pth. The time is the
whole `fit`, whose model `test` then scores, or the whole `crossval`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FINDINGS = "[normal, diabetes, glaucoma, cataract, amd, hypertension, myopia, other]"
SETS = {
    "brats2018": {"data.table": "brats2018/splits.csv"},
    "cardiac": {
        "data.table": "cardiac/labels.csv",
        "data.modalities": "[ED, ES]",
        "data.mask_pattern": "{stem}_seg.nii.gz",
    },
    "corel1k": {},
    "cxr": {"data.table": "cxr/splits.csv"},
    "fundus": {"data.table": "fundus/labels.csv", "data.target": FINDINGS, "data.unit": "patient"},
    "oct": {"data.table": "oct/splits.csv"},
    "pneumoniamnist.npz": {},
    "tumours": {
        "data.table": "tumours/splits.csv",
        "data.box": "[x, y, width, height]",
        "fold_column": "fold",
        "gallery": "train",
    },
}
CROSS_VALIDATED = ("cardiac", "tumours")
JOBS = {
    "brats2018": ["denception_brats", "denception_brats_paper"],
    "oct": ["instant", "fusion", "denception_oct", "denception_descriptors"],
    "cxr": [
        *("instant", "fusion", "fusion_large", "deep_rnn_mksift", "vesselness_forest"),
        *("rdbsm_resnet_squeezenet", "fusion_resnet_squeezenet"),
    ],
    "corel1k": ["colour_nmi", "rdbsm_colour_texture"],
    "fundus": ["fusion"],
    "tumours": ["lesion"],
    "cardiac": ["radiomics"],
}
SCORES = ("accuracy", "auroc", "precision@10", "map", "coverage@10")


def medkin(command, options, data, scratch):
    """Runs one command in the data's folder. Returns its seconds."""
    words = [sys.executable, "-m", "train", command, *(f"--{name}={value}" for name, value in options.items())]
    start = time.perf_counter()
    with (scratch / f"{command}.log").open("w") as log:
        environment = os.environ | {"MEDKIN_CACHE": str(scratch / "cache")}
        done = subprocess.run(words, cwd=data, env=environment, stdout=log, stderr=log, check=False)
    if done.returncode:
        sys.exit((scratch / f"{command}.log").read_text())
    return time.perf_counter() - start


def measure(config, name, seed, given, data, scratch):
    """The seconds and the scores."""
    options = {"config": f"{config}.yaml", "data.root": name, "seed_everything": seed} | SETS[name] | given
    if "squeezenet" in config:
        options["model.backbones.1.weights"] = "squeezenet1_1.pth"
    if name in CROSS_VALIDATED:
        seconds = medkin("crossval", options | {"data.split_seed": seed, "output": scratch / "folds"}, data, scratch)
        return seconds, json.loads((scratch / "folds/scores.json").read_text())
    seconds = medkin("fit", options | {"trainer.default_root_dir": scratch / "runs"}, data, scratch)
    medkin("test", {"ckpt_path": next(scratch.rglob("best.ckpt")), "output": scratch / "scores.json"}, data, scratch)
    return seconds, json.loads((scratch / "scores.json").read_text())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("jobs", nargs="*", default=[f"{config}:{name}" for name in JOBS for config in JOBS[name]])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--keep", type=Path, help="where to leave each run and its log")
    arguments, others = parser.parse_known_args()
    given = dict(word.removeprefix("--").split("=", 1) for word in others)
    print(f"| Data | Config | Seed | {' | '.join(SCORES)} | Seconds |\n|---|---|{'--:|' * (len(SCORES) + 2)}")
    for job in arguments.jobs:
        config, name = job.split(":")
        for seed in arguments.seeds:
            with tempfile.TemporaryDirectory() as temporary:
                scratch = (arguments.keep or Path(temporary)).resolve() / f"{config}_{name}_{seed}"
                scratch.mkdir(parents=True)
                seconds, scores = measure(config, name, seed, given, arguments.data, scratch)
            figures = " | ".join(f"{scores[score]:.4f}" if score in scores else "" for score in SCORES)
            print(f"| {name} | `{config}.yaml` | {seed} | {figures} | {seconds:.1f} |", flush=True)
