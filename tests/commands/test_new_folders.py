"""How a checkpoint reads the folders of data that it was not fitted on."""

import shlex

import numpy as np
import pytest
from PIL import Image

from medkin.commands import scoring
from medkin.commands.fit import fit
from medkin.errors import UserError


@pytest.fixture
def write(tmp_path):
    draw = np.random.default_rng(0)

    def make(name, paths):
        for path in (tmp_path / name / path for path in paths):
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(draw.integers(0, 256, (32, 32), np.uint8)).save(path)
        return {"data.root": tmp_path / name}

    return make


def fitted(data):
    options = {"data.size": 32, "trainer.default_root_dir": data["data.root"].parent}
    return fit("vesselness_forest.yaml", data | options) / "best.ckpt"


def test_coded_classes_are_found_in_one_split(write):
    codes = [f"C{n}" for n in range(341, 352)]
    data = write("a", (f"{split}/{code}/{n}.png" for split in ("train", "test") for code in codes for n in range(3)))
    checkpoint = fitted(data)
    assert scoring.test(checkpoint, {"data.root": data["data.root"] / "test"})["items"] == 33
    with pytest.raises(UserError, match=r"no label to score.*--data\.target folder"):
        scoring.test(checkpoint, write("b", (f"D{code}/1.png" for code in codes)))


def test_classes_and_the_runs_patients_are_found_among_few_patients(write):
    def paths(patients):
        return (f"{patient}/{label}/{n}.png" for patient in patients for label in "01" for n in range(2))

    checkpoint = fitted(write("a", [*paths(f"train/{n}" for n in range(8863, 8873)), *paths(["test/9001"])]))
    assert scoring.test(checkpoint, write("b", paths([10253, 10254])))["items"] == 8
    assert scoring.test(checkpoint, write("c", paths([10253, 8863])))["items"] == 4


def test_counters_that_start_again_are_all_scored(write):
    paths = [f"{'ab'[n % 2]}/case_{n:03}.png" for n in range(20)]
    scores = scoring.test(fitted(write("a", paths)), write("b", paths))
    assert (scores["items"], scores["patients_known"]) == (20, False)


def test_patients_that_start_again_are_left_out_until_the_offered_pattern_is_given(write, capsys):
    paths = [f"{'ab'[n % 2]}/patient{n:03}_{i}.png" for n in range(20) for i in (1, 2)]
    checkpoint, other = fitted(write("a", (f"train/{path}" for path in paths[:32]))), write("b", paths)
    capsys.readouterr()
    assert scoring.test(checkpoint, other)["items"] < 20
    pattern = shlex.split(capsys.readouterr().out.partition("other people, pass ")[2].splitlines()[0])[1]
    scores = scoring.test(checkpoint, other | {"data.patient_pattern": pattern})
    assert (scores["items"], scores["patients_known"]) == (40, True)
