import dataclasses

import numpy as np
import pytest
from scipy import ndimage

import ssdmm
from ssdmm.features import Augmentation

torch = pytest.importorskip("torch")

Y, X = np.mgrid[:64, :64] - 31.5
SPOT = np.exp(-((X - 12) ** 2 + Y**2) / 8).astype(np.float32)


def changed(augmentation, image=SPOT, seed=0):
    batch = torch.tensor(image).expand(200, 1, -1, -1)
    return augmentation(batch, torch.Generator().manual_seed(seed))[:, 0].numpy()


def centres(name):
    return np.array([ndimage.center_of_mass(i) for i in changed(Augmentation().only(name))]) - 31.5


def test_everything_off_changes_nothing():
    assert (changed(Augmentation().only()) == SPOT).all()


@pytest.mark.parametrize("name", [field.name for field in dataclasses.fields(Augmentation)])
def test_each_kind_acts_alone_and_is_seeded(name):
    one = Augmentation().only(name)
    assert changed(one).std(axis=0).max() > 0.005
    assert (changed(one) == changed(one)).all()
    assert (changed(one) != changed(one, seed=1)).any()


def test_position_moves_up_to_its_share_of_the_side():
    assert np.abs(centres("position") - [0, 12]).max(axis=0) == pytest.approx(6.4, abs=0.2)


def test_rotation_turns_about_the_centre_up_to_its_degrees():
    y, x = centres("rotation").T
    assert np.hypot(x, y) == pytest.approx(12, abs=0.05)
    assert np.degrees(np.abs(np.arctan2(y, x)).max()) == pytest.approx(15, abs=0.5)


def test_scale_moves_along_the_radius_both_ways():
    y, x = centres("scale").T
    assert y == pytest.approx(0, abs=0.01)
    assert x.min() < 11 and x.max() > 16


def test_brightness_keeps_the_order_of_pixels():
    ramp = np.linspace(0, 1, 64, dtype=np.float32).reshape(8, 8)
    assert (np.diff(changed(Augmentation().only("brightness"), ramp).reshape(200, -1)) >= 0).all()


def test_noise_reaches_its_deviation():
    noisy = changed(Augmentation().only("noise"), np.full((64, 64), 0.5, np.float32))
    assert noisy.std(axis=(1, 2)).max() == pytest.approx(0.04, rel=0.06)


def test_true_means_the_default_amount_and_negative_is_refused():
    assert Augmentation(rotation=True, noise=True) == Augmentation()
    with pytest.raises(ssdmm.InputError, match="rotation"):
        Augmentation(rotation=-1)
