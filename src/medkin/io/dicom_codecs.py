"""A DICOM file's stored pixels, with imagecodecs as pydicom's plugin for what Pillow cannot decompress."""

import imagecodecs
import numpy as np
from pydicom import Dataset, pixels, uid
from pydicom.pixels.decoders.base import DecodeRunner

from medkin.errors import UserError
from medkin.io.limits import check_size

PLUGIN = "medkin"
_ALWAYS = (
    *(uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGLSLossless, uid.JPEGLSNearLossless),
    *(uid.HTJ2KLossless, uid.HTJ2KLosslessRPCL, uid.HTJ2K),
)
# pydicom tries these last, so they serve only files that Pillow fails on, such as 16-bit colour.
_AFTER_PILLOW = (uid.JPEGExtended12Bit, uid.JPEG2000Lossless, uid.JPEG2000)
DECODER_DEPENDENCIES = dict.fromkeys((*_ALWAYS, *_AFTER_PILLOW), ("imagecodecs",))


def stored_pixels(dataset: Dataset, files: int = 1) -> np.ndarray:
    """(frames, H, W, samples), with YBR turned to RGB. `files` like this one must fit the limits together."""
    shape = (dataset.Rows, dataset.Columns, dataset.get("SamplesPerPixel", 1))
    if isinstance(frames := dataset.get("NumberOfFrames") or 1, str):
        raise UserError(f"its NumberOfFrames, {frames!r}, is no number; replace or remove it")
    check_size(dataset.Rows, dataset.Columns, int(frames) * files)
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, little = dataset.original_encoding
        explicit = uid.ExplicitVRLittleEndian if little else uid.ExplicitVRBigEndian
        dataset.file_meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else explicit
    syntax = dataset.file_meta.TransferSyntaxUID
    try:
        pixels.get_decoder(syntax)
    except NotImplementedError as error:
        raise UserError(f"medkin has no decoder for {syntax.name}; export it uncompressed, or remove it") from error
    ours = syntax in _ALWAYS or (syntax == uid.JPEGExtended12Bit and dataset.BitsStored > 8)
    try:
        raw = pixels.pixel_array(dataset, decoding_plugin=PLUGIN if ours else "")
    except RuntimeError as error:  # Its last line has the decoder's own words.
        cause = str(error).splitlines()[-1].split(": ", 1)[-1]
        raise ValueError(f"its compressed pixels are damaged ({cause})") from error
    return raw.reshape(-1, *shape).astype(raw.dtype.newbyteorder("="), copy=False)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES


def decode_frame(data: bytes, runner: DecodeRunner) -> bytes:
    """pydicom corrects the sign and turns YBR to RGB afterwards."""
    if runner.transfer_syntax in uid.JPEG2000TransferSyntaxes:
        values = imagecodecs.jpeg2k_decode(data)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    elif runner.transfer_syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data)
    elif b"\xff\xd9" not in data[data.rfind(b"\xff\xda") :]:  # With no end marker, libjpeg makes up the rest.
        raise ValueError("a frame is cut short")
    else:
        unconverted = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg_decode(data, colorspace=unconverted, outcolorspace=unconverted)
    if runner.samples_per_pixel > 1:
        runner.set_option("planar_configuration", int(values.shape[:2] != (runner.rows, runner.columns)))
    return values.astype(runner.pixel_dtype, copy=False).tobytes()


for _syntax in DECODER_DEPENDENCIES:
    pixels.get_decoder(_syntax).add_plugin(PLUGIN, (__name__, decode_frame.__name__))
