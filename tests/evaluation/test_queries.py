"""Each epoch's retrieval scores take a sample of many queries."""

import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

from medkin.evaluation import queries
from medkin.evaluation.scores import evaluate
from medkin.inference.outputs import Outputs
from medkin.retrieval import Ranking
from medkin.tasks.multiclass import MultiClass
from medkin.training.retrieval_callback import RetrievalCallback

EUCLIDEAN = Ranking("euclidean")


@pytest.fixture
def searches(monkeypatch):
    """The queries and gallery items of each search, when at most 100 query."""
    sizes, top_k = [], Ranking.top_k

    def spy(self, asked, gallery, k):
        sizes.append((len(asked.embeddings), len(gallery.embeddings)))
        return top_k(self, asked, gallery, k)

    monkeypatch.setattr(queries, "MOST_QUERIES", 100)
    monkeypatch.setattr(Ranking, "top_k", spy)
    return sizes


def clusters(*sizes):
    labels = np.arange(len(sizes)).repeat(sizes)
    return Outputs(
        pd.DataFrame({"label": labels, "patient": range(len(labels))}), torch.tensor(labels)[:, None].float()
    )


def test_a_sample_asks_the_whole_gallery_and_stands_for_every_class(searches):
    scores = evaluate(clusters(900, 97, 3), MultiClass(), [EUCLIDEAN])
    assert searches == [(100, 1000)]
    assert scores["precision@10"] == scores["ceiling/precision@10"] == pytest.approx((997 + 3 * 0.2) / 1000)
    assert scores["balanced_precision@10"] == pytest.approx(2.2 / 3)
    assert scores["chance/precision@10"] == pytest.approx((900 * 899 + 97 * 96 + 3 * 2) / (1000 * 999))


def test_the_sample_does_not_grow_with_the_classes_and_has_no_unlabelled_item(searches):
    assert not len(queries.sample_queries(torch.full((5,), -1))[0])
    labels = torch.cat([torch.arange(500), torch.full((500,), -1)])
    rows, _ = queries.sample_queries(labels)
    assert len(rows.unique()) == 100 and (labels[rows] >= 0).all()


def test_final_scores_and_small_splits_take_every_query(searches):
    outputs = clusters(150, 150)
    outputs.embeddings += torch.randn(300, 1, generator=torch.Generator().manual_seed(0))

    def exact(some):
        nearest = (some.embeddings - some.embeddings.T).abs().argsort(1)[:, 1:11].numpy()
        labels = some.items["label"].to_numpy()
        return pytest.approx((labels[nearest] == labels[:, None]).mean())

    few = outputs.take(np.arange(300) % 3 == 0)
    assert evaluate(outputs, MultiClass(), [EUCLIDEAN], final=True)["precision@10"] == exact(outputs)
    assert evaluate(few, MultiClass(), [EUCLIDEAN])["precision@10"] == exact(few)


def test_the_callbacks_sample_ignores_batches_their_order_and_padding(searches):
    class Module(L.LightningModule):
        def validation_step(self, batch):
            return batch

    points = [(x, n % 3, n) for n, x in enumerate(torch.randn(300, 4, generator=torch.Generator().manual_seed(0)))]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = L.Trainer(callbacks=[RetrievalCallback(["euclidean"])], **quiet)
    alone = trainer.validate(Module(), DataLoader(points, 300), verbose=False)
    as_two_processes = points[::2] + points[1::2] + points[:1]
    assert trainer.validate(Module(), DataLoader(as_two_processes, 37), verbose=False) == alone
    assert searches == [(100, 300)] * 2
