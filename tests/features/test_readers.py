import struct
import zlib
from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom import uid
from pydicom.encaps import encapsulate
from skimage.data import camera

from ssdmm import InputError
from ssdmm.features import read_image
from ssdmm.features.readers import read_film

SAMPLES = Path(__file__).with_name("pictures")
PICTURE = camera()[::4, ::4][:, :96].copy()
PICTURE[0, :2] = 0, 255
DEEP = PICTURE.astype(np.uint16) * 16


def assert_is_the_picture(source, tolerance=1e-5):
    image = read_image(source)
    assert image.dtype == np.float32
    np.testing.assert_allclose(image, PICTURE / 255, atol=tolerance)


def palette(path):
    order = np.random.default_rng(0).permutation(256).astype(np.uint8)
    picture = Image.fromarray(np.argsort(order).astype(np.uint8)[PICTURE])
    picture.putpalette(order.repeat(3).tolist())
    picture.save(path, "PNG")


def transparent_corner(path):
    grey, alpha = PICTURE.copy(), np.full_like(PICTURE, 255)
    grey[0, 0], alpha[0, 0] = 200, 0
    Image.fromarray(np.dstack([grey, alpha])).save(path, "PNG")


def deep_transparent_corner(colours):
    def write(path):
        grey, alpha = DEEP.copy(), np.full_like(DEEP, 65535)
        grey[0, 0], alpha[0, 0] = 60000, 0
        path.write_bytes(imagecodecs.png_encode(np.dstack([grey] * colours + [alpha])))

    return write


def deep_transparent_value(path):
    grey = DEEP.copy()
    grey[0, 0] = 60000
    Image.fromarray(grey).save(path, "PNG", transparency=60000)


def after_a_thumbnail(path):
    with tifffile.TiffWriter(path) as tiff:
        tiff.write(PICTURE[::8, ::8], subfiletype=1)
        tiff.write(PICTURE)


WRITERS = {
    "16-bit grey and alpha": deep_transparent_corner(1),
    "16-bit rgba": deep_transparent_corner(3),
    "16-bit transparent value": deep_transparent_value,
    "unsigned 32-bit tiff": lambda path: tifffile.imwrite(path, PICTURE.astype(np.uint32) << 24),
    "half-float tiff": lambda path: tifffile.imwrite(path, PICTURE.astype(np.float16)),
    "signed white is zero": lambda path: tifffile.imwrite(
        path, (127 - PICTURE.astype(int)).astype(np.int8), photometric="miniswhite"
    ),
    "planar 8-bit tiff": lambda path: tifffile.imwrite(
        path, np.stack([PICTURE] * 3), photometric="rgb", planarconfig="separate"
    ),
    "tiff after a thumbnail": after_a_thumbnail,
    "png": lambda path: Image.fromarray(PICTURE).save(path, "PNG"),
    "12 bits in 16": lambda path: Image.fromarray(DEEP).save(path, "PNG"),
    "16-bit colour": lambda path: cv2.imencode(".png", np.dstack([DEEP] * 3))[1].tofile(path),
    "rgb": lambda path: Image.fromarray(PICTURE).convert("RGB").save(path, "PNG"),
    "rgba": lambda path: Image.fromarray(PICTURE).convert("RGBA").save(path, "PNG"),
    "transparent": transparent_corner,
    "palette": palette,
    "big-endian tiff": lambda path: tifffile.imwrite(path, DEEP, byteorder=">"),
    "signed tiff": lambda path: tifffile.imwrite(path, DEEP.astype(np.int16) - 2000),
    "float tiff": lambda path: tifffile.imwrite(path, PICTURE / np.float32(255)),
    "double tiff": lambda path: tifffile.imwrite(path, PICTURE / 255),
    "16-bit colour tiff": lambda path: tifffile.imwrite(path, np.dstack([DEEP] * 3)),
    "white is zero": lambda path: tifffile.imwrite(path, ~PICTURE, photometric="miniswhite"),
    "deep white is zero": lambda path: tifffile.imwrite(path, ~DEEP, photometric="miniswhite"),
    "lzw": lambda path: Image.fromarray(DEEP).save(path, "TIFF", compression="tiff_lzw"),
}


@pytest.mark.parametrize("kind", WRITERS)
def test_one_picture_reads_the_same_however_it_is_saved(kind, tmp_path):
    WRITERS[kind](tmp_path / "no extension")
    assert_is_the_picture(tmp_path / "no extension")


