import lightning as L
import numpy as np
import pandas as pd
import pytest
import torch
from torch.utils.data import DataLoader

from medkin.evaluation.scores import evaluate, head_scores
from medkin.evaluation.sides import embedded
from medkin.inference.outputs import Outputs
from medkin.retrieval import Ranking
from medkin.tasks.multiclass import MultiClass
from medkin.training.retrieval_callback import RetrievalCallback

TWO = MultiClass(classes=("a", "b"))


def outputs_of(**columns):
    return Outputs(pd.DataFrame(columns), torch.ones(len(columns["patient"]), 1))


def hits(queries, gallery):
    return [row[row >= 0].tolist() for row in Ranking().top_k(*embedded(queries, gallery, None))[1]]


@pytest.mark.parametrize("column", ["copy", "group"])
def test_eleven_copies_under_other_patients_are_not_hits(column):
    # On a line, each picture's nearest other picture is of the other class.
    pictures = np.arange(66) // 11
    items = pd.DataFrame({"label": [*"ab" * 3], column: [*"uvwxyz"]}).iloc[pictures].assign(patient=range(66))
    scores = evaluate(
        Outputs(items, torch.tensor(pictures)[:, None].float()), MultiClass(), [Ranking("euclidean")], True
    )
    assert scores["precision@10"] == 0
    assert scores["chance/precision@10"] == pytest.approx(22 / 55)


def test_a_missing_copy_or_group_ties_nothing():
    outputs = outputs_of(label="a", patient=[*"pqrst"], copy=["x", "x", None, None, None], group=[None] * 3 + ["p"] * 2)
    assert hits(outputs, outputs) == [[2, 3, 4], [2, 3, 4], [0, 1, 3, 4], [0, 1, 2], [0, 1, 2]]


def test_another_gallery_is_numbered_alike_with_or_without_the_columns():
    queries = outputs_of(label="a", patient=[*"pq"], copy=["x", "y"], group=["g", "h"])
    gallery = outputs_of(label="a", patient=[*"rsp"], copy=["y", None, None], group=["i", "g", "g"])
    assert hits(queries, gallery) == [[0], [1, 2]]
    assert hits(queries, outputs_of(label="a", patient=[*"rsp"])) == [[0, 1], [0, 1, 2]]


def test_a_case_is_a_copy_only_if_every_slice_is():
    copies = ["blank", "x", "x", "blank", "blank", "y", "blank", None, "blank", None]
    cases = outputs_of(label="a", patient=[*"ppqqrrsstt"], case=[*"ppqqrrsstt"], copy=copies).by_case()
    assert hits(cases, cases) == [[2, 3, 4], [2, 3, 4], [0, 1, 3, 4], [0, 1, 2, 4], [0, 1, 2, 3]]
    plain = outputs_of(label="a", patient=[*"pq"], case=[*"pq"], copy=None).by_case()
    assert hits(plain, plain) == [[1], [0]]


def test_patients_tied_by_copies_count_once_in_an_interval():
    items = pd.DataFrame({"label": "a", "patient": range(40), "group": [*"wxyz"] * 10})
    predictions = torch.tensor([[1.0, 0]] * 40)
    assert head_scores(Outputs(items, predictions, predictions), TWO, True)["accuracy_low"] == pytest.approx(
        0.025**0.25
    )


@pytest.mark.parametrize(
    "copies",
    [["x", "x", np.nan, np.nan], ["x", "x", "", ""], pd.Series(["x", "x", None, None]), torch.tensor([0, 0, -1, -1])],
    ids=["nan", "empty", "series", "tensor"],
)
def test_the_callback_takes_copies(copies):
    class Module(L.LightningModule):
        def validation_step(self, batch):
            embeddings = torch.tensor([[0.0], [0], [5], [6]])
            return {"embeddings": embeddings, "labels": [0, 0, 1, 1], "ids": batch, "copies": copies}

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    trainer = L.Trainer(callbacks=[RetrievalCallback(["euclidean"], k=1)], **quiet)
    [scores] = trainer.validate(Module(), DataLoader(range(4), batch_size=4), verbose=False)
    assert scores["val/euclidean/precision@1"] == 0.5
