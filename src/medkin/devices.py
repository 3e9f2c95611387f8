"""The device that work runs on where no Trainer chooses one, and the line that names it."""

import os

import torch

CPU = torch.device("cpu")


def default_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def usable_threads() -> int:
    """torch's threads or, under torchrun, which sets those to 1, this process's share of the cores."""
    threads = torch.get_num_threads()
    if threads > 1 or "TORCHELASTIC_RUN_ID" not in os.environ:
        return threads
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // int(os.environ.get("LOCAL_WORLD_SIZE", 1)))


def devices_line(device: torch.device, precision: str = "float32", per_node: int = 1, nodes: int = 1) -> str:
    if device.type == "cuda":
        present = torch.cuda.device_count()
        used = f"{per_node} of {present} CUDA GPUs" if present > 1 else "1 CUDA GPU"
    elif device.type == "cpu":
        used = f"the CPU, in {per_node} processes" if per_node > 1 else "the CPU"
    else:
        used = device.type
    if nodes > 1:
        used += f", on each of {nodes} nodes"
    return f"Device: {used}. Precision: {precision}."