@pytest.mark.parametrize(
    ("suffix", "pixels"), [("jpg", PICTURE), ("png", DEEP), ("tif", PICTURE), ("tif", DEEP)]
)
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_rotation_is_applied_once(suffix, pixels, orientation, turns, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = orientation
    path = tmp_path / f"a.{suffix}"
    options = {"quality": 100} if suffix == "jpg" else {}
    Image.fromarray(np.rot90(pixels, turns).copy()).save(path, exif=exif, **options)
    assert_is_the_picture(path, 0.02)


def test_arrays_of_any_type():
    wide = (PICTURE.astype(int) * 257 - 32768).astype(np.int16)
    for array in (PICTURE, wide, PICTURE * 1e-9, PICTURE[..., None], np.dstack([PICTURE] * 3)):
        assert_is_the_picture(array)


def dicom(pixels, photometric="MONOCHROME2", **header):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.PatientName = uid.SecondaryCaptureImageStorage, "Secret^Name"
    dataset.set_pixel_data(pixels, photometric, 8 * pixels.itemsize)
    dataset.update(header)
    return dataset


def table(entries, first=0):
    item = pydicom.Dataset()
    item.add_new("LUTDescriptor", "US", [len(entries), first, 16])
    item.add_new("LUTData", "US", [int(entry) for entry in entries])
    return [item]


def item(**tags):
    dataset = pydicom.Dataset()
    dataset.update(tags)
    return [dataset]


def shared(**macros):
    return {"SharedFunctionalGroupsSequence": item(**macros)}


WINDOW = {"WindowCenter": 128, "WindowWidth": 256}
OVEREXPOSED = np.where(PICTURE == 255, 9000, DEEP).astype(np.uint16)
SHUFFLE = np.random.default_rng(0).permutation(256)
SHUFFLED = np.argsort(SHUFFLE)[PICTURE].astype(np.uint16)
DICOMS = {
    "plain": dicom(DEEP),
    "monochrome1": dicom(4095 - DEEP, "MONOCHROME1"),
    "inverted twice over": dicom(4095 - DEEP, "MONOCHROME1", PresentationLUTShape="INVERSE"),
    "rescale then window": dicom(OVEREXPOSED, RescaleSlope=1 / 16, RescaleIntercept=0, **WINDOW),
    "negative slope": dicom(~PICTURE, RescaleSlope=-1, RescaleIntercept=255, **WINDOW),
    "signed": dicom(PICTURE.astype(np.int16) - 99, RescaleSlope=1, RescaleIntercept=99, **WINDOW),
    "two windows": dicom(PICTURE, WindowCenter=[128, 20], WindowWidth=[256, 10]),
    "empty window": dicom(DEEP, WindowCenter=None, WindowWidth=None),
    "lookup table": dicom(
        SHUFFLED, RescaleSlope=1, RescaleIntercept=7, VOILUTSequence=table(SHUFFLE, 7)
    ),
    "modality table": dicom(SHUFFLED, ModalityLUTSequence=table(SHUFFLE)),
    "enhanced": dicom(
        OVEREXPOSED,
        PerFrameFunctionalGroupsSequence=item(FrameVOILUTSequence=item(**WINDOW)),
        **shared(PixelValueTransformationSequence=item(RescaleSlope=1 / 16, RescaleIntercept=0)),
    ),
    "table from below zero": dicom(
        SHUFFLED.astype(np.int16) - 100, VOILUTSequence=table(SHUFFLE, 2**16 - 100)
    ),
    "unknown function": dicom(PICTURE, VOILUTFunction="GAMMA", **WINDOW),
    "window beside the values": dicom(DEEP, WindowCenter=-900, WindowWidth=50),
    "window of one value": dicom(DEEP, WindowCenter=900, WindowWidth=1),
    "width alone": dicom(DEEP, WindowWidth=50),
    "zero slope": dicom(DEEP, RescaleSlope=0, RescaleIntercept=0),
    "empty table": dicom(PICTURE, VOILUTSequence=item(), **WINDOW),
    "flat table": dicom(PICTURE, ModalityLUTSequence=table([5] * 256)),
    "colour": dicom(np.dstack([PICTURE] * 3), "RGB"),
}


@pytest.mark.parametrize("kind", DICOMS)
def test_dicom_is_read_as_displayed(kind, tmp_path):
    DICOMS[kind].save_as(tmp_path / "IM0001", enforce_file_format=True)
    assert_is_the_picture(tmp_path / "IM0001")


ENCODERS = {
    uid.JPEGExtended12Bit: lambda: imagecodecs.jpeg8_encode(DEEP, 100, bitspersample=12),
    uid.JPEGLosslessSV1: lambda: imagecodecs.ljpeg_encode(DEEP),
    uid.JPEGLSLossless: lambda: imagecodecs.jpegls_encode(DEEP),
    uid.JPEG2000Lossless: lambda: imagecodecs.jpeg2k_encode(DEEP, codecformat="j2k"),
    uid.HTJ2KLossless: lambda: imagecodecs.htj2k_encode(DEEP, reversible=True),
}


@pytest.mark.parametrize("packed", ["RLE", "jpeg_ls_lossless", "jp2klossless", "bigendian"])
def test_pydicoms_own_signed_samples(packed):
    folder = Path(pydicom.__file__).parent / "data" / "test_files"
    expected = read_image(folder / "MR_small.dcm")
    np.testing.assert_array_equal(read_image(folder / f"MR_small_{packed}.dcm"), expected)


@pytest.mark.parametrize("syntax", ENCODERS)
def test_compressed_dicom(syntax, tmp_path):
    dataset, path = dicom(DEEP, BitsStored=12, HighBit=11), tmp_path / "packed"
    dataset.PixelData = encapsulate([bytes(ENCODERS[syntax]())])
    dataset.file_meta.TransferSyntaxUID = syntax
    dataset.save_as(path, enforce_file_format=True)
    assert_is_the_picture(path, 0.002)
    path.write_bytes(path.read_bytes()[:-3000])
    with pytest.raises(InputError, match="truncated"):
        read_image(path)


def test_dicom_without_a_preamble(tmp_path):
    bare = dicom(DEEP)
    del bare.file_meta
    bare.save_as(tmp_path / "old", implicit_vr=True)
    assert_is_the_picture(tmp_path / "old")


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "dcm"])
@pytest.mark.parametrize("kept", [0, 0.02, 0.6])
def test_a_truncated_file_is_named_and_quotes_no_header(suffix, kept, tmp_path):
    path = tmp_path / f"film.{suffix}"
    if suffix == "dcm":
        dicom(DEEP).save_as(path, enforce_file_format=True)
    else:
        Image.fromarray(PICTURE).save(path)
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(InputError, match=rf"film\.{suffix}: .*truncated") as error:
        read_image(path)
    assert "Secret" not in str(error.value)


