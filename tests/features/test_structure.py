import numpy as np
import pytest
from PIL import Image

from ssdmm.evaluation import simulated_films
from ssdmm.features import glcm_features, segment_lungs
from ssdmm.features.opacities import opacities

FILMS = simulated_films(count=8, size=256).X
MASKS = [segment_lungs(film) for film in FILMS]


def measured(image, mask):
    return np.array(list(glcm_features(image, mask, "structure").values()))


def turned(image, resampling):
    return np.asarray(Image.fromarray(image).rotate(6, resampling))


def test_a_film_stays_nearer_itself_than_any_other_when_it_is_turned_or_regraded():
    rows = np.array([measured(*pair) for pair in zip(FILMS, MASKS, strict=True)])
    apart = np.abs(rows[1:] - rows[0]).mean(axis=1).min()
    for image, mask in [
        (turned(FILMS[0], Image.BICUBIC), turned(MASKS[0], Image.NEAREST)),
        (np.sqrt(FILMS[0], dtype=float), MASKS[0]),
    ]:
        assert np.abs(measured(image, mask) - rows[0]).mean() < 0.4 * apart


def test_mirroring_a_film_only_swaps_its_sides():
    mirrored = measured(FILMS[1][:, ::-1], np.array([0, 2, 1])[MASKS[1][:, ::-1]]).reshape(-1, 3)
    plain = measured(FILMS[1], MASKS[1]).reshape(-1, 3)
    assert np.abs(mirrored * [1, -1, 1] - plain).mean() < 0.01


def test_nothing_outside_the_mask_matters():
    scribbled = np.where(MASKS[0], FILMS[0], FILMS[1][::-1])
    np.testing.assert_array_equal(measured(scribbled, MASKS[0]), measured(FILMS[0], MASKS[0]))


@pytest.mark.parametrize("mask", [None, MASKS[0] == 1, np.tri(256), MASKS[0].clip(0, 1).T])
def test_any_region_gives_finite_values(mask):
    assert np.isfinite(measured(np.indices((256, 256))[1] // 40, mask)).all()


def test_a_planted_opacity_is_recovered_and_clear_lung_is_left_alone():
    film, centre = FILMS[0] / np.float32(255), np.argwhere(MASKS[0] == 2).mean(axis=0)
    blob = 0.3 * np.exp(-np.sum((np.indices(film.shape).T - centre).T ** 2, axis=0) / 200)
    assert opacities(film, MASKS[0]).max() < 0.03
    found = opacities(film + blob, MASKS[0])
    assert found.max() > 0.18 and np.corrcoef(found.ravel(), blob.ravel())[0, 1] > 0.9
