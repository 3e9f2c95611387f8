"""The server's answers: the right pictures, the right hits, and an index that changes under it."""

import io
import json
from concurrent.futures import ThreadPoolExecutor

import nibabel
import numpy as np
import pandas as pd
import pydicom
import pytest
from pictures import cloud, save, stripes
from PIL import Image
from scanning import scan

from medkin import Index
from medkin.commands.export import export
from medkin.commands.remove import remove
from medkin.io.decode import decode
from medkin.io.source import Box, Rules, Source
from medkin.web.layout import lay_out
from medkin.web.planes import packet
from medkin.web.regions import own_box
from medkin.web.shelf import Picture
from medkin.web.study import Study
from medkin.web.thumbnails import thumbnail_path


def unpacked(content):
    """A packet's header, and its first channel's values."""
    length = int.from_bytes(content[:4], "little")
    about = json.loads(content[4 : 4 + length])
    codes = np.frombuffer(content, "<u2", offset=4 + length).reshape(-1, about["height"], about["width"])
    return about, about["scales"][0]["low"] + about["scales"][0]["step"] * codes[0].astype(float)


def get(site, route, **params):
    return site.client.get(f"api/{route}", params=params)


def thumbnail(site, id, **params):
    return np.asarray(Image.open(io.BytesIO(get(site, "thumbnail", id=id, **params).content)), float)


def browse(site, **asked):
    return site.client.post("api/browse", json=asked).json()


def test_a_click_has_the_hits_of_search_but_for_itself(site, pictures):
    hits = site.search(id="down03.png", k=5)["hits"]
    expected = Index.open(pictures / "index").search("down03.png", k=6)[1:]
    assert [(hit["id"], hit["similarity"]) for hit in hits] == list(
        zip(expected["id"], expected["similarity"], strict=True)
    )
    assert str(pictures) not in json.dumps(hits)
    once = site.search(id="down03.png", k=30, each_patient_once=True, unlike=["slant00.png"])["hits"]
    assert len({hit["patient"] for hit in once}) == 30


def test_a_bad_request_gets_one_line(site):
    for asked in ({}, {"k": 0}, {"k": 10**9}, {"where": ["height > 1"]}, {"where": "x"}, {"like": [1]}):
        answer = site.client.post("api/search", json={"id": "down03.png"} | asked if asked else {})
        assert answer.status_code == 400 and "\n" not in answer.text


def test_pictures_are_the_files_own(site):
    assert np.abs(thumbnail(site, "slant05.png") - stripes(2, 5)).mean() < 2
    assert np.allclose(unpacked(get(site, "plane", id="slant05.png").content)[1], stripes(2, 5))


def test_each_slice_has_its_own_hounsfield_units(serve, volumes, hounsfield):
    site = serve(volumes)
    scans = browse(site)["items"]
    assert [(one["slice"], one["slices"]) for one in scans] == [(2, 5)] * 3
    for seed, one in enumerate(scans, 1):
        stack = get(site, "item", id=one["id"]).json()
        planes = [unpacked(get(site, "plane", id=frame["id"]).content) for frame in stack["frames"]]
        assert stack["position"] == 2 and planes[0][0]["scales"][0]["hounsfield"]
        assert np.array_equal([values for _, values in planes], hounsfield(seed))
    assert thumbnail(site, scans[0]["id"], window="lung")[:4, :4].mean() == pytest.approx(255 * 350 / 1500, abs=2)


def test_a_radiograph_keeps_its_shape_window_and_polarity(write_ct, tmp_path):
    dataset = pydicom.dcmread(write_ct(tmp_path, 1)[0])
    del dataset.ImagePositionPatient, dataset.RescaleIntercept
    dataset.update({"Modality": "DX", "PhotometricInterpretation": "MONOCHROME1", "PixelSpacing": [2, 1]})
    dataset.update({"WindowCenter": 1000, "WindowWidth": 600})
    dataset.save_as(tmp_path / "x.dcm")
    about, values = unpacked(packet(Study(scan(tmp_path / "x.dcm").sources[0], Rules()), 0))
    (scale,) = about["scales"]
    assert values.shape == (80, 48) and values.max() > 1000 and scale["inverted"] and not scale["hounsfield"]
    assert (scale["centre"], scale["width"]) == pytest.approx((1000, 600), abs=2)