@pytest.mark.parametrize("side", [9_000, 12_000, 60_000])
def test_an_oversized_file_is_refused_from_its_header(side, tmp_path):
    path = tmp_path / "huge.png"
    Image.fromarray(PICTURE).save(path)
    content = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    path.write_bytes(content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:])
    with pytest.raises(InputError, match="oversized"):
        read_image(path)


def test_other_unusable_images(tmp_path):
    stack = np.stack([PICTURE] * 5)
    tifffile.imwrite(tmp_path / "stack.tif", stack)
    dicom(stack).save_as(tmp_path / "stack.dcm", enforce_file_format=True)
    for source, reason in [
        (tmp_path / "stack.tif", "5 frames"),
        (tmp_path / "stack.dcm", "5 frames"),
        (tmp_path / "missing.png", "cannot be opened"),
        (stack, "not one image"),
        (np.full((20, 20), 7), "flat"),
        (np.where(PICTURE > 9, PICTURE, np.nan), "NaN"),
        (PICTURE[:3], "too small"),
    ]:
        with pytest.raises(InputError, match=reason):
            read_image(source)


@pytest.mark.parametrize(
    "name",
    ["voi-8-bit", "voi-8-bit-packed", "modality-12-bit", "blank-voi-function", "narrow-window"],
)
def test_dicom_tables_and_windows_keep_a_ramp(name):
    ramp = read_image(SAMPLES / f"{name}.dcm").ravel()
    assert (np.diff(ramp) >= 0).all() and len(np.unique(ramp)) > 200


def test_declared_padding_takes_none_of_the_range():
    image = read_image(SAMPLES / "padding.dcm")
    assert np.ptp(image[8:-8, 8:-8]) == 1 and not image[:8].any()


@pytest.mark.parametrize("name", ["planar-16-bit", "signed-8-bit"])
def test_tiff_layouts_that_pillow_misreads(name):
    rows, columns = np.indices((96, 128))
    expected = (2 * columns + rows) / (2 * 127 + 95)
    np.testing.assert_allclose(read_image(SAMPLES / f"{name}.tif"), expected, atol=0.01)


