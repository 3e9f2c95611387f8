"""What may be dropped in, and that nothing of it stays."""

import gzip
import io
import struct
import tempfile
import zlib

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from pydicom import uid

from medkin import Index
from medkin.data.threads import in_threads
from medkin.errors import UserError
from medkin.io.limits import Limits, check_size, limited
from medkin.web import uploads

NRRD = "NRRD0004\ntype: uchar\ndimension: 2\nsizes: 8 8\nencoding: raw\n"
META = "ObjectType = Image\nNDims = 2\nDimSize = 8 8\nElementType = MET_UCHAR\n"


@pytest.fixture(autouse=True)
def nothing_is_kept(pictures, volumes, tmp_path_factory, monkeypatch):
    scratch = tmp_path_factory.mktemp("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    places = (scratch, Index.open(pictures / "index").cache, pictures, volumes)
    before = [sorted(place.rglob("*")) for place in places]
    yield
    assert [sorted(place.rglob("*")) for place in places] == before


def refusal(answer):
    assert answer.status_code == 400 and "\n" not in answer.text and tempfile.gettempdir() not in answer.text
    return answer.text


def test_an_upload_has_the_hits_of_search_also_when_refined(site, pictures):
    file, index = pictures / "scans/down03.png", Index.open(pictures / "index")
    (query,) = site.upload({"../../x.png": file.read_bytes()}).json()
    assert query["id"] == "x.png"
    for asked in (
        {},
        {"other_patients": True},
        {"like": ["slant00.png"], "unlike": ["down01.png"], "where": ["sex = F"]},
    ):
        hits = site.search(query=query, k=5, **asked)["hits"]
        assert [hit["id"] for hit in hits] == list(index.search(file, k=5, **asked)["id"])
    for change in ({"embedding": "AAAA"}, {"embedding": "?"}, {"model": "another"}, {"predictions": [1] * 9}):
        assert "Give the picture again" in refusal(site.client.post("api/search", json={"query": query | change}))


def test_a_series_is_one_volume_whatever_comes_with_it(serve, volumes, write_ct, tmp_path):
    files = write_ct(tmp_path, 7)
    (tmp_path / "notes.txt").write_text("seen")
    queries = serve(volumes).upload([*files, tmp_path / "notes.txt"]).json()
    assert [(query["slice"], query["patient"]) for query in queries] == [(n, "ct7") for n in range(5)]
    assert "2 separate images" in refusal(serve(volumes).upload([*files, *write_ct(tmp_path, 8)]))


@pytest.mark.parametrize("name", ["v.mhd", "v.nhdr", "v.mha", "v.nrrd"])
def test_a_header_may_come_with_its_pixels(serve, volumes, hounsfield, tmp_path, name):
    sitk.WriteImage(sitk.GetImageFromArray(hounsfield(4)), tmp_path / name)
    assert len(serve(volumes).upload(sorted(tmp_path.iterdir())).json()) == 5


@pytest.mark.parametrize(
    "header",
    [
        NRRD + "data file: {}\n",
        NRRD + "DataFile: {}\n",
        NRRD + "# padding\n" * 8000 + "data file: {}\n",
        NRRD + "data file: LIST\n{}\n",
        META + "ElementDataFile = {}\n",
        META + "ElementDataFile : {}\n",
        META + "ElementDataFile = LIST\n{}\n",
    ],
    ids=range(7),
)
def test_a_header_never_reads_a_file_of_the_server(site, tmp_path, header):
    (tmp_path / "private").write_bytes(bytes(range(64)))
    for route in ("queries", "planes"):
        files = {"scan.png": header.format(tmp_path / "private").encode(), "LIST": b"x"}
        assert "its pixels are in another file" in refusal(site.upload(files, route))


def test_a_small_file_that_states_a_huge_picture_is_refused_from_its_header(site, pictures):
    png = bytearray((pictures / "scans/down00.png").read_bytes())
    png[16:24] = struct.pack(">II", 8000, 8000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    files = {"a.png": bytes(png)}
    for name, shape in (("b.nii.gz", (1000, 1000, 500)), ("c.nii.gz", (4, 4, 30_000))):
        header = nibabel.Nifti1Header()
        header.set_data_shape(shape)
        files[name] = gzip.compress(header.binaryblock)
    for name, content in files.items():
        for route in ("queries", "planes"):
            assert "past the limit" in refusal(site.upload({name: content}, route))


def test_what_unpacks_to_too_much_is_refused(site, write_ct, tmp_path, monkeypatch):
    dataset = pydicom.dcmread(write_ct(tmp_path, 1)[0])
    dataset.file_meta.TransferSyntaxUID, dataset.ICCProfile = uid.DeflatedExplicitVRLittleEndian, bytes(2**21)
    dataset.save_as(deflated := io.BytesIO())
    volume = nibabel.Nifti1Image(np.ones((4, 4, 4), np.uint8), np.eye(4)).to_bytes()
    assert site.upload({"a.dcm": deflated.getvalue()}).status_code == 200
    monkeypatch.setattr(uploads, "MOST_INFLATED_BYTES", 2**20)
    for files in ({"a.dcm": deflated.getvalue()}, {"a.nii.gz": gzip.compress(volume + bytes(2**21))}):
        assert "unpacks to over 1 MB" in refusal(site.upload(files))


def test_what_is_no_image_is_refused_by_name(site, pictures):
    picture = (pictures / "scans/down00.png").read_bytes()
    for name, content in (("notes.txt", b"hello"), ("empty.png", b""), ("cut.png", picture[:200])):
        assert name in refusal(site.upload({name: content}))
    assert "No file" in refusal(site.client.post("api/upload/queries"))
    refusal(
        site.client.post(
            "api/upload/queries", content=b"x", headers={"Content-Type": "multipart/form-data; boundary=b"}
        )
    )
    assert "Too many files" in refusal(site.upload({f"{n}.png": b"x" for n in range(uploads.MOST_FILES + 1)}))


def test_lower_limits_reach_the_decoding_threads_and_then_end():
    with limited(Limits(pixels=10)), pytest.raises(UserError, match="limit of 10;"):
        list(in_threads(lambda side: check_size(side, side), [4]))
    check_size(4, 4)
