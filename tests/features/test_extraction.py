import joblib
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from skimage.data import brick, camera, gravel
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from ssdmm import InputError
from ssdmm.features import MaskWarning, TextureFeatures, extraction, glcm_features, segment_lungs


def patches(picture, count):
    return [picture[at : at + 48, at : at + 48] for at in range(0, 5 * count, 5)]


@pytest.fixture
def paths(tmp_path, monkeypatch):
    monkeypatch.setenv("SSDMM_CACHE", str(tmp_path / "cache"))
    for number, patch in enumerate(patches(brick(), 4)):
        Image.fromarray(patch).save(tmp_path / f"{number}.png")
    return [tmp_path / f"{number}.png" for number in range(4)]


def test_bad_files_are_skipped_with_reasons_and_the_rest_finished(paths):
    paths[1].write_bytes(paths[1].read_bytes()[:200])
    images = [*paths, np.zeros((30, 30)), "gone.png", None]
    features = TextureFeatures(lungs="none")
    found = features.extract(images)
    assert list(found.table.index) == [0, 2, 3] and list(found.skipped) == [1, 4, 5, 6]
    assert "truncated" in found.skipped[1] and "flat" in found.skipped[4]
    assert found.table.loc[2].to_dict() == pytest.approx(glcm_features(paths[2]), abs=0.01)
    with pytest.raises(InputError, match=r"1\.png \(truncated.*image 4 \(flat"):
        features.transform(images)


def test_the_cache_follows_content_and_settings(paths, tmp_path, monkeypatch):
    calls = []
    monkeypatch.setattr(
        extraction, "glcm_features", lambda *a: calls.append(1) or glcm_features(*a)
    )
    features = TextureFeatures("paper", "none", n_jobs=1)
    first = features.transform(paths)
    paths[0].write_bytes(paths[3].read_bytes())
    np.testing.assert_array_equal(features.transform(paths), first[[3, 1, 2, 3]])
    assert len(calls) == 4
    assert not np.allclose(features.transform(paths[1:2], [np.tri(48)]), first[1])
    assert TextureFeatures("default", "none").transform(paths[1:2]).shape == (1, 648)
    for entry in (tmp_path / "cache").rglob("*.npz"):
        entry.write_bytes(entry.read_bytes()[:100])
    np.testing.assert_array_equal(features.transform(paths[1:]), first[1:])
    monkeypatch.setenv("SSDMM_CACHE", str(paths[0]))  # A file, so nothing can be written there.
    np.testing.assert_array_equal(features.transform(paths[1:]), first[1:])


def test_workers_give_the_same_table():
    images, features = patches(gravel(), 90), TextureFeatures("paper", "none", cache=False)
    with joblib.parallel_config(n_jobs=2):
        shared = features.extract(images).table
    pd.testing.assert_frame_equal(shared, features.set_params(n_jobs=1).extract(images).table)


def test_it_is_a_transformer_with_names():
    images, y = patches(brick(), 12) + patches(gravel(), 12), np.repeat([0, 1], 12)
    texture = TextureFeatures("paper", "none").set_output(transform="pandas")
    model = make_pipeline(texture, StandardScaler(), LogisticRegression())
    assert model.fit(images[::2], y[::2]).score(images[1::2], y[1::2]) == 1
    assert list(texture.transform(np.stack(images)))[:2] == ["contrast", "correlation"]
    with pytest.raises(InputError, match="in a list"):
        texture.transform(images[0])
    with pytest.raises(InputError, match="threshold"):
        TextureFeatures(lungs="auto").fit(images)


def test_outside_measures_only_what_is_outside():
    mask = np.zeros((512, 512), bool)
    mask[100:400, 80:220] = mask[100:400, 290:430] = True
    pair = [camera(), np.where(mask, brick(), camera())]
    outside = TextureFeatures("paper", "outside").transform(pair, [mask, mask])
    inside = TextureFeatures("paper").transform(pair, [mask, mask])
    np.testing.assert_allclose(*outside, rtol=1e-3)
    assert not np.allclose(*inside, rtol=0.05)


def test_an_implausible_mask_is_flagged_and_kept():
    with pytest.warns(MaskWarning, match="image 0 .the lungs cover 100%"):
        assert len(TextureFeatures("paper").transform([brick()], [np.ones((512, 512))])) == 1


def test_the_transformer_is_the_public_functions_and_stands_films_upright(data):
    film = np.asarray(Image.open(next(data.glob("montgomery/images/*0003*"))))
    expected = list(glcm_features(film, segment_lungs(film)).values())
    plain, turned = TextureFeatures().transform([film, np.rot90(film, 2)])
    np.testing.assert_allclose(plain, expected, atol=0.01)
    np.testing.assert_allclose(turned, expected, atol=0.05)


def test_workers_follow_a_change_of_folder(tmp_path, monkeypatch):
    names = [f"{number}.png" for number in range(40)]
    for picture in (brick, gravel):
        (tmp_path / picture.__name__).mkdir()
        monkeypatch.chdir(tmp_path / picture.__name__)
        for name, patch in zip(names, patches(picture(), 40), strict=True):
            Image.fromarray(patch).save(name)
        apart, here = (TextureFeatures("paper", "none", jobs, cache=False) for jobs in (2, 1))
        np.testing.assert_array_equal(apart.transform(names), here.transform(names))