@pytest.mark.parametrize(
    ("stored", "fill", "photometric", "tags"),
    [
        (DEEP, 65535, "MONOCHROME2", [("PixelPaddingValue", "US", 65535)]),
        (5000 - DEEP, 0, "MONOCHROME1", [("PixelPaddingValue", "US", 0)]),
        (DEEP.astype("i2"), -2000, "MONOCHROME2", [("PixelPaddingValue", "US", 63536)]),
        (
            DEEP,
            9500,
            "MONOCHROME2",
            [("PixelPaddingValue", "US", 9999), ("PixelPaddingRangeLimit", "US", 9000)],
        ),
    ],
)
def test_padding_is_black_however_it_is_declared(stored, fill, photometric, tags, tmp_path):
    dataset = dicom(np.pad(stored, 4, constant_values=fill), photometric)
    for declared in tags:
        dataset.add_new(*declared)
    dataset.save_as(tmp_path / "a", enforce_file_format=True)
    np.testing.assert_allclose(read_image(tmp_path / "a"), np.pad(PICTURE / 255, 4), atol=1e-5)


def test_a_tag_that_cannot_be_parsed_does_not_cost_the_pixels(tmp_path):
    path = tmp_path / "a"
    dicom(DEEP, WindowCenter="77.5", WindowWidth="88.5").save_as(path, enforce_file_format=True)
    path.write_bytes(path.read_bytes().replace(b"88.5", b"wide", 1))
    assert_is_the_picture(path)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_deep_tiff_is_turned_as_pillow_turns_a_plain_one(orientation, tmp_path):
    for name, pixels in (("plain", PICTURE), ("deep", DEEP)):
        tifffile.imwrite(tmp_path / name, pixels, extratags=[(274, "H", 1, orientation)])
    np.testing.assert_allclose(
        read_image(tmp_path / "deep"), read_image(tmp_path / "plain"), atol=1e-5
    )


HALF = PICTURE[::2]  # Its pixels are twice as tall as they are wide.


def saved(dataset):
    return lambda path: dataset.save_as(path, enforce_file_format=True)


OBLONG = {
    "spacing": saved(dicom(HALF, PixelSpacing=[0.4, 0.2])),
    "imager": saved(dicom(HALF, PixelSpacing=[0, 0], ImagerPixelSpacing=[0.4, 0.2])),
    "ratio": saved(dicom(HALF, PixelAspectRatio=[2, 1])),
    "enhanced": saved(dicom(HALF, **shared(PixelMeasuresSequence=item(PixelSpacing=[2, 1])))),
    "png": lambda path: Image.fromarray(HALF).save(path, "PNG", dpi=(200, 100)),
    "jpeg": lambda path: Image.fromarray(HALF).save(path, "JPEG", dpi=(200, 100)),
    "tiff": lambda path: tifffile.imwrite(path, HALF, resolution=(200, 100)),
    "deep tiff": lambda path: tifffile.imwrite(path, DEEP[::2], resolution=(200, 100)),
}


@pytest.mark.parametrize("kind", OBLONG)
def test_oblong_pixels_are_made_square(kind, tmp_path):
    OBLONG[kind](tmp_path / "a")
    image = read_image(tmp_path / "a")
    assert image.shape == PICTURE.shape
    assert np.corrcoef(image.ravel(), PICTURE.ravel())[0, 1] > 0.95


@pytest.mark.parametrize(
    ("header", "view"),
    [
        ({}, ""),
        ({"Modality": "CT"}, "a CT image"),
        ({"Modality": "DX", "ViewPosition": "LL"}, "a lateral view"),
        ({"ViewCodeSequence": item(CodeMeaning="left lateral")}, "a lateral view"),
        ({"SeriesDescription": "Chest LAT"}, "a lateral view"),
        ({"PatientOrientation": ["A", "F"]}, "a lateral view"),
        ({"SeriesDescription": "Chest PA and LAT", "PatientOrientation": ["L", "F"]}, ""),
        ({"ViewPosition": "PA", "SeriesDescription": "lateral"}, ""),
    ],
)
def test_the_header_says_when_a_picture_is_not_a_frontal_film(header, view, tmp_path):
    saved(dicom(DEEP, **header))(tmp_path / "a")
    assert read_film(tmp_path / "a").view == view
