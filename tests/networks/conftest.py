from dataclasses import asdict

import pytest

from medkin.data.options import DataOptions
from medkin.io.channels import RGB
from medkin.model.model import Model
from medkin.model.parts import complete
from medkin.model.recipe import Recipe
from medkin.retrieval import Ranking
from medkin.tasks.multiclass import MultiClass


@pytest.fixture
def make_model():
    """Builds an untrained model of two classes from its backbones' specs."""

    def make(backbones, size=32, fusion="Concatenate", mirror=False):
        parts = {"backbones": [complete(spec) for spec in backbones], "fusion": complete(fusion)}
        parts |= {"descriptors": [], "region": None, "classifier": None}
        data = asdict(DataOptions(size=size))
        model = Model(Recipe(parts, Ranking(), False, data, RGB, MultiClass(classes=("a", "b"))))
        model.averages_mirror.fill_(mirror)
        return model

    return make
