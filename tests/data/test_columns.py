import json

import numpy as np
import pandas as pd
import pytest
import torch

from medkin.data.columns import encode_columns, fit_columns
from medkin.errors import UserError


def frame(label="a", **columns):
    items = pd.DataFrame({f"column:{name}": cells for name, cells in columns.items()})
    return items.assign(label=label, source=range(len(items)))


def test_encoding_worked_out_on_paper():
    coding = json.loads(json.dumps(fit_columns(frame(age=["40", "60", None, None], sex=["F", "f", "F", "M"]))))
    assert (list(coding), coding["sex"]["categories"]) == (["age", "sex"], ["f", "m"])
    encoded = encode_columns(frame(age=["70", None, "45"], sex=["M", None, "other"]), coding)
    torch.testing.assert_close(encoded, torch.tensor([[2, 0, 1], [0, 0.75, 0.25], [-0.5, 0.75, 0.25]]))


def test_no_columns_a_constant_and_no_values():
    items = frame(age=["5", "5"])
    assert encode_columns(items, {}).shape == (2, 0)
    assert encode_columns(items, fit_columns(items)).tolist() == [[0], [0]]
    assert encode_columns(frame(age=[None]), fit_columns(items)).tolist() == [[0]]


def test_a_volume_counts_once_however_many_slices():
    items = frame(age=["10", "10", "10", "30"]).assign(source=[0, 0, 0, 1])
    assert fit_columns(items) == {"age": {"mean": 20, "deviation": 10}}


@pytest.mark.parametrize(
    ("items", "message"),
    [
        (frame(["HGG"] * 8 + ["LGG"] * 2, age=["50"] * 6 + [None] * 4), "age is missing for 2 of 2 .* LGG"),
        (frame(["a"] * 100 + ["b"] * 100, age=["50"] * 160 + [None] * 40), "age is missing for 40 of 100 .* b"),
        (frame(name=list("abcde")), "name has 5 categories"),
        (frame(ward=[f"w{i}" for i in range(40)] * 2), "ward has 40 categories"),
        (frame(age=[None, None]), "age has no value"),
    ],
)
def test_columns_that_tell_or_teach_nothing_are_refused(items, message):
    with pytest.raises(UserError, match=message):
        fit_columns(items)


def test_gaps_that_fall_at_random_are_accepted():
    rng = np.random.default_rng(0)
    for _ in range(20):
        items = frame(rng.choice(["a", "b", "c"], 60), age=rng.choice(["40", "50", None], 60))
        assert list(fit_columns(items)) == ["age"]


def test_new_data_must_give_the_same_kind_of_column():
    coding = fit_columns(frame(age=["40", "60"]))
    with pytest.raises(UserError, match="age holds 'old'"):
        encode_columns(frame(age=["old"]), coding)
    with pytest.raises(UserError, match="takes the column age"):
        encode_columns(frame(sex=["F"]), coding)
