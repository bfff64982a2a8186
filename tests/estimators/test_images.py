import numpy as np
import pandas as pd
import pytest
from skimage.data import brick, camera, gravel
from sklearn.naive_bayes import GaussianNB

import ssdmm
from ssdmm import ImageClassifier, InputError, MixtureClassifier
from ssdmm.estimators.images import SkippedImagesWarning
from ssdmm.features import TextureFeatures

FLAT = np.zeros((32, 32))


def patches(first_row, rows):
    corners = [
        (r, c) for r in range(first_row, first_row + 64 * rows, 64) for c in range(0, 512, 64)
    ]
    images = [
        picture[r : r + 64, c : c + 64] for picture in (brick(), gravel()) for r, c in corners
    ]
    return images, np.repeat(["brick", "gravel"], len(corners))


def quick(feature_set="paper"):
    return ImageClassifier(TextureFeatures(feature_set, "none", n_jobs=1), GaussianNB())


@pytest.fixture(scope="module")
def model():
    images, y = patches(0, 4)
    mixture = MixtureClassifier(
        n_components=1, method="laplace", embed="whiten", draws=100, n_jobs=1
    )
    with pytest.warns(SkippedImagesWarning, match="1 of gravel: image 64 .flat"):
        model = quick("default").set_params(classifier=mixture)
        return model.fit([*images, FLAT], [*y, "gravel"], groups=np.arange(65) // 4)


def test_it_classifies_new_images_and_counts_the_skipped(model):
    assert model.score(*patches(320, 1)) == 1
    assert model.skipped_by_class_ == {"gravel": 1} and list(model.skipped_) == [64]


def test_a_skipped_image_keeps_its_row_and_has_no_label(model):
    images, _ = patches(320, 1)
    table = model.predict_table([images[0], "gone.png", images[-1], camera()])
    assert list(table["label"][[0, 2]]) == ["brick", "gravel"]
    assert table.drop(columns=["skipped", "flagged"]).loc[1].isna().all()
    assert "cannot be opened" in table["skipped"][1] and table["novelty"][3] > 0.99
    assert model.predict_table([FLAT])["p_brick"].isna().all()
    with pytest.raises(InputError, match=r"gone\.png"):
        model.predict(["gone.png"])


def test_a_saved_model_predicts_the_same_and_keeps_its_settings(model, tmp_path):
    images, _ = patches(320, 1)
    model.save(tmp_path / "model")
    loaded = ssdmm.load(tmp_path / "model")
    pd.testing.assert_frame_equal(loaded.predict_table(images), model.predict_table(images))
    loaded.features_.set_params(lungs="threshold")
    with pytest.raises(InputError, match="Fit it again"):
        loaded.predict(images)


def test_a_model_fitted_inside_masks_asks_for_masks():
    images, y = patches(0, 1)
    masks = [np.tri(64)] * len(images)
    fitted = quick().fit(images, y, masks=masks)
    assert np.mean(fitted.predict(images, masks) == y) > 0.9
    with pytest.raises(InputError, match="your own masks"):
        fitted.predict(images)


def test_ordinary_lung_masks_are_not_needed_again(data):
    files, masks = (sorted(data.glob(f"montgomery/{kind}/*"))[:8] for kind in ("images", "masks"))
    fitted = ImageClassifier(classifier=GaussianNB()).fit(files, np.arange(8) % 2, masks=masks)
    assert not fitted.own_masks_ and len(fitted.predict(files)) == 8


@pytest.mark.parametrize("reduction", [None, ssdmm.Reduction()])
def test_a_small_set_converges_under_the_defaults(reduction):
    features = TextureFeatures(lungs="none")
    fitted = ImageClassifier(features, reduction=reduction).fit(*patches(0, 5))
    assert fitted.converged_ and list(fitted.classifier_.n_components_) == [1, 1]
    assert fitted.score(*patches(384, 1)) == 1


def test_mistakes_are_named():
    images, y = patches(0, 1)
    with pytest.raises(InputError, match="No image of sky"):
        quick().fit([*images, FLAT], [*y, "sky"])
    with pytest.raises(InputError, match="16 images but 15 labels"):
        quick().fit(images, y[1:])