@pytest.mark.parametrize("axes", [[[-1, 0], [0, -1]], [[1, 0], [0, 1]], [[0, 1], [-1, 0]]])
def test_a_drawn_box_lands_where_it_was_drawn_however_the_volume_is_stored(hounsfield, tmp_path, axes):
    affine = np.diag([1.0, 1, 5, 1])
    affine[:2, :2] = axes
    nibabel.Nifti1Image(hounsfield(1).T, affine).to_filename(path := tmp_path / "v.nii")
    study = Study(Source("v", "volume", path, ((path,),)), Rules())
    box = Box(*own_box(study, (0.125, 0.25, 0.5, 0.875)))
    mask = decode(Source("v", "volume", path, ((path,),), boxes=(box,))).mask[0, 0].numpy()
    rows, columns = np.nonzero(mask)
    edges = np.array([columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]) / (mask.shape[::-1] * 2)
    assert edges.tolist() == [0.125, 0.25, 0.5, 0.875]


def test_a_pooled_row_shows_all_its_pictures(serve, pictures, tmp_path):
    options = {
        "data.root": pictures / "scans",
        "data.table": pictures / "t.csv",
        "data.size": 32,
        "data.unit": "patient",
    }
    export(tmp_path / "index", config="rdbsm_colour_texture.yaml", options=options)
    site = serve(tmp_path)
    frames = get(site, "item", id="p101").json()["frames"]
    planes = [unpacked(get(site, "plane", **frame).content)[1] for frame in frames]
    assert np.allclose(planes, [stripes(1, 2), stripes(1, 3)]) and thumbnail(site, "p101").shape == (40, 48)
    assert get(site, "plane", id="p101", member=2).status_code == 404
    assert site.search(query=site.upload([pictures / "scans/down00.png"]).json()[0])["hits"]


def test_imported_vectors_are_searched_by_id_alone(serve, pictures, tmp_path):
    np.save(tmp_path / "x.npy", np.eye(3, 4, dtype=np.float32) + 1)
    paths = [pictures / "scans/down00.png", None, pictures / "t.csv"]
    pd.DataFrame({"id": list("abc"), "path": paths}).to_csv(tmp_path / "t.csv", index=False)
    export(
        tmp_path / "index",
        vectors=tmp_path / "x.npy",
        options={"data.table": tmp_path / "t.csv", "data.root": pictures},
    )
    site = serve(tmp_path)
    assert not get(site, "about").json()["uploads"] and len(site.search(id="a")["hits"]) == 2
    assert [get(site, "thumbnail", id=id).status_code for id in "abc"] == [200, 204, 204]
    assert "no model" in site.upload([paths[0]]).text
    assert len(site.client.post("api/map", json={}).json()["points"]) == 3


def test_a_moved_or_changed_file_has_no_picture(serve, own):
    site = serve(own)

    def statuses():
        return [get(site, route, id=id).status_code for id in ("0.png", "1.png") for route in ("thumbnail", "plane")]

    assert statuses() == [200] * 4
    (own / "scans/0.png").rename(own / "scans/1.png")
    assert statuses() == [204] * 4


def test_a_digest_never_leads_out_of_the_cache(pictures, tmp_path):
    picture = Picture("a", str(pictures / "scans/down00.png"), "../../elsewhere", None, "a", True)
    assert thumbnail_path(tmp_path, picture, 0, None) is None


def test_appends_and_removals_show_at_once_and_disturb_nobody(serve, own):
    site, changing = serve(own), True
    assert get(site, "thumbnail", id="5.png").status_code == get(site, "plane", id="5.png").status_code == 200
    (kept,) = (own / "cache/thumbnails").glob("*/*")

    def click():
        while changing:
            assert site.search(id="0.png", unlike=["5.png"])["hits"]
            site.upload([own / "scans/1.png"]).raise_for_status()

    with ThreadPoolExecutor() as pool:
        users = [pool.submit(click) for _ in range(2)]
        try:
            save(cloud(9), own / "scans/9.png")
            export(own / "index", append=True)
            assert "9.png" in [hit["id"] for hit in site.search(id="0.png")["hits"]]
            remove(own / "index", id=["5.png"])
        finally:
            changing = False
    assert [user.result() for user in users] == [None] * 2
    assert {get(site, route, id="5.png").status_code for route in ("thumbnail", "plane", "item")} == {404}
    assert not kept.exists() and "no longer in the index" in site.search(id="0.png", like=["5.png"])["notes"][0]

    remove(own / "index", id=[item["id"] for item in browse(site)["items"]])
    assert browse(site)["items"] == site.client.post("api/map", json={}).json()["ids"] == []
    assert get(site, "about").json()["count"] == 0


def test_the_layout_keeps_clusters_apart_that_no_plane_would():
    random, labels = np.random.default_rng(0), np.arange(240) % 12
    vectors = (np.eye(12)[labels] + random.normal(0, 0.08, (240, 12))).astype(np.float32)

    def nearest(points):
        return np.linalg.norm(points[:, None] - points, axis=2).argsort(1)[:, 1:11]

    points = lay_out(vectors, nearest(vectors))
    assert (labels[nearest(points)] == labels[:, None]).mean() > 0.95 and 0 <= points.min() < points.max() <= 1
