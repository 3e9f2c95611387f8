import pytest

from medkin.model.model import Model
from medkin.model.parts import complete
from medkin.model.recipe import Recipe
from medkin.retrieval import Ranking


@pytest.fixture
def make_model():
    """Builds an untrained model of two classes from its backbones' specs."""

    def make(backbones, size=32, fusion="Concatenate", **recipe):
        parts = {"backbones": [complete(spec) for spec in backbones], "fusion": complete(fusion)}
        parts |= {"descriptors": [], "region": None, "classifier": None}
        return Model(Recipe(parts, Ranking().to_dict(), False, {"size": size}, 3, classes=["a", "b"], **recipe))

    return make
