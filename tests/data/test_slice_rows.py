"""Tables with a row for each slice of a DICOM series."""

import numpy as np
import pydicom
import pytest

from medkin.data.catalogue import read_catalogue
from medkin.data.options import DataOptions
from medkin.errors import UserError

# The directions of rows and columns, and the step from one item to the next: to the head, the back, the right.
VIEWS = {
    "axial": ([1, 0, 0, 0, 1, 0], [0, 0, 3]),
    "mirrored": ([-1, 0, 0, 0, 1, 0], [0, 0, 3]),
    "coronal": ([1, 0, 0, 0, 0, -1], [0, 3, 0]),
    "upside down": ([1, 0, 0, 0, 0, 1], [0, 3, 0]),
    "sagittal": ([0, 1, 0, 0, 0, -1], [-3, 0, 0]),
    "backwards": ([0, -1, 0, 0, 0, -1], [-3, 0, 0]),
}
NAMES = "cadb"


def write_series(root, number, view="axial", name="ID_{series}{name}.dcm"):
    orientation, step = VIEWS[view]
    (folder := root / f"s{number}").mkdir(parents=True)
    for n in range(4):
        data = pydicom.Dataset()
        data.SOPClassUID, data.Modality, data.PatientID = pydicom.uid.MRImageStorage, "MR", f"p{number}"
        data.SeriesInstanceUID, data.SOPInstanceUID = f"1.2.3.{number}", f"1.2.3.{number}.{9 - n}"
        data.ImageOrientationPatient, data.ImagePositionPatient = orientation, [n * mm for mm in step]
        data.PixelSpacing = [1, 1]
        data.set_pixel_data(
            np.random.default_rng([number, n]).integers(1, 900, (16, 16), "uint16"),
            "MONOCHROME2",
            12,
            generate_instance_uid=False,
        )
        data.save_as(folder / name.format(series=number, name=NAMES[n]), enforce_file_format=True)


def labels(root, rows, **options):
    (table := root / "t.csv").write_text("\n".join(["series,slice,label", *rows]))
    return read_catalogue(DataOptions(str(root), str(table), size=16, **options)).items["label"].fillna("").tolist()


@pytest.mark.parametrize("cell", ["1.2.3.{s}.{uid}", "ID_{s}{name}", "data/s{s}/ID_{s}{name}.dcm"])
def test_a_slices_uid_or_file_describes_that_slice(tmp_path, cell):
    for number, view in enumerate(VIEWS):
        write_series(tmp_path, number, view)
    rows = [f"1.2.3.{s},{cell.format(s=s, uid=9 - n, name=NAMES[n])},{'xyz'[n]}" for s in range(6) for n in range(3)]
    assert labels(tmp_path, rows) == ["x", "y", "z", ""] * 6
    with pytest.raises(UserError, match=r"coronal slices of s2, which is cut into axial ones.*--data\.plane acquired"):
        labels(tmp_path, rows, plane="axial")


def test_a_name_that_every_series_has_is_found_by_its_folder(tmp_path):
    for number in range(2):
        write_series(tmp_path, number, name="{name}.dcm")
    assert labels(tmp_path, [",s0/c.dcm,x", ",s0/a.dcm,y", ",s1/b.dcm,y"]) == ["x", "y", "", "", "", "", "", "y"]


def test_a_series_only_row_describes_all_of_it(tmp_path):
    for number in range(2):
        write_series(tmp_path, number)
    assert labels(tmp_path, [",1.2.3.0.8,x", ",1.2.3.1.7,y"]) == list("xxxxyyyy")
