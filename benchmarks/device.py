"""Training, descriptors and search on one device, each beside its peer. The device is a CUDA GPU if there is one.

python benchmarks/device.py FOLDER [--epochs 3] [--gallery 1000000]

FOLDER holds class folders of PNG or JPEG files.
"""

import argparse
import tempfile
import time
from pathlib import Path

import descriptors
import faiss
import lightning as L
import numpy as np
import timm
import torch
from PIL import Image

from medkin.commands.fit import fit
from medkin.console import console
from medkin.devices import default_device
from medkin.retrieval import top_k
from medkin.training import DataModule

DEVICE = default_device()


def seconds(job, warm=True):
    if warm:
        job()
    wait = torch.cuda.synchronize if DEVICE.type == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    job()
    wait()
    return time.perf_counter() - start


def report(job, peer, theirs, ours):
    print(f"| {job} | {peer} | {theirs:.4g} | {ours:.4g} | {theirs / ours:.1f}× |", flush=True)


class PlainLoop(L.LightningModule):
    """The usual recipe: timm's ResNet-18 in float32, on files decoded every epoch."""

    def __init__(self, classes):
        super().__init__()
        self.network = timm.create_model("resnet18.tv_in1k", pretrained=True, num_classes=classes)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch[0]), batch[1])

    def validation_step(self, batch):
        self.log("loss", self.training_step(batch))

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters(), 3e-4)


def decode(rows):
    pixels = np.stack([Image.open(path).convert("RGB").resize((224, 224), Image.BILINEAR) for path, _ in rows])
    return torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255, torch.tensor([label for _, label in rows])


def training(folder, epochs, scratch):
    data = DataModule(root=str(folder), cache_dir=f"{scratch}/listing", size=8)
    classes, workers = data.task.classes, torch.get_num_threads() if DEVICE.type == "cuda" else 0

    def loader(split):
        rows = [(item.path, classes.index(item.label)) for item in data.items(split).itertuples()]
        kept = {"num_workers": workers, "persistent_workers": workers > 0}
        return torch.utils.data.DataLoader(rows, 32, split == "train", collate_fn=decode, **kept)

    quiet = {
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    options = {"data.root": folder, "data.cache_dir": f"{scratch}/cache", "trainer.default_root_dir": scratch}
    # Whichever side ran first would pay for starting the device.
    torch.nn.Conv2d(3, 8, 3).to(DEVICE)(torch.rand(2, 3, 8, 8, device=DEVICE)).sum().backward()
    ours = seconds(lambda: fit("fusion.yaml", options | {"trainer.max_epochs": epochs, "trainer.devices": 1}), False)
    trainer = L.Trainer(max_epochs=epochs, devices=1, **quiet)
    theirs = seconds(lambda: trainer.fit(PlainLoop(len(classes)), loader("train"), loader("val")), False)
    report(f"`fusion.yaml`, {epochs} epochs, cold cache, s", "ResNet-18 in a plain loop", theirs, ours)


def describing(folder):
    for name, (mode, descriptor, peer) in descriptors.CASES.items():
        if peer and mode == "L" and isinstance(descriptor, torch.nn.Module):
            pictures = descriptors.load(folder, mode, 299)
            images = (torch.from_numpy(pictures)[:, None] / 255).repeat(8, 1, 1, 1).to(DEVICE)
            ours = seconds(lambda part=descriptor, images=images: part.to(DEVICE)(images))
            theirs = seconds(lambda peer=peer, pictures=pictures: list(map(peer, pictures)), False) / len(pictures)
            each = ours / len(images)
            report(f"`{name}`, ms an image in batches of {len(images)}", "scikit-image", 1e3 * theirs, 1e3 * each)


def searching(rows):
    queries, gallery = torch.randn(256, 256), torch.randn(rows, 256)
    placed = queries.to(DEVICE), gallery.to(DEVICE)
    for measure, metric in (("rdbsm", "Canberra"), ("cosine", "INNER_PRODUCT")):
        job = f"{measure}, 256 queries of {rows:,} × 256, s"
        flat = faiss.IndexFlat(256, getattr(faiss, f"METRIC_{metric}"))
        flat.add(gallery.numpy())
        theirs = seconds(lambda flat=flat: flat.search(queries.numpy(), 10), warm=measure == "cosine")
        ours = seconds(lambda measure=measure: top_k(*placed, 10, measure))
        report(job, f"FAISS {metric}, CPU", theirs, ours)
    report(job, "torch's product and `topk`", seconds(lambda: (placed[0] @ placed[1].T).topk(10)), ours)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--gallery", type=int, default=1_000_000)
    arguments = parser.parse_args()
    console.quiet = True
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else "No CUDA GPU: these are the CPU's figures.")
    print("\n| Job | Peer | Peer | medkin | Ratio |\n|---|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as temporary:
        training(arguments.folder, arguments.epochs, temporary)
    describing(arguments.folder)
    searching(arguments.gallery)
