import csv
import re
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageOps
from scanning import scan

from medkin.errors import UserError
from medkin.io.decode import decode, load_image
from medkin.io.source import Source

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def unit(picture, white=255):
    return torch.from_numpy(np.atleast_3d(picture).transpose(2, 0, 1) / np.float32(white)).float()


def minmax(pixels):
    return (pixels - pixels.min()) / (pixels.max() - pixels.min())


@pytest.mark.parametrize("through", ["load_image", "folder"])
def test_awkward_files_give_their_expected_results(shared, through):
    root = shared / "awkward"
    sources = {source.id: source for source in scan(root).sources}

    def load(id):
        return load_image(root / id) if through == "load_image" else decode(sources[id]).pixels[0]

    for row in csv.DictReader((root / "expected.csv").read_text(encoding="utf-8").splitlines()):
        id, kind = row["file"], row["expectation"].split(":")[0]
        if kind == "ignored" or (id == "broken/no_pixels.dcm" and through == "folder"):
            assert id not in sources
        elif kind == "error":
            with pytest.raises(UserError, match=re.escape(id)):
                load(id)
        elif kind.startswith("finite"):
            assert 0 <= load(id).min() <= load(id).max() <= 1, id
        else:
            got, reference = load(id), unit(np.asarray(Image.open(root / row["reference"])))
            assert got.shape == reference.shape, id
            gap = (minmax(got) - minmax(reference) if kind == "same_minmax" else got - reference).abs()
            assert gap.mean() < 4 / 255 if kind == "close" else gap.max() <= 1 / 255, id


@pytest.mark.parametrize(
    ("name", "count", "classes"), [("cxr", 1400, 4), ("oct", 500, 2), ("corel1k", 1000, 10), ("orl", 400, 40)]
)
def test_real_folders_match_pillow(shared, name, count, classes):
    sources = scan(shared / name).sources
    assert (len(sources), len({source.label for source in sources})) == (count, classes)
    for source in sources[::25]:
        expected = unit(np.asarray(Image.open(source.path).convert("RGB")))
        assert torch.equal(decode(source).pixels[0].expand_as(expected), expected)


@pytest.mark.parametrize("brightest", [255, 40, 3])
@pytest.mark.parametrize("coloured", [False, True])
def test_every_lossless_copy_decodes_to_the_same_numbers(tmp_path, grey, colour, write_dicom, brightest, coloured):
    picture = np.minimum(colour if coloured else grey, brightest)
    if coloured:
        picture[0, 0] = 0, 1, 2
    wide, image = picture.astype(np.uint16) * 257, Image.fromarray(picture)
    for suffix in ("png", "bmp", "tif", "ppm", "jp2"):
        image.save(tmp_path / f"plain.{suffix}")
        image.convert("RGB").save(tmp_path / f"rgb.{suffix}")
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.save(tmp_path / "lossless.webp", lossless=True)
    (tmp_path / "wide.png").write_bytes(imagecodecs.png_encode(wide))
    tifffile.imwrite(tmp_path / "wide.tif", wide, compression="lzw", byteorder=">")
    tifffile.imwrite(tmp_path / "float.tif", picture / 255, photometric="rgb" if coloured else "minisblack")
    write_dicom(tmp_path / "plain.dcm", picture, "RGB" if coloured else "MONOCHROME2")
    write_dicom(tmp_path / "wide.dcm", wide, "RGB" if coloured else "MONOCHROME2")
    if coloured:
        tifffile.imwrite(
            tmp_path / "planar.tif", picture.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"
        )
    else:
        Image.fromarray(wide).save(tmp_path / "wide.pgm")
        image.save(tmp_path / "plain.gif")
        image.convert("LA").save(tmp_path / "grey_alpha.png")
        tifffile.imwrite(tmp_path / "inverse.tif", 255 - picture, photometric="miniswhite")
        tifffile.imwrite(tmp_path / "wide_inverse.tif", 65535 - wide, photometric="miniswhite")
        write_dicom(tmp_path / "inverse.dcm", 255 - picture, "MONOCHROME1")
        write_dicom(tmp_path / "window.dcm", picture, WindowCenter=128, WindowWidth=256)
    for path in tmp_path.iterdir():
        assert torch.equal(load_image(path), unit(picture)), path.name


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
def test_narrow_data_in_16_bits_is_neither_black_nor_cut(tmp_path, bits, channels):
    values = np.random.default_rng(bits).integers(0, 2**bits, (12, 20, channels), dtype=np.uint16)
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    tifffile.imwrite(tmp_path / "a.tif", values.squeeze())
    header = f"P{5 + channels // 3}\n20 12\n{2**bits - 1}\n".encode()
    (tmp_path / "a.pnm").write_bytes(header + values.astype(">u2" if bits > 8 else "u1").tobytes())
    for path in tmp_path.iterdir():
        assert torch.equal(load_image(path), unit(values, 2**bits - 1)), path.name


