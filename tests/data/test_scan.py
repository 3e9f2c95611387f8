import os
import sys
from pathlib import Path

import pytest
from PIL import Image
from scanning import scan

from medkin.data.layouts.layout import LAYOUTS, Layout
from medkin.errors import UserError
from medkin.io.decode import decode
from medkin.io.source import Source


@pytest.fixture
def tree(tmp_path):
    """Make empty files, which is enough, because the scan opens none that has an image's extension."""

    def make(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()
        return tmp_path

    return make


TREES = {
    "classes": {"a/1.png": ("a", None), "b/1.JPG": ("b", None), "loose.png": (None, None)},
    "one class": {"a/1.png": ("a", None)},
    "splits": {"Training/a/1.png": ("a", "train"), "valid/b/1.png": ("b", "val"), "TEST/b/1.png": ("b", "test")},
    "more spellings": {
        "train_set/1.png": (None, "train"),
        "dev/1.png": (None, "val"),
        "Testing Data/1.png": (None, "test"),
    },
    "splits in classes": {"a/train/1.png": ("a", "train"), "b/validation/1.png": ("b", "val")},
    "wrappers": {"set/COVID/images/1.png": ("COVID", None), "set/Normal/images/1.png": ("Normal", None)},
    "lone top folders": {
        "x/x/train/a/1.png": ("a", "train"),
        "x/x/test/b/1.png": ("b", "test"),
        "x/1.png": (None, None),
    },
    "deeper folders": {"a/p1/1.png": ("a", None), "a/p2/1.png": ("a", None), "b/p3/v1/1.nii.gz": ("b", None)},
    "near misses": {"stress_test/1.png": ("stress_test", None), "with_mask/segment.png": ("with_mask", None)},
}


@pytest.mark.parametrize("layout", TREES.values(), ids=TREES)
def test_folders_give_classes_and_splits(tree, layout):
    sources = scan(tree(*layout)).sources
    assert [(source.id, (source.label, source.split)) for source in sources] == sorted(layout.items())


def test_clutter_and_masks_are_counted_and_never_samples(tree):
    hidden = (".ipynb_checkpoints/1.png", "a/._1.png", "a/.DS_Store", "__MACOSX/a/1.png")
    masks = ("a/1_mask.png", "a/1_MASK_2.png", "a/1-seg.nii.gz", "a/mask_1.png", "masks/a/1.png", "a/lung masks/1.png")
    found = scan(tree("a/1.png", "a/2.dcm", "a/notes.txt", "LICENSE", *hidden, *masks))
    assert [(source.id, source.masks) for source in found.sources] == [("a/1.png", ()), ("a/2.dcm", ())]
    assert found.passed_over == {"hidden files": 4, "masks": 6, "other files": 2}


def test_a_file_with_no_extension_is_known_by_content(tmp_path):
    for name in ("scan", "scan.001", "scan.png.bak"):
        Image.new("L", (3, 2)).save(tmp_path / name, "PNG")
    assert [source.id for source in scan(tmp_path).sources] == ["scan", "scan.001"]


def test_one_file_is_a_source_whatever_its_name(tree, monkeypatch):
    monkeypatch.chdir(root := tree("a/1_mask.png"))
    (source,) = scan(Path("a/1_mask.png")).sources
    assert (source.id, source.path, source.label) == ("1_mask.png", root / "a/1_mask.png", None)


def test_a_missing_or_empty_root_is_refused(tree):
    root = tree("a/notes.txt")
    with pytest.raises(UserError, match="absent does not exist"):
        scan(root / "absent")
    with pytest.raises(UserError, match="holds no images, only 1 other files"):
        scan(root)


def test_links_are_followed_and_loops_are_not(tree):
    root = tree("elsewhere/1.png", "root/a/1.png") / "root"
    (root / "b").symlink_to(root.parent / "elsewhere")
    (root / "a/2.png").symlink_to(root / "a/1.png")
    (root / "a/loop").symlink_to(root)
    (root / "a/up").symlink_to(root.parent)
    (root / "unmounted").symlink_to(root.parent / "absent")
    os.mkfifo(root / "a/pipe.png")
    found = scan(root)
    assert [source.id for source in found.sources] == ["a/1.png", "a/2.png", "b/1.png"]
    assert found.passed_over == {"links that loop": 2, "other files": 1}
    assert list(found.unreadable) == ["unmounted"]


@pytest.mark.parametrize(
    ("pattern", "mask"),
    [("{stem}_mask.png", "a/1.5_mask.png"), ("{stem}_roi.png", "a/1.5_roi.png"), ("../lungs/{name}", "lungs/1.5.jpg")],
)
def test_a_pattern_finds_masks_and_names_a_missing_one(tree, pattern, mask):
    root = tree("a/1.5.jpg", "a/2.jpg", mask)
    found = scan(root, pattern)
    assert [(source.id, source.masks) for source in found.sources] == [("a/1.5.jpg", (root / mask,))]
    assert list(found.unreadable) == ["a/2.jpg"]
    assert f"no mask at {root / mask.replace('1.5', '2')}" in found.unreadable["a/2.jpg"]
    assert found.passed_over == {"masks": 1}


@pytest.mark.parametrize("pattern", ["{file}.png", "{", "{name}", "{stem}_typo.png"])
def test_a_useless_pattern_is_refused(tree, pattern):
    with pytest.raises(UserError, match="mask_pattern"):
        scan(tree("a/1.png"), pattern)


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no such names")
def test_names_that_are_not_utf8_get_valid_and_unique_ids(tree):
    names = [os.fsdecode(name) for name in (b"caf\xe9/\xe8.png", b"caf\xe9/\xe9.png", b"b/\xe9.png", rb"b/\xe9.png")]
    root = tree(*names)
    (root / os.fsdecode(b"\xff")).symlink_to("absent")
    found = scan(root)
    assert [(source.id, source.label, source.path) for source in found.sources] == [
        (r"b/\xe9.png", "b", root / names[3]),
        (r"b/\xe9.png~", "b", root / names[2]),
        (r"caf\xe9/\xe8.png", r"caf\xe9", root / names[0]),
        (r"caf\xe9/\xe9.png", r"caf\xe9", root / names[1]),
    ]
    assert r"\xff: the link leads nowhere" in found.unreadable[r"\xff"]
    assert scan(root / names[0]).sources[0].id == r"\xe8.png"
    assert len(scan(root, include=[r"caf\xe9"]).sources) == len(scan(root, exclude=["b"]).sources) == 2


def test_a_new_layout_needs_only_to_find_its_cases(tmp_path):
    class Cardiac(Layout):
        name = "cardiac"

        def find_cases(self, folder, place, files, subfolders):
            phases = tuple((folder / name,) for name in files if name in ("ED.png", "ES.png"))
            case = Source(folder.name, "case", folder, phases, channels=("ED", "ES"), layout=self.name)
            return [case] if len(phases) == 2 else []

    try:
        (tmp_path / "p1").mkdir()
        for name, grey in (("ED.png", 0), ("ES.png", 255)):
            Image.new("L", (8, 6), grey).save(tmp_path / "p1" / name)
        (source,) = scan(tmp_path).sources
        assert decode(source).pixels.mean((2, 3)).tolist() == [[0, 1]]
    finally:
        del LAYOUTS["cardiac"]
