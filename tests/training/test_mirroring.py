import numpy as np
import pytest
from pictures import cloud, save

from medkin import load_model
from medkin.commands import scoring
from medkin.commands.fit import fit
from medkin.io.channels import GREY
from medkin.training import DataModule
from medkin.training.mirroring import sides_tell_apart

Y, X = np.mgrid[:48, :48]


def spot(random, x, y):
    return 90 * (np.hypot(X - x - random.uniform(-4, 4), Y - y - random.uniform(-4, 4)) < 6)


def slant(random, sign):
    return 40 * np.sin((X + sign * Y) * random.uniform(0.8, 1.2) + random.uniform(0, 6))


TASKS = {
    "side": (True, lambda random, kind: spot(random, (12, 35)[kind % 2], 24)),
    "side among three": (True, lambda random, kind: spot(random, (12, 35, 99)[kind % 3], 24)),
    "slant": (True, lambda random, kind: slant(random, (1, -1)[kind % 2])),
    "height": (False, lambda random, kind: spot(random, random.uniform(10, 38), (12, 35)[kind % 2])),
    "presence on one side": (False, lambda random, kind: spot(random, (12, 99)[kind % 2], 24)),
}


def write(root, task):
    random = np.random.default_rng(0)
    for n in range(90):
        picture = np.array(cloud(n, 48)) * 0.4 + 40 + TASKS[task][1](random, n)
        save(picture.clip(0, 255).astype("u1"), root / "abc"[n % (3 if "three" in task else 2)] / f"{n}.png")
    return str(root)


@pytest.mark.parametrize("task", TASKS)
def test_the_training_items_show_whether_sides_matter(task, tmp_path):
    items = DataModule(root=write(tmp_path, task), size=48).items("train")
    assert sides_tell_apart(items, 48, GREY) == (("a", "b") if TASKS[task][0] else None)


def test_a_number_can_depend_on_the_side_too(tmp_path):
    items = DataModule(root=write(tmp_path, "side"), size=48).items("train")
    numbers = items.assign(label=None, value=(items["label"] == "a") + np.linspace(0, 0.5, len(items)))
    assert sides_tell_apart(numbers, 48, GREY) == ("high values", "low values")


def test_a_shipped_config_learns_left_from_right_and_says_why(quick, tmp_path, capsys):
    options = quick | {"data.root": write(tmp_path / "data", "side"), "trainer.default_root_dir": tmp_path}
    best = fit("denception_oct.yaml", options | {"trainer.max_epochs": 10}) / "best.ckpt"
    assert "Left and right tell a from b in the training images. Mirroring is off." in capsys.readouterr().out
    assert not load_model(best).averages_mirror
    assert scoring.test(best)["accuracy"] > 0.9


def test_mirroring_stays_on_where_sides_do_not_matter(run):
    assert load_model(run / "best.ckpt").averages_mirror
