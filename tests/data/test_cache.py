import errno
import os
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from sklearn.metrics import roc_auc_score

from medkin import UserError, load_image
from medkin.data.cache import filling
from medkin.data.cache.pictures import Pictures
from medkin.data.cache.prepare import to_float
from medkin.data.cache.store import Store, read_rows
from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.io.channels import GREY, RGB
from medkin.user import cache_folder

KEYS = [f"k{n}" for n in range(12)]


def squares(calls, pause=0.0):
    def compute(places):
        for place in places:
            calls.append(place)
            time.sleep(pause)
            yield np.full(3, place**2, "f4"), place

    return compute


def values(entries):
    shards, offsets, _ = map(np.array, zip(*entries, strict=True))
    return read_rows(shards, offsets, (3,), np.float32)[:, 0].tolist()


def test_two_fills_at_once_share_the_work(tmp_path):
    calls = []
    with ThreadPoolExecutor(2) as pool:
        fills = [pool.submit(Store(tmp_path, "x").fill, KEYS, squares(calls, 0.01), 3, "") for _ in range(2)]
    assert [values(fill.result()) for fill in fills] == [[n**2 for n in range(12)]] * 2
    assert sorted(calls) == list(range(12))


def test_a_full_disk_keeps_the_finished_shards_and_no_other(tmp_path):
    def filling(places):
        for place in places:
            if place == 7:
                raise OSError(errno.ENOSPC, "No space left on device")
            yield from squares([])([place])

    store, calls = Store(tmp_path, "x"), []
    with pytest.raises(UserError, match="No space left"):
        store.fill(KEYS, filling, 3, "")
    assert len(list(store.folder.glob("*.bin"))) == 2
    assert not list(store.folder.glob(".partial*"))
    assert values(store.fill(KEYS, squares(calls), 3, "")) == [n**2 for n in range(12)]
    assert calls == list(range(6, 12))


def test_a_fill_that_cannot_fit_is_refused_before_it_starts(tmp_path):
    calls = []
    with pytest.raises(UserError, match=r"needs about .* --data.cache_dir"):
        Store(tmp_path, "x").fill(KEYS, squares(calls), 3, "", lambda _: 10**15)
    assert not calls


def test_a_cache_survives_moving_and_losing_a_shard(tmp_path):
    entries, calls = Store(tmp_path / "a", "x").fill(KEYS, squares([]), 3, ""), []
    os.truncate(entries[0].shard, 5)
    shutil.move(tmp_path / "a", tmp_path / "b")
    assert values(Store(tmp_path / "b", "x").fill(KEYS, squares(calls), 3, "")) == [n**2 for n in range(12)]
    assert calls == [0, 1, 2]


@pytest.mark.parametrize("age", [-1, 60])
def test_a_shard_full_of_zeros_is_filled_again(age, tmp_path, monkeypatch):
    monkeypatch.setattr("medkin.data.cache.store.ON_DISK_SECONDS", age)
    for _ in range(2):
        shard = Path(Store(tmp_path, "x").fill(KEYS, squares([]), 3, "")[4].shard)
    before, calls = shard.stat(), []
    time.sleep(0.02)
    shard.write_bytes(bytes(before.st_size))
    os.utime(shard, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert values(Store(tmp_path, "x").fill(KEYS, squares(calls), 3, "")) == [n**2 for n in range(12)]
    assert calls == [3, 4, 5]


def test_a_batch_reads_its_own_rows_and_maps_nothing(tmp_path, monkeypatch):
    entries = Store(tmp_path, "x").fill(KEYS, squares([]), 3, "")
    monkeypatch.setattr("mmap.mmap", None)
    assert values([entries[n] for n in (11, 0, 5, 0)]) == [121, 0, 25, 0]
    os.truncate(entries[11].shard, 30)
    with pytest.raises(UserError, match="cut short"):
        values(entries)


def test_the_cache_is_where_the_user_keeps_caches(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache_folder(None) == Path(os.environ["MEDKIN_CACHE"])
    monkeypatch.delenv("MEDKIN_CACHE")
    assert cache_folder(None) == tmp_path / "medkin"
    assert cache_folder(None).stat().st_mode & 0o777 == 0o700


def cached(root, channels=GREY, size=16):
    items = read_catalogue(DataOptions(root=str(root), size=size)).items
    return to_float(Pictures(items, size, channels).images(np.arange(len(items))))


def test_a_changed_file_is_read_again_and_a_renamed_one_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr("medkin.data.cache.content.SETTLED_SECONDS", 0)
    path = tmp_path / "a.bmp"
    Image.new("L", (16, 16), 51).save(path)
    before = path.stat()
    assert cached(tmp_path).unique().tolist() == [pytest.approx(0.2)]
    time.sleep(0.02)
    Image.new("L", (16, 16), 102).save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cached(tmp_path).unique().tolist() == [pytest.approx(0.4)]
    path.rename(tmp_path / "b.bmp")
    monkeypatch.setattr(filling, "prepare", None)
    assert cached(tmp_path).unique().tolist() == [pytest.approx(0.4)]


def test_cached_pixels_follow_the_resize_rule_and_mix_grey_with_colour(tmp_path):
    random = np.random.default_rng(0)
    Image.fromarray(random.integers(256, size=(30, 50, 3), dtype="u1")).save(tmp_path / "colour.png")
    Image.fromarray(random.integers(256, size=(16, 16), dtype="u1")).save(tmp_path / "grey.png")
    colour, grey = cached(tmp_path, RGB)
    pillow = np.asarray(Image.open(tmp_path / "colour.png").resize((16, 16), Image.Resampling.BILINEAR)) / 255
    np.testing.assert_allclose(colour.permute(1, 2, 0), pillow, atol=1.1 / 255)
    assert grey.equal(load_image(tmp_path / "grey.png").expand(3, -1, -1))
    luminance = (colour * torch.tensor([0.2125, 0.7154, 0.0721]).view(3, 1, 1)).sum(0)
    torch.testing.assert_close(cached(tmp_path)[0, 0], luminance, atol=1e-4, rtol=0)


def test_the_cache_is_never_in_the_data_folder(tmp_path):
    with pytest.raises(UserError, match="inside the data folder"):
        read_catalogue(DataOptions(root=str(tmp_path), cache_dir=str(tmp_path / "cache")))


def test_phantoms_have_both_classes_and_no_threshold_parts_them():
    catalogue = read_catalogue(DataOptions(size=32))
    items = catalogue.items
    images = to_float(Pictures(items, 32, items["channels"][0]).images(np.arange(len(items))))
    assert catalogue.synthetic
    assert items["patient"].nunique() == 20
    assert 0.3 < (items["label"] == "tumour").mean() < 0.7
    for statistic in (images.amax((2, 3)), images.mean((2, 3)), images.std((2, 3))):
        assert all(0.1 < roc_auc_score(items["label"] == "tumour", column) < 0.9 for column in statistic.T)
