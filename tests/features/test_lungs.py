import subprocess
import sys
from importlib.resources import files

import numpy as np
import pytest
from scipy import ndimage
from skimage.data import brick, camera, gravel

from benchmarks.lung_data import masked_films
from ssdmm import InputError
from ssdmm.features import MaskWarning, read_image, segment_lungs
from ssdmm.features.masks import dice, mask_problem
from ssdmm.plots import mask_overlay, plot_masks


def held_out(name):
    films = masked_films(name).query("held_out")
    return [(read_image(film.file), read_image(film["mask"]) > 0.5) for _, film in films.iterrows()]


@pytest.fixture(scope="module")
def films(data):
    return held_out("montgomery")


def drawn_chest():
    y, x = np.mgrid[:240, :200] / [[[240]], [[200]]]
    left, right = ((((x - at) / 0.13) ** 2 + ((y - 0.45) / 0.3) ** 2 < 1) for at in (0.31, 0.69))
    image = 0.8 * (np.abs(x - 0.5) < 0.42) - 0.5 * (left | right)
    noise = np.random.default_rng(0).normal(0, 0.02, image.shape)
    return ndimage.gaussian_filter(image, 2) + noise, left, right


@pytest.mark.parametrize("method", ["learned", "threshold"])
def test_the_two_sides_of_a_drawn_chest(method):
    image, left, right = drawn_chest()
    mask = segment_lungs(image, method)
    assert mask.shape == image.shape and mask.dtype == np.uint8
    assert dice(mask == 1, left) > 0.85 and dice(mask == 2, right) > 0.85


def test_dice_on_films_that_the_model_never_saw(films):
    assert np.mean([dice(segment_lungs(film), truth) for film, truth in films]) > 0.95
    others = held_out("lung-masks")
    assert np.mean([dice(segment_lungs(film), truth) for film, truth in others]) > 0.83


def test_borders_and_labels_do_not_move_the_mask(films):
    for film, truth in films[:6]:
        margins = (30, 300), (250, 40)
        framed = np.pad(film, margins)
        framed[40:90, 20:200] = np.random.default_rng(0).random((50, 180)) > 0.5
        assert dice(segment_lungs(framed), np.pad(truth, margins)) > 0.93


def test_an_opaque_lobe_stays_inside(films):
    kept = []
    for film, truth in films[:8]:
        rows, columns = np.nonzero(truth)
        y, x = np.indices(film.shape)
        lobe = truth & (y < np.quantile(rows, 0.4)) & (x < columns.mean())
        haze = 0.85 * ndimage.gaussian_filter(lobe * 1.0, 6)
        dense = np.median(film[int(rows.mean()) : rows.max(), int(columns.mean())])
        kept.append(np.mean(segment_lungs(film + haze * (dense - film))[lobe] > 0))
    assert np.mean(kept) > 0.9


@pytest.mark.parametrize("turns", [1, 2, 3])
def test_a_turned_film_gives_the_turned_mask(films, turns):
    film, _ = films[turns]
    mask = np.rot90(segment_lungs(np.rot90(film, turns)), -turns)
    assert np.mean(mask == segment_lungs(film)) > 0.999


@pytest.mark.parametrize("picture", [brick, camera, gravel])
def test_other_pictures_are_flagged_and_never_become_the_whole_image(picture):
    with pytest.warns(MaskWarning, match="Implausible"):
        assert np.mean(segment_lungs(picture()) > 0) < 0.7


def test_reasons_for_implausible_masks():
    _, left, right = drawn_chest()
    assert mask_problem(left + 2 * right) == ""
    assert "one lung" in mask_problem(left)
    assert "times the size" in mask_problem(left + 2 * ndimage.binary_erosion(right, iterations=25))
    assert "100%" in mask_problem(1 + right)
    with pytest.raises(InputError, match="threshold"):
        segment_lungs(left, "otsu")


def test_the_model_is_small_and_needs_no_torch():
    assert len((files("ssdmm.features") / "lungs.npz").read_bytes()) < 1_000_000
    script = (
        "import sys, numpy, ssdmm; ssdmm.features.segment_lungs(numpy.eye(64));"
        "assert not {'torch', 'pymc'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-W", "ignore", "-c", script], check=True)


def test_numpy_runs_the_network_as_torch_trains_it():
    torch = pytest.importorskip("torch")
    from benchmarks.train_lungs import Network
    from ssdmm.features import unet

    torch.manual_seed(0)
    view, network = camera()[::4, ::4].astype(np.float32), Network()
    x = torch.from_numpy(unet.channels(view)).permute(2, 0, 1)[None]
    with torch.no_grad():
        for _ in range(8):
            network(x)  # Moves the normalisation's running statistics.
        logits = network.eval()(x)[0]
    chances, upright = unet.predict(view, network.export())
    np.testing.assert_allclose(chances, logits[:2].sigmoid(), atol=1e-4)
    assert upright == pytest.approx(float(logits[2].mean()), abs=1e-4)


def test_overlays_outline_the_mask_and_give_reasons():
    image, left, right = drawn_chest()
    picture, problem = mask_overlay(image, left | right)
    rows, _ = np.nonzero(np.ptp(picture, axis=2))
    assert not problem and rows.min() == pytest.approx(0.15 * 512, abs=4)
    figure = plot_masks([image, image, "$gone$.png"], [None, np.ones_like(left), None])
    titles = [ax.get_title() for ax in figure.axes]
    assert titles[0] == "image 0" and "100%" in titles[1] and "cannot be opened" in titles[2]
