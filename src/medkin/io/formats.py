"""Which files are images, by name and by content, and how a failure to read one is told."""

import re
import textwrap
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from medkin.errors import UserError

NIFTI_SUFFIXES = (".nii", ".nii.gz")
ITK_SUFFIXES = (".nrrd", ".nhdr", ".mha", ".mhd")
VOLUME_SUFFIXES = (*NIFTI_SUFFIXES, *ITK_SUFFIXES)
VOLUME_FORMATS = ("nifti", "nrrd", "metaimage")
DICOM_SUFFIXES = (".dcm", ".dicom", ".ima")
RASTER_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".jp2", ".j2k", ".tif", ".tiff"),
    *(".bmp", ".pgm", ".ppm", ".pbm", ".pnm", ".gif", ".webp"),
)
IMAGE_SUFFIXES = (*RASTER_SUFFIXES, *VOLUME_SUFFIXES, *DICOM_SUFFIXES)

_SIGNATURES = {
    "dicom": rb".{128}DICM",  # First, because the preamble may itself be a TIFF header.
    "png": rb"\x89PNG",
    "jpeg": rb"\xff\xd8\xff",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
    "pgm": rb"P[1-6]\s+[#\d]",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "jpeg2000": rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51",
    "nifti": rb".{344}n\+1\0|.{4}n\+2\0",
    "nrrd": rb"NRRD000\d",
    "metaimage": rb"(?:\w+ *=[^\n]*\n)*?NDims *=",
    # With no preamble, a file opens on a tag of group 2 or 8, in either byte order.
    "bare_dicom": rb"[\x02\x08]\0.\0(?:[A-Z]{2}|..\0\0)|\0\x08\0.[A-Z]{2}",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%b>%b)" % (name.encode(), sign) for name, sign in _SIGNATURES.items()), re.S)
GZIP = b"\x1f\x8b"
CUT_SHORT = "it is cut short; copy or download it again"


def sniff(path: Path) -> str | None:
    """The file's format, from its first bytes, or None if it is no image."""
    with path.open("rb") as file:
        head = file.read(4096)
    if head.startswith(GZIP):
        try:
            head = zlib.decompressobj(wbits=31).decompress(head, 352)
        except zlib.error:
            return None
        return "nifti" if re.match(_SIGNATURES["nifti"], head, re.S) else None
    match = _SIGNATURE.match(head)
    return match.lastgroup.removeprefix("bare_") if match and match.lastgroup else None


def stem(name: str) -> str:
    """A file's name less its image extension. A DICOM file named by its UID keeps every dot."""
    lower = name.lower()
    if lower.endswith(".nii.gz"):
        return name[:-7]
    return name.rpartition(".")[0] if lower.endswith(IMAGE_SUFFIXES) else name


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn whatever a library raises into one line that names the file."""
    try:
        yield
    except UserError as error:
        if str(error).startswith("Cannot read "):
            raise
        raise UserError(f"Cannot read {path}: {error}.") from error
    except Exception as error:
        cause = textwrap.shorten(str(getattr(error, "strerror", None) or error).rstrip("."), 160)
        raise UserError(f"Cannot read {path}: {cause or type(error).__name__}; replace or remove it.") from error
