"""A second scan opens no file that is unchanged."""

import os
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pydicom
import pytest
from scanning import scan

from medkin.data.layouts import memo
from medkin.errors import UserError


def write(path, height, patient="a", value=1):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SeriesInstanceUID, dataset.PatientID = pydicom.uid.CTImageStorage, "1.2", patient
    dataset.ImagePositionPatient, dataset.ImageOrientationPatient = [0, 0, height], [1, 0, 0, 0, 1, 0]
    dataset.set_pixel_data(np.full((2, 2), value, np.uint8), "MONOCHROME2", 8)
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)


@pytest.fixture
def root(tmp_path, monkeypatch):
    """Two series, with and without extensions, a repeated slice, a broken file and one that is no image."""
    monkeypatch.setattr(memo, "CHUNK", 3)
    root = tmp_path / "data"
    for height in range(4):
        write(root / f"named/{height}.dcm", height)
        write(root / f"bare/{height}", height)
    write(root / "bare/copy", 2)
    (root / "broken.dcm").write_bytes(b"broken")
    (root / "LICENSE").write_text("Free")
    return root


@pytest.fixture
def opened(root, monkeypatch):
    """How often each file under the root is opened, by pathlib or by pydicom."""
    counts, real = Counter(), open

    def counting(file, *arguments, **options):
        if not isinstance(file, int) and Path(file).is_relative_to(root):
            counts[Path(file).relative_to(root).as_posix()] += 1
        return real(file, *arguments, **options)

    monkeypatch.setattr("io.open", counting)
    monkeypatch.setattr("builtins.open", counting)
    return counts


def test_a_second_scan_opens_only_what_has_changed(root, tmp_path, opened):
    cache = tmp_path / "cache"
    first = scan(root, cache=cache)
    assert (len(opened), opened["named/0.dcm"], opened["bare/0"]) == (11, 1, 2)
    assert first.passed_over == {"repeated slices": 1, "other files": 1}
    opened.clear()
    assert (scan(root, cache=cache), opened) == (first, {})

    before = (path := root / "named/3.dcm").stat()
    write(path, 3, patient="b")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    write(root / "bare/copy", 2, value=2)
    opened.clear()
    changed = scan(root, cache=cache)
    assert set(opened) == {"named/3.dcm", "bare/copy"}
    assert first != changed == scan(root)


def test_scans_share_a_cache_and_do_without_one_that_cannot_be_written(root, tmp_path):
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: scan(root, cache=tmp_path / "cache"), range(4)))
    assert found == [scan(root, cache=root / "LICENSE")] * 4


def test_a_damaged_cache_is_named(root, tmp_path):
    scan(root, cache=tmp_path / "cache")
    next(tmp_path.glob("cache/*/headers.sqlite")).write_bytes(b"damaged" * 100)
    with pytest.raises(UserError, match=r"headers\.sqlite.*Delete it"):
        scan(root, cache=tmp_path / "cache")


def test_a_failure_to_read_is_not_kept(root, tmp_path):
    def fail(path):
        raise OSError

    paths = [root / "LICENSE"]
    assert [list(memo.remembered(tmp_path, "texts", read, paths)) for read in (fail, Path.read_text, fail)] == [
        [None],
        ["Free"],
        ["Free"],
    ]
