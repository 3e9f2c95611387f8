"""Boxes on the slices of DICOM series."""

import numpy as np
import pandas as pd
import pytest

from medkin.commands.export import export


def test_a_box_stays_on_its_slice_and_a_lone_query_is_seen_as_its_series(tmp_path, write_series):
    rows = []
    for n in range(8):
        values = np.random.default_rng(n).integers(100, 900, (4, 24, 24)).astype("u2")
        folder = tmp_path / f"data/p{n}"
        write_series(folder, values, ImageOrientationPatient=[-1, 0, 0, 0, -1, 0], PatientID=f"p{n}")
        rows.append((str(sorted(folder.iterdir())[1]), "ab"[n % 2], 2 + n, 3, 8, 6))
    pd.DataFrame(rows, columns=["path", "label", "x", "y", "w", "h"]).to_csv(tmp_path / "t.csv", index=False)
    options = {"data.root": tmp_path / "data", "data.table": tmp_path / "t.csv", "data.box": [*"xywh"], "data.size": 24}
    options |= {"model.backbones": [], "model.descriptors": ["Place", {"class_path": "GLCM", "view": "region"}]}
    index = export(tmp_path / "index", config="lesion.yaml", options=options)
    boxed = index.items.dropna(subset="left")
    assert (len(index), len(boxed)) == (32, 8)
    assert boxed["right"].iloc[0] == pytest.approx(1 - 2 / 24)  # The series is turned by half a circle.
    first = index.search(rows[3][0], box=rows[3][2:]).iloc[0]
    assert (first["id"], first["is_query"], first["score"]) == (boxed["id"].iloc[3], True, pytest.approx(1, abs=1e-5))
