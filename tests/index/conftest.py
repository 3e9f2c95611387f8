import numpy as np
import pandas as pd
import pytest

from medkin.commands.export import export
from medkin.index import files, writing


@pytest.fixture
def small_parts(monkeypatch):
    """A few rows then fill several parts."""
    monkeypatch.setattr(writing, "PART_ROWS", 8)
    monkeypatch.setattr(writing, "GROUP_ROWS", 3)


@pytest.fixture
def imported(tmp_path, monkeypatch):
    """Exports vectors with a table of these columns. The ids are v0, v1 and so on, unless they are given."""
    monkeypatch.setattr(files.gc, "collect", lambda: None)

    def make(vectors, columns=None, name="index", options=None, **arguments):
        np.save(tmp_path / "vectors.npy", vectors)
        table = {"id": [f"v{n}" for n in range(len(vectors))]} | dict({} if columns is None else columns)
        pd.DataFrame(table).to_csv(tmp_path / "table.csv", index=False)
        options = {"data.table": tmp_path / "table.csv"} | (options or {})
        return export(tmp_path / name, options=options, vectors=tmp_path / "vectors.npy", **arguments)

    return make
