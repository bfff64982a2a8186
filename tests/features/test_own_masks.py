from pathlib import Path

import nibabel
import nrrd
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage.data import camera

from ssdmm import InputError
from ssdmm.evaluation import simulated_films
from ssdmm.features import TextureFeatures, glcm_features, read_mask, segment_lungs

SAMPLES = Path(__file__).with_name("pictures")
PICTURE = camera()[::4, ::4][:, :96]
SIDES = np.zeros((128, 96), np.uint8)
SIDES[20:100, 10:30], SIDES[24:110, 40:90] = 1, 2
INSIDE = SIDES > 0
ORGANS = np.array([0, 7, 4], np.uint8)[SIDES]
ORGANS[112:120, 20:70] = 9


def indexed(indices, palette):
    picture = Image.fromarray(indices.astype(np.uint8))
    picture.putpalette(palette)
    return picture


WHITE = Image.fromarray(INSIDE * np.uint8(255))
VIRIDIS = indexed(INSIDE, [68, 1, 84, 253, 231, 37])
CUT_OUT = Image.fromarray(INSIDE * (PICTURE // 2 + 50))
PAINTED = np.zeros((128, 96, 4), np.uint8)
PAINTED[..., 3] = 128 * INSIDE
SAVED = {
    "white.png": WHITE,
    "white.jpg": WHITE,
    "bits.png": WHITE.convert("1"),
    "halved.png": WHITE.resize((48, 64), Image.NEAREST),
    "labels.png": Image.fromarray(SIDES),
    "palette.png": indexed(SIDES, [0, 0, 0, 0, 0, 128, 255, 255, 0]),
    "on white.png": indexed(SIDES, [255, 255, 255, 200, 0, 0, 0, 0, 0]),
    "background last.png": indexed(~INSIDE, [255, 255, 255, 0, 0, 0]),
    "viridis.png": VIRIDIS.convert("RGBA"),
    "viridis.jpg": VIRIDIS.convert("RGB"),
    "viridis in grey.png": VIRIDIS.convert("L"),
    "palette.tif": VIRIDIS,
    "cut out.png": CUT_OUT,
    "dark cut out.png": Image.fromarray(INSIDE * PICTURE),
    "cut out.jpg": CUT_OUT,
    "soft.png": Image.fromarray(ndimage.gaussian_filter(np.asarray(WHITE), 1)),
    "chances.tif": Image.fromarray(ndimage.gaussian_filter(INSIDE * np.float32(0.9), 1) + 0.02),
    "black on a clear layer.png": Image.fromarray(PAINTED),
}


@pytest.mark.parametrize("name", SAVED)
def test_masks_as_people_save_them(name, tmp_path):
    SAVED[name].save(tmp_path / name)
    wrong = np.mean(read_mask(tmp_path / name, SIDES.shape) != SIDES)
    assert wrong < (0.01 if name in ("viridis.jpg", "cut out.jpg") else 0.001)


@pytest.mark.parametrize("name", ["mask-with-greys.png", "mask-palette.png"])
def test_the_sample_masks_are_both_lungs(name):
    mask = read_mask(SAMPLES / name, (128, 128))
    np.testing.assert_array_equal(mask > 0, np.asarray(Image.open(SAMPLES / "mask-palette.png")))
    assert abs(np.log(np.sum(mask == 1) / np.sum(mask == 2))) < 0.3


def nifti(data, axes, kind=nibabel.Nifti1Image):
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.transpose(axes), 0 if np.array_equal(axes, np.eye(3)) else 9
    return lambda path: kind(data, affine).to_filename(path)


def nearly_raw(data, **header):
    return lambda path: nrrd.write(str(path), data, header)


VOLUMES = {
    "itk.nii.gz": nifti(ORGANS.T[..., None], np.diag([-1, -1, 1])),
    "no geometry.nii": nifti(ORGANS.T, np.eye(3)),
    "rows flipped.nii": nifti(ORGANS[::-1].T[..., None], np.diag([-1, 1, 1]), nibabel.Nifti2Image),
    "ras.nii.gz": nifti(ORGANS[::-1, ::-1].T[..., None].astype(float), 0.7 * np.eye(3)),
    "coronal.nii.gz": nifti(ORGANS[::-1].T[:, None], np.diag([-1, 1, 1])),
    "rows first.nii": nifti(ORGANS[..., None], [[0, 0, -1], [-1, 0, 0], [0, 1, 0]]),
    "oblong.nii": nifti(ORGANS[::2].T[..., None], np.diag([-1, -2, 1])),
    "plain.nrrd": nearly_raw(ORGANS.T),
    "lps.nrrd": nearly_raw(
        ORGANS.T[..., None], space="left-posterior-superior", **{"space directions": np.eye(3)}
    ),
    "ras.nrrd": nearly_raw(
        ORGANS[::-1, ::-1].T[..., None], space="RAS", **{"space directions": np.eye(3)}
    ),
}


@pytest.mark.parametrize("name", VOLUMES)
def test_nifti_and_nrrd_masks_lie_as_the_picture_does(name, tmp_path):
    VOLUMES[name](path := tmp_path / name)
    np.testing.assert_array_equal(read_mask(path, SIDES.shape, label=[4, 7]), SIDES)
    np.testing.assert_array_equal(read_mask(path, SIDES.shape, label=7) > 0, SIDES == 1)
    with pytest.raises(InputError, match=r"labels 4, 7, 9.*--mask-label"):
        read_mask(path, SIDES.shape)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(InputError, match=f"{name}.*damaged"):
        read_mask(path, SIDES.shape)


def test_a_pair_of_labels_needs_no_choice_and_a_stack_is_refused(tmp_path):
    nearly_raw(np.array([0, 2, 1])[SIDES].T)(tmp_path / "pair.nrrd")
    np.testing.assert_array_equal(read_mask(tmp_path / "pair.nrrd", SIDES.shape), SIDES)
    nifti(np.dstack([SIDES] * 3), np.eye(3))(tmp_path / "stack.nii")
    with pytest.raises(InputError, match="128 x 96 x 3 voxels"):
        read_mask(tmp_path / "stack.nii", SIDES.shape)


def test_a_volume_whose_header_lies_is_refused(tmp_path):
    film = simulated_films(count=1).X[0]
    lungs = segment_lungs(film).clip(0, 1)
    nifti(lungs.T, np.eye(3))(tmp_path / "right.nii")
    nifti(lungs, np.eye(3))(tmp_path / "wrong.nii")
    found = TextureFeatures().extract([film] * 2, [tmp_path / "right.nii", tmp_path / "wrong.nii"])
    assert list(found.skipped) == [1] and "turned or mirrored" in found.skipped[1]


def test_the_label_reaches_the_features_and_their_cache():
    expected = list(glcm_features(PICTURE, SIDES, "paper").values())
    features = TextureFeatures("paper", "none")
    assert not np.allclose(features.transform([PICTURE], [ORGANS])[0], expected, atol=0.01)
    chosen = features.set_params(mask_label=[4, 7]).transform([PICTURE], [ORGANS])[0]
    np.testing.assert_allclose(chosen, expected, atol=0.01)
    with pytest.raises(InputError, match="no label 5, only 0, 4, 7, 9"):
        glcm_features(PICTURE, ORGANS, mask_label=5)
    with pytest.raises(InputError, match="whole number"):
        read_mask(ORGANS, ORGANS.shape, "lung")


def test_a_mask_may_be_on_either_grid_of_an_image_with_oblong_pixels(tmp_path):
    Image.fromarray(PICTURE[::2]).save(path := tmp_path / "a.png", dpi=(200, 100))
    masks = [SIDES, SIDES[::2]]
    np.testing.assert_array_equal(*TextureFeatures("paper").transform([path] * 2, masks))
    assert glcm_features(path, masks[0]) == glcm_features(path, masks[1])


@pytest.mark.parametrize("size", [1, 4])
def test_a_mask_with_no_neighbouring_pixels_is_refused(size):
    rows, columns = np.indices((128 * size, 96 * size))
    for scattered in ((rows + columns) % 2 == 0, (rows % 2 == 0) & (columns % 2 == 0)):
        with pytest.raises(InputError, match="neighbouring pixels"):
            glcm_features(PICTURE, scattered)
