import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import ssdmm
from ssdmm import plots
from ssdmm.features import Augmentation, TextureFeatures
from ssdmm.plots.networks import PAPER_METRICS


class Corner:
    """Calls an image rough by the detail in one known box."""

    classes_ = np.array(["rough", "smooth"])

    def predict_proba(self, images):
        odds = np.array([400 * image[10:20, 60:75].std() for image in images])
        return np.column_stack([expit(odds), expit(-odds)])


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def test_the_map_finds_the_region_that_a_confident_model_uses():
    image = np.random.default_rng(0).random((60, 90))
    found = ssdmm.occlusion_map(Corner(), image)
    row, column = np.unravel_index(found.evidence.argmax(), image.shape)
    assert (found.label, found.probability) == ("rough", 1)
    assert 10 <= row < 20 and 60 <= column < 75
    assert found.evidence[45:] == pytest.approx(0)
    assert ssdmm.occlusion_map(Corner(), image, "smooth").evidence == pytest.approx(-found.evidence)
    assert plots.plot_occlusion(found).get_title() == "rough, p = 1.00"


def test_texture_outside_a_fixed_mask_is_no_evidence(stripes):
    images, labels, _ = stripes(6, 0)
    mask = np.zeros((40, 40), bool)
    mask[:16] = True
    classifier = make_pipeline(StandardScaler(), LogisticRegression())
    model = ssdmm.ImageClassifier(TextureFeatures("paper", n_jobs=1), classifier)
    model.fit(images, labels, masks=[mask] * len(images))
    evidence = ssdmm.occlusion_map(model, images[0], steps=5, mask=mask).evidence
    assert np.abs(evidence[:16]).max() > 0.05
    assert evidence[30:] == pytest.approx(0, abs=0.01)


def test_hiding_stripes_weakens_sgs(trained, stripes):
    found = ssdmm.occlusion_map(trained, stripes(1, 5)[0][0], window=0.7, steps=2)
    assert found.label == "across" and found.evidence.mean() > 0


def test_training_curves_show_the_history(trained):
    lines = {line.get_label(): line for line in plots.plot_training(trained.history_).lines}
    assert list(lines["validation"].get_ydata()) == trained.history_["validation_accuracy"]
    assert len(plots.plot_training([trained.history_] * 3, "loss").lines[-1].get_xdata()) == 3
    with pytest.raises(ssdmm.InputError, match="frozen"):
        plots.plot_training(None)


def test_kernel_bars_are_the_means_of_the_runs():
    runs = pd.DataFrame(
        {"model": ["SGS", "SGS", "SS"]} | dict.fromkeys(PAPER_METRICS, (1, 0.8, 0.5))
    )
    heights = [bar.get_height() for bar in plots.plot_kernels(runs).patches]
    assert heights == pytest.approx([90] * 7 + [50] * 7)


def test_the_augmentation_plot_has_a_column_for_each_kind_that_is_on(stripes):
    pytest.importorskip("torch")
    figure = plots.plot_augmentation(stripes(1, 0)[0][0], Augmentation().only("noise", "scale"), 1)
    assert [ax.get_title() for ax in figure.axes] == ["original", "noise", "scale", "all"]
