import mahotas
import numpy as np
import pytest
from scipy import ndimage
from skimage.data import brick, camera
from skimage.feature import graycomatrix

from ssdmm import InputError
from ssdmm.features import cooccurrence_features, glcm_features, read_image, segment_lungs, zones
from ssdmm.features.regions import Region
from ssdmm.features.resampling import resize

# The digital phantom (Alex Zwanenburg) and "2D, averaged" reference values of the Image Biomarker
# Standardization Initiative, Radiology 2020;295(2):328-338, both CC BY 4.0. One slice a line, with
# voxels outside the mask set to 0; each value has its tolerance.
PHANTOM = [
    "14411 14611 41641 44641",
    "14411 11611 01311 44611",
    "14400 11111 11011 11611",
    "14400 11111 11111 11611",
]
IBSI = {
    "contrast": (5.28, 0.005),
    "correlation": (-0.0121, 5e-05),
    "energy": (0.368, 0.0005),
    "entropy": (2.05, 0.005),
    "difference_variance": (2.9, 0.05),
    "difference_entropy": (1.4, 0.05),
    "normalised_inverse_difference": (0.851, 0.0005),
    "information_correlation_1": (-0.155, 0.0005),
    "information_correlation_2": (0.487, 0.0005),
    "joint_average": (2.14, 0.005),
    "joint_variance": (2.69, 0.005),
    "dissimilarity": (1.42, 0.005),
    "cluster_tendency": (5.47, 0.005),
    "cluster_shade": (7.0, 0.5),
}

SETS = ["default", "paper"]


def two_lungs(size):
    y, x = np.mgrid[:size, :size] / size
    left, right = ((((x - at) / 0.17) ** 2 + ((y - 0.5) / 0.4) ** 2 < 1) for at in (0.28, 0.72))
    return (left + 2 * right).astype(np.uint8)


def values(*arguments):
    return np.array(list(glcm_features(*arguments).values()))


def test_every_statistic_matches_the_ibsi_phantom():
    slices = [np.array([[int(v) for v in row] for row in text.split()]) for text in PHANTOM]
    measured = [cooccurrence_features(levels, 6) for levels in slices]
    assert measured[0].keys() == IBSI.keys()
    for name, (value, tolerance) in IBSI.items():
        assert np.mean([each[name] for each in measured]) == pytest.approx(value, abs=tolerance)


@pytest.mark.parametrize("distance", [1, 3])
def test_statistics_match_mahotas(distance):
    levels = (camera()[::4, ::4] // 8 + 1) * (two_lungs(128) > 0)
    ours = cooccurrence_features(levels, 32, distance)
    theirs = mahotas.features.haralick(
        levels, ignore_zeros=True, return_mean=True, use_x_minus_y_variance=True, distance=distance
    )
    names = {"energy": 0, "contrast": 1, "correlation": 2, "entropy": 8, "difference_variance": 9}
    names |= {"difference_entropy": 10, "information_correlation_1": 11}
    for name, index in names.items():
        assert ours[name] == pytest.approx(theirs[index])


def test_each_zones_matrix_matches_scikit_image():
    region = Region.cut(camera(), two_lungs(512))
    matrices = zones.zone_matrices(region)
    for ours, (levels, zone, distance) in zip(matrices, zones.quantised_views(region), strict=True):
        for number in range(12):
            own = levels * (zone == number)
            theirs = graycomatrix(own, [distance], [0, np.pi / 2], 17, symmetric=True)[1:, 1:, 0]
            np.testing.assert_array_equal(ours[number, ::2], np.moveaxis(theirs, -1, 0))


def test_the_named_sets():
    assert len(glcm_features(brick(), feature_set="paper")) == 9
    assert len(glcm_features(brick())) == 648
    with pytest.raises(InputError, match="paper"):
        glcm_features(brick(), feature_set="haralick")


@pytest.mark.parametrize("feature_set", SETS)
@pytest.mark.parametrize("filler", [-1e6, 0, np.nan])
def test_pixels_outside_the_mask_change_nothing(feature_set, filler):
    mask, image = two_lungs(512), camera().astype(float)
    changed = np.where(mask, image, filler)
    assert glcm_features(changed, mask, feature_set) == glcm_features(image, mask, feature_set)


@pytest.mark.parametrize("feature_set", SETS)
def test_bit_depth_and_the_masks_coding_change_nothing(feature_set):
    mask, image = two_lungs(512), camera()
    expected = values(image, mask, feature_set)
    for same in (image.astype(np.int16) * 16 - 2000, image / 255, image.astype(np.uint16) * 257):
        np.testing.assert_allclose(values(same, mask, feature_set), expected, atol=0.01)
    for same in (mask > 0, (mask > 0) * np.uint8(255), mask.astype(float), 3 * mask):
        np.testing.assert_array_equal(values(image, same, feature_set), expected)


@pytest.mark.parametrize("feature_set", SETS)
def test_image_size_matters_far_less_than_the_patient(data, feature_set):
    films = [read_image(file) for file in sorted(data.glob("montgomery/images/*"))[:6]]

    def measured(size):
        copies = [resize(film, (size, size)) for film in films]
        return np.array([values(copy, segment_lungs(copy), feature_set) for copy in copies])

    small, large = measured(448), measured(1200)
    assert np.median(np.abs(small - large) / large.std(axis=0)) < 0.15


def test_an_opacity_shows_in_its_own_zone_as_an_asymmetry():
    noise = ndimage.gaussian_filter(np.random.default_rng(0).random((256, 128)), 1)
    image, mask = np.c_[noise, noise[:, ::-1]], two_lungs(256)
    image[:100, 128:] += 0.3
    features = glcm_features(image, mask)
    name = "brightness128_d1_joint_average_{}_outer_asymmetry"
    assert features[name.format("upper")] > 5 > 0.5 > features[name.format("lower")]
    mirrored = glcm_features(image[:, ::-1], (mask > 0)[:, ::-1])
    assert mirrored == pytest.approx(features, abs=0.25)


@pytest.mark.parametrize("feature_set", SETS)
def test_odd_masks_give_finite_values_or_a_reason(feature_set):
    rng = np.random.default_rng(0)
    for _ in range(12):
        shape = rng.integers(8, 200, 2)
        blobs = ndimage.gaussian_filter(rng.random(shape), rng.uniform(1, 20))
        mask = blobs > np.quantile(blobs, rng.uniform(0, 0.7))
        assert np.isfinite(values(rng.integers(0, 2, shape), mask, feature_set)).all()
    for mask, reason in [
        (np.zeros((512, 512)), "empty"),
        (np.eye(512), "neighbouring"),
        (np.eye(512) + np.eye(512, k=1), "too thin"),
        (np.ones((100, 512)), "512 x 100"),
    ]:
        with pytest.raises(InputError, match=reason):
            glcm_features(camera(), mask, feature_set)
    with pytest.raises(InputError, match="flat"):
        glcm_features(two_lungs(64) > 0, two_lungs(64), feature_set)
