"""A checkpoint of format 1 sees scans as it did in training. The stored embeddings are release 0.1.0's."""

import shutil
from pathlib import Path

import nibabel
import numpy as np
import pytest
from pictures import cloud
from pydicom import Dataset, uid

from medkin import load_model

STORED = Path(__file__).parents[1] / "stored/format_1"
MRI = np.stack([cloud(n, 24) for n in range(4)]).astype(np.uint16) * 3
CT = MRI.astype(np.int16) * 2 - 1024
CT[:, :6] = -1000


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


@pytest.fixture
def scans(tmp_path, write_nifti, write_series, write_dicom):
    """Each is read otherwise by a model that is fitted today."""
    write_nifti(tmp_path / "ct_nifti/a.nii", CT)
    write_series(tmp_path / "ct_dicom", CT, Modality="CT", WindowCenter=-600, WindowWidth=1500)
    write_nifti(tmp_path / "coronal/a.nii", MRI, spacing=(1, 4, 1))
    write_series(tmp_path / "sagittal_with_a_gap", MRI, "sagittal", (1, 1, 3))[5].unlink()
    shutil.copy(write_series(tmp_path / "repeated_slice", MRI)[1], tmp_path / "repeated_slice/again.dcm")
    for n, name in enumerate(["a_0000", "a_0001", "b_0000", "b_0001"]):
        write_nifti(tmp_path / f"imagesTr/{name}.nii", np.roll(MRI, n, 1)[:2])
    mosaic = {"ImageType": ["ORIGINAL", "PRIMARY", "M", "MOSAIC"], "AcquisitionMatrix": [12, 0, 0, 12]}
    write_series(tmp_path / "mosaic", MRI[:1], Modality="MR", Manufacturer="SIEMENS", **mosaic)
    frames = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 3 * (k % 2)])],
            FrameVOILUTSequence=[item(WindowCenter=400, WindowWidth=800 if k < 2 else 300)],
        )
        for k in range(4)
    ]
    axial = {"ImageOrientationPatient": [1, 0, 0, 0, 1, 0], "PixelSpacing": [1, 1]}
    write_dicom(tmp_path / "two_contrasts/a.dcm", MRI, PerFrameFunctionalGroupsSequence=frames, **axial)
    spect = {"SOPClassUID": uid.NuclearMedicineImageStorage, "ImageType": ["ORIGINAL", "PRIMARY", "RECON TOMO"]}
    detector = [item(ImagePositionPatient=[0, 0, 0], **axial)]
    write_dicom(tmp_path / "spect/a.dcm", MRI, SpacingBetweenSlices=-4, DetectorInformationSequence=detector, **spect)
    header = nibabel.Nifti1Image(MRI.T, np.diag([-1, -1, 1, 1.0])).header
    header["pixdim"][1:4] = 1, 2, 8
    (tmp_path / "pixdim").mkdir()
    (tmp_path / "pixdim/a.nii").write_bytes(header.binaryblock + bytes(4) + MRI.tobytes())
    return sorted(tmp_path.iterdir())


def test_its_embeddings_are_what_they_were(scans):
    model = load_model(STORED / "vesselness_forest/model.ckpt", device="cpu")
    with np.load(STORED / "scans.npz") as stored:
        assert [path.name for path in scans] == list(stored)
        for path in scans:
            np.testing.assert_allclose(model.embed(path), stored[path.name], atol=1e-3, rtol=1e-3, err_msg=path.name)
