import nibabel
import numpy as np
import pydicom
import pytest
from pydicom import uid
from scanning import scan

from medkin.io.decode import decode
from medkin.io.source import Rules


@pytest.fixture
def grey():
    """A picture that is not square, and spans 0 to 255."""
    picture = np.random.default_rng(0).integers(0, 256, (12, 20), dtype=np.uint8)
    picture[0, :2] = 0, 255
    return picture


@pytest.fixture
def colour(grey):
    return np.stack([grey, grey[::-1], grey[:, ::-1]], -1)


@pytest.fixture
def write_dicom():
    def write(path, values, photometric="MONOCHROME2", bits=None, **tags):
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
        dataset.set_pixel_data(np.ascontiguousarray(values), photometric, bits or 8 * values.itemsize)
        dataset.update(tags)
        path.parent.mkdir(parents=True, exist_ok=True)
        dataset.save_as(path, enforce_file_format=True)
        return path

    return write


@pytest.fixture
def write_series(write_dicom):
    def write(folder, axial, plane="axial", spacing=(1, 1, 1), name="Image-{}.dcm", **tags):
        """`axial` is (superior, posterior, left), and `spacing` is along those axes."""
        s, p, left = spacing
        top = (len(axial) - 1) * s
        slices, directions, steps, position = {
            "axial": (axial, [1, 0, 0, 0, 1, 0], [p, left], lambda k: [0, 0, k * s]),
            "coronal": (axial[::-1].transpose(1, 0, 2), [1, 0, 0, 0, 0, -1], [s, left], lambda k: [0, k * p, top]),
            "sagittal": (axial[::-1].transpose(2, 0, 1), [0, 1, 0, 0, 0, -1], [s, p], lambda k: [k * left, 0, top]),
        }[plane]
        tags = {
            "SeriesInstanceUID": uid.generate_uid(),
            "ImageOrientationPatient": directions,
            "PixelSpacing": steps,
        } | tags
        numbers = np.random.default_rng(0).permutation(len(slices))  # Names say nothing of the order.
        return [
            write_dicom(folder / name.format(number), values, ImagePositionPatient=position(k), **tags)
            for k, (number, values) in enumerate(zip(numbers, slices, strict=True))
        ]

    return write


@pytest.fixture
def write_nifti():
    def write(path, axial, codes="LPS", spacing=(1, 1, 1), shift=0.0):
        """`axial` is (superior, posterior, left), perhaps after a fourth axis. It is stored as `codes` says."""
        affine = np.diag([-spacing[2], -spacing[1], spacing[0], 1.0])
        affine[0, 3] = shift
        turns = nibabel.orientations
        turn = turns.ornt_transform(turns.axcodes2ornt("LPS"), turns.axcodes2ornt(codes))
        path.parent.mkdir(parents=True, exist_ok=True)
        nibabel.Nifti1Image(axial.T, affine).as_reoriented(turn).to_filename(path)
        return path

    return write


@pytest.fixture
def decode_only():
    def run(root, mask_pattern=None, intensity="viewer"):
        (source,) = scan(root, mask_pattern).sources
        return decode(source, Rules(intensity))

    return run