@pytest.mark.parametrize(
    ("dtype", "offset"), [("i1", -128), ("i2", -1024), ("i4", 2**30), ("u4", 2**31), ("f4", 0.5), ("f8", -1e9)]
)
def test_values_with_no_scale_span_their_own_range(tmp_path, grey, dtype, offset):
    tifffile.imwrite(tmp_path / "a.tif", (grey.astype(float) + offset).astype(dtype))
    torch.testing.assert_close(load_image(tmp_path / "a.tif"), unit(grey))


def test_minmax_stretches_any_picture_and_a_mistyped_rule_is_refused(tmp_path, grey):
    Image.fromarray(grey // 4 + 10).save(tmp_path / "a.png")
    torch.testing.assert_close(load_image(tmp_path / "a.png", "minmax"), unit(grey // 4, 63))
    with pytest.raises(UserError, match="viewer or minmax"):
        load_image(tmp_path / "a.png", "zscore")


def test_nan_and_infinity_are_black_and_outside_the_range(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.array([[np.nan, np.inf, -np.inf, -2, 0, 6]], np.float32))
    assert load_image(tmp_path / "a.tif").tolist() == [[[0, 0, 0, 0, 0.25, 1]]]
    tifffile.imwrite(tmp_path / "a.tif", np.full((2, 5), np.nan))
    assert not load_image(tmp_path / "a.tif").any()


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_orientation_is_applied_once(tmp_path, colour, suffix, orientation):
    image, exif = Image.fromarray(colour), Image.Exif()
    exif[0x0112] = orientation
    image.save(path := tmp_path / f"a.{suffix}", exif=exif)
    assert torch.equal(load_image(path), unit(np.asarray(ImageOps.exif_transpose(Image.open(path)))))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *(("P", suffix) for suffix in ("png", "bmp", "tif", "gif")),
        *(("1", suffix) for suffix in ("png", "bmp", "tif", "pbm")),
        ("CMYK", "jpg"),
        ("CMYK", "tif"),
        ("YCbCr", "tif"),
    ],
)
def test_palettes_bits_and_inks_show_as_in_pillow(tmp_path, colour, mode, suffix):
    image = Image.fromarray(colour).convert(mode)
    image.save(path := tmp_path / f"a.{suffix}")
    expected = unit(np.asarray((Image.open(path) if suffix == "jpg" else image).convert("RGB")))
    torch.testing.assert_close(load_image(path).expand_as(expected), expected, atol=0.5 / 255, rtol=0)


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_transparent_pixels_lie_over_black(tmp_path, colour, grey, suffix):
    Image.fromarray(np.dstack([colour, grey[::-1, ::-1]])).save(path := tmp_path / f"a.{suffix}")
    torch.testing.assert_close(load_image(path), unit(colour) * unit(grey[::-1, ::-1]))


@pytest.mark.parametrize("suffix", ["tif", "gif", "png"])
def test_frames_are_items_and_never_channels(tmp_path, grey, decode_only, suffix):
    frames = [grey, grey // 2, grey * 0]
    first, *rest = map(Image.fromarray, frames)
    first.save(path := tmp_path / f"a.{suffix}", save_all=True, append_images=rest)
    decoded = decode_only(path)
    assert decoded.slices == [0, 1, 2]
    assert torch.equal(decoded.pixels, torch.stack([unit(frame) for frame in frames]))
    assert torch.equal(load_image(path), unit(grey))


def test_a_tiff_preview_is_no_frame_and_unknown_channels_are_refused(tmp_path, grey, decode_only):
    Image.fromarray(grey).save(path := tmp_path / "a.tif", save_all=True, append_images=[Image.fromarray(grey[:4, :4])])
    assert decode_only(path).slices is None
    tifffile.imwrite(path, np.zeros((8, 9, 5), np.uint8), photometric="minisblack", planarconfig="contig")
    with pytest.raises(UserError, match=r"a\.tif: its channels"):
        load_image(path)


def test_grey_stored_as_rgb_is_told_apart_only_by_stored_channels(tmp_path, grey, decode_only):
    Image.fromarray(grey).convert("RGB").save(tmp_path / "a.jpg", "PNG")
    decoded = decode_only(tmp_path)
    assert (decoded.pixels.shape, decoded.stored_channels, decoded.format) == ((1, 1, 12, 20), 3, "png")


@pytest.mark.parametrize(
    "suffix", ["png", "jpg", "bmp", "pgm", "tif", "pages.tif", "gif", "webp", "jp2", "dcm", "nii", "nii.gz"]
)
def test_a_file_cut_anywhere_is_refused_in_one_line_and_in_silence(tmp_path, write_dicom, write_nifti, capfd, suffix):
    picture = np.random.default_rng(0).integers(0, 256, (40, 50), dtype=np.uint8)
    path, image = tmp_path / f"a.{suffix}", Image.fromarray(picture)
    if suffix == "dcm":
        write_dicom(path, picture)
    elif "nii" in suffix:
        write_nifti(path, picture[None])
    else:
        image.save(path, **{"save_all": True, "append_images": [image, image]} if "pages" in suffix else {})
    data = path.read_bytes()
    for length in range(0, len(data) - 40, 61):
        path.write_bytes(data[:length])
        with pytest.raises(UserError, match=rf"^Cannot read {re.escape(str(path))}: .+; .+\.\Z"):
            load_image(path)
    assert capfd.readouterr() == ("", "")


def test_a_missing_file_and_a_folder_are_named(tmp_path):
    for path in (tmp_path / "absent.png", tmp_path):
        with pytest.raises(UserError, match=re.escape(str(path))):
            load_image(path)


def test_a_header_past_the_pixel_limit_is_refused(tmp_path, grey, write_dicom):
    Image.fromarray(grey).save(tmp_path / "a.png")
    data = bytearray((tmp_path / "a.png").read_bytes())
    data[16:24] = struct.pack(">II", 50_000, 50_000)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    (tmp_path / "a.png").write_bytes(data)
    (tmp_path / "a.pgm").write_bytes(b"P5 50000 50000 255 ")
    tifffile.imwrite(tmp_path / "a.tif", grey)
    with tifffile.TiffFile(tmp_path / "a.tif", mode="r+") as tiff:
        tiff.pages[0].tags["ImageWidth"].overwrite(50_000_000)
    write_dicom(tmp_path / "a.dcm", grey, Rows=50_000, Columns=50_000)
    write_dicom(tmp_path / "frames.dcm", grey, NumberOfFrames=10**9)
    for path in tmp_path.iterdir():
        with pytest.raises(UserError, match=f"{path.name}.*past the limit"):
            load_image(path)


@pytest.mark.parametrize(("on", "suffix"), [(1, "png"), (255, "png"), (True, "png"), (255, "jpg"), (1, "tif")])
def test_masks_of_any_scale_are_the_same(tmp_path, grey, decode_only, on, suffix):
    region = np.zeros(grey.shape, bool)
    region[2:7, 3:14] = True
    Image.fromarray(grey).save(tmp_path / "a.png")
    Image.fromarray(region if on is True else region * np.uint8(on)).save(tmp_path / f"a_mask.{suffix}")
    assert torch.equal(decode_only(tmp_path, f"{{stem}}_mask.{suffix}").mask, torch.from_numpy(region)[None, None])


def test_a_full_mask_is_full_and_another_shape_is_refused(tmp_path, grey, decode_only):
    Image.fromarray(grey).save(tmp_path / "a.png")
    Image.fromarray(np.ones_like(grey)).save(tmp_path / "a_mask.png")
    assert decode_only(tmp_path, "{stem}_mask.png").mask.all()
    Image.fromarray(grey.T).save(tmp_path / "a_mask.png")
    with pytest.raises(UserError, match=r"a_mask\.png: the mask is 12 x 20 and its image 20 x 12"):
        decode_only(tmp_path, "{stem}_mask.png")


def test_threads_decode_as_one_does(shared):
    sources = scan(shared / "awkward" / "grey").sources * 4
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(decode, sources))
    assert all(torch.equal(one.pixels, decode(source).pixels) for one, source in zip(together, sources, strict=True))


def test_a_case_has_any_number_of_named_channels(tmp_path, write_nifti):
    volumes = np.random.default_rng(0).integers(1, 256, (5, 4, 6, 8), dtype=np.uint8)
    files = [(write_nifti(tmp_path / f"{n}.nii", volume, "RAS"),) for n, volume in enumerate(volumes)]
    case = Source("case", "case", tmp_path, tuple(files), channels=tuple("abcde"))
    decoded = decode(case)
    assert (decoded.slices, decoded.stored_channels) == ([0, 1, 2, 3], 5)
    np.testing.assert_allclose(decoded.pixels, volumes.swapaxes(0, 1) / 255, atol=1e-6)
    for last, message in (
        (
            (write_nifti(tmp_path / "small.nii", volumes[0, :3]),),
            "its e does not fit, as it is 8 x 6 x 3 voxels and its a 8 x 6 x 4",
        ),
        ((write_nifti(tmp_path / "far.nii", volumes[0], "RAS", shift=9),), "mm from its a"),
        ((), "case case has no e"),
    ):
        with pytest.raises(UserError, match=message):
            decode(replace(case, files=(*files[:4], last)))


def test_an_unknown_intensity_rule_is_refused_for_a_source_too(tmp_path, grey, decode_only):
    Image.fromarray(grey).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="no intensity rule 'min-max'"):
        decode_only(tmp_path, intensity="min-max")
