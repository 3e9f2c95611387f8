"""Running a model over items, with the batches shared between the processes."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from medkin.console import listing, progress
from medkin.distributed import gather, rank, world_size
from medkin.errors import UserError
from medkin.inference.inputs import Inputs, batches, unpack
from medkin.inference.outputs import Outputs
from medkin.model.model import Model, float32_inference
from medkin.networks.fusion import Features

EMBEDDINGS_AT_ONCE = 4096


def over_batches(model: Model, inputs: Inputs, job: Callable[..., Features]) -> Features:
    """`job(images, fixed)` for every item, on the CPU. Processes take whole batches in turn, so none is padded."""
    everything = batches(np.arange(len(inputs)), inputs.batch_size)
    with float32_inference(model):
        done = [
            {name: values.cpu() for name, values in job(*unpack(inputs[rows], model.device)).items()}
            for rows in progress(everything[rank() :: world_size()], "Embedding")
        ]
    by_rank = gather(done)
    ordered = [by_rank[i % len(by_rank)][i // len(by_rank)] for i in range(len(everything))]
    return {name: torch.cat([part[name] for part in ordered]) for name in ordered[0]}


def embed_items(model: Model, inputs: Inputs) -> Tensor:
    return over_batches(model, inputs, lambda *batch: {"embeddings": model(*batch).float()})["embeddings"]


def fuse(model: Model, features: Features) -> Tensor:
    """The embeddings, on the CPU, from every branch's features."""
    chunks = zip(*(values.split(EMBEDDINGS_AT_ONCE) for values in features.values()), strict=True)
    with float32_inference(model):
        parts = ({name: x.to(model.device) for name, x in zip(features, chunk, strict=True)} for chunk in chunks)
        return torch.cat([model.fusion(part).float().cpu() for part in parts])


def with_predictions(model: Model, items: pd.DataFrame, embeddings: Tensor) -> Outputs:
    if (broken := ~embeddings.isfinite().all(1)).any():
        raise UserError(
            f"The model gives NaN or infinity for {listing(items['id'][broken.numpy()], 3)}. "
            "If training diverged, lower --model.lr."
        )

    def run(head: Callable[[Tensor], Tensor | None]) -> Tensor | None:
        with float32_inference(model):
            parts = [head(chunk.to(model.device)) for chunk in embeddings.split(EMBEDDINGS_AT_ONCE)]
        return None if parts[0] is None else torch.cat([part.cpu() for part in parts if part is not None])

    two_heads = model.head and model.classifier and model.finished
    return Outputs(items, embeddings, run(model.predictions), run(model.network_predictions) if two_heads else None)


def infer(model: Model, inputs: Inputs) -> Outputs:
    return with_predictions(model, inputs.items, embed_items(model, inputs))
