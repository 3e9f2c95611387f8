"""TIFF files of any bit depth. Pages are frames."""

import logging
import struct
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC

from medkin.errors import UserError
from medkin.io.formats import CUT_SHORT
from medkin.io.intensity import Stored, white_level
from medkin.io.limits import check_size
from medkin.io.raster import over_black, upright

logging.getLogger("tifffile").addHandler(logging.NullHandler())

_COLOURS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.SEPARATED: 4,
}


def read_tiff(path: Path) -> Stored:
    with path.open("rb") as file, tifffile.TiffFile(file) as tiff:
        pages = _pages(tiff)
        page = pages[0]
        colours = _colours(page)
        # A page is (planes, depth, H, W, samples), with its channels in either the planes or the samples.
        values = np.stack([each.asarray(squeeze=False, maxworkers=1) for each in pages])
        values = np.moveaxis(values, 1, -1).reshape(-1, page.imagelength, page.imagewidth, page.samplesperpixel)
        values = upright(values, page.tags.valueof("Orientation"))
        palette = page.colormap if page.photometric == PHOTOMETRIC.PALETTE else None

    colour = values[..., :colours]
    if palette is not None:  # Writers widen an 8-bit entry by 256 or by 257, or not at all.
        colour = (palette >> 8 if palette.max() > 255 else palette).astype(np.uint8).T[colour[..., 0].astype(int)]
    packed = palette is None and page.bitspersample in (2, 4, 6, 10, 12, 14)
    white = 2**page.bitspersample - 1 if packed else white_level(colour)
    if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in (COMPRESSION.JPEG, COMPRESSION.OJPEG):
        frames = [Image.frombytes("YCbCr", frame.shape[1::-1], frame.tobytes()) for frame in colour]
        colour = np.array([frame.convert("RGB") for frame in frames])
    if colours == 4:
        light = 1 - colour / np.float32(white or 1)
        colour, white = light[..., :3] * light[..., 3:], 1
    if page.extrasamples[:1] == (EXTRASAMPLE.UNASSALPHA,):
        colour = over_black(colour, values[..., colours : colours + 1])
    return Stored(colour, white, page.samplesperpixel, inverted=page.photometric == PHOTOMETRIC.MINISWHITE)


def _pages(tiff: tifffile.TiffFile) -> list[tifffile.TiffPage]:
    """Every page but previews, which are smaller than the first."""
    pages = [page.aspage() for page in tiff.pages]
    if not pages or _is_cut_short(tiff, pages):
        raise UserError(CUT_SHORT)
    pages = [page for page in pages if not page.is_reduced and not page.is_mask] or pages
    first = pages[0]
    pages = [page for page in pages if page.imagewidth >= first.imagewidth or page.imagelength >= first.imagelength]
    check_size(first.imagelength, first.imagewidth, len(pages) * first.imagedepth)
    if len({(page.shape, page.dtype, page.photometric) for page in pages}) > 1:
        raise UserError("its pages differ in size or kind; save each on its own")
    return pages


def _is_cut_short(tiff: tifffile.TiffFile, pages: list[tifffile.TiffPage]) -> bool:
    # tifffile only logs a chain of pages that leads past the end, and returns those before it.
    file = tiff.filehandle
    file.seek(tiff.pages.next_page_offset or 0)
    link = file.read(tiff.tiff.offsetsize)
    ends = [sum(strip) for page in pages for strip in zip(page.dataoffsets, page.databytecounts, strict=True)]
    return max(ends) > file.size or struct.unpack(tiff.tiff.offsetformat, link)[0] >= file.size


def _colours(page: tifffile.TiffPage) -> int:
    """How many of a pixel's samples are colour."""
    colours = _COLOURS.get(page.photometric, 0)
    # After colour, an unnamed sample is padding. After grey it is another channel of data.
    spare = colours == 3 or any(page.extrasamples)
    if not colours or page.samplesperpixel > colours + spare or page.dtype is None or page.dtype.kind == "c":
        raise UserError("its channels are not grey, palette, RGB or CMYK; save it as one of these")
    return colours
