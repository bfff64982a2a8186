import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import ndimage
from sklearn.metrics import adjusted_rand_score

from ssdmm.data.datasets import Dataset
from ssdmm.evaluation import find_copies, find_families, load_dataset


def images(pictures, y=None):
    X = np.fromiter(pictures, object)
    return Dataset("images", X, y)


def test_turned_flipped_shifted_and_noised_copies_are_found_in_their_files(tmp_path):
    rng = np.random.default_rng(0)
    for film in range(6):
        picture = ndimage.gaussian_filter(rng.normal(size=(160, 160)), 2)
        picture = 128 + 35 * picture / picture.std()
        versions = [
            picture,
            picture,
            picture[::-1].T,
            np.fliplr(picture) * 0.7 + rng.normal(0, 4, picture.shape),
            ndimage.shift(picture, (25, -18)),
            ndimage.rotate(picture, 37, order=1),
        ]
        for number, version in enumerate(versions):
            Image.fromarray(version.clip(0, 255).astype(np.uint8)).save(
                tmp_path / f"{film}{number}.jpg"
            )
    for name in ("broken.jpg", "cut.jpg"):
        (tmp_path / name).write_bytes(b"not a picture")
    truth = [*np.arange(6).repeat(6), 6, 7]
    assert adjusted_rand_score(truth, find_copies(load_dataset(tmp_path))) == 1


@pytest.mark.parametrize("noise", [3, 15])
@pytest.mark.parametrize("template", ["stripes", "chest"])
def test_pictures_on_one_template_are_not_copies(template, noise):
    rng = np.random.default_rng(1)
    down, across = np.mgrid[-1:1:96j, -1:1:96j]
    lungs = ((np.abs(across) - 0.42) / 0.28) ** 2 + (down / 0.65) ** 2 < 1
    base = 128 + 60 * np.sin(25 * down) if template == "stripes" else 190 - 120.0 * lungs
    pictures = [base + rng.normal(0, noise, base.shape) for _ in range(16)]
    assert len(set(find_copies(images(pictures, np.arange(16) % 2)))) == 16


def test_the_augmented_films_fall_into_their_runs_of_versions(data):
    folder = data / "covid-xray-augmented" / "COVID-19"
    # From this number on, each film's 18 altered versions are numbered consecutively.
    files = [folder / f"COVID-19 ({number})_jpg.jpg" for number in range(420, 420 + 4 * 18)]
    assert adjusted_rand_score(np.arange(72) // 18, find_copies(images(files))) == 1


def test_different_childrens_films_stay_apart(data):
    films = load_dataset(data / "pneumonia")
    first = np.unique(films.groups, return_index=True)[1][::25]
    assert len(set(find_copies(films.subset(first)))) == len(first)


@pytest.mark.parametrize(("parts", "noise"), [(4, 0.01), (5, 0.03), (12, 0.05)])
def test_near_copies_of_rows_are_found_whatever_their_totals(parts, noise):
    rng = np.random.default_rng(parts)
    rows = rng.dirichlet(np.full(parts, 3.0), 20).repeat(4, axis=0)
    rows *= rng.lognormal(0, noise, rows.shape) * rng.uniform(1, 100, (80, 1))
    found = find_copies(Dataset("table", pd.DataFrame(rows)))
    assert (found.reshape(20, 4) == found[::4, None]).all()
    assert len(set(found)) >= 18


@pytest.mark.parametrize("parts", [3, 10])
def test_independent_rows_and_tight_classes_are_not_copies(parts):
    rng = np.random.default_rng(parts)
    tight = rng.dirichlet(np.linspace(50, 20000, parts), 12)
    rows = np.vstack([rng.dirichlet(np.full(parts, 5.0), 500), tight, tight[:1]])
    found = find_copies(Dataset("table", pd.DataFrame(rows), np.repeat(["a", "b"], [500, 13])))
    assert found[-1] == found[500]
    assert len(set(found)) >= 510


def test_patients_who_share_a_row_become_one_group():
    rows = pd.DataFrame([[1, 2], [5, 1], [5, 1], [3, 3], [9, 1]])
    data = Dataset("table", rows, groups=np.array(list("aabbc")))
    assert find_families(data).tolist() == [0, 0, 0, 0, 1]
