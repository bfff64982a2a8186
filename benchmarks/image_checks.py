"""Checks of the default ``ImageClassifier`` beyond accuracy; each prints a table of the manual.

``steadiness``: labels that flip when a held-out film is acquired differently.
``maps``: whether occlusion maps find an opacity that is planted in a healthy film.
``views``: CT slices that get a diagnosis, and frontal films that get none.
``collections``: whether a batch of another collection is noticed.
"""

import argparse
import io
import warnings

import numpy as np
import pandas as pd
from PIL import Image, ImageFilter
from scipy import ndimage

from benchmarks import DATA
from benchmarks.hospitals import HOSPITALS, ILL, fitted
from ssdmm import ShiftWarning, occlusion_map
from ssdmm.evaluation import k_fold, load_dataset
from ssdmm.features import MaskWarning, TextureFeatures, read_image, segment_lungs


def jpeg(picture):
    picture.save(packed := io.BytesIO(), "JPEG", quality=50)
    return Image.open(packed)


CHANGES = {
    "turned 5 degrees": lambda picture: picture.rotate(5, Image.Resampling.BILINEAR),
    "sharpened": lambda picture: picture.filter(ImageFilter.UnsharpMask(2, 100, 0)),
    "gamma 0.7": lambda picture: picture.point(lambda level: round(255 * (level / 255) ** 0.7)),
    "JPEG 50": jpeg,
    "halved": lambda picture: picture.reduce(2),
}


def held_out(data):
    """Yield a model, and the rows that it never saw, for each of five folds."""
    for split in k_fold(data.y, data.groups, folds=5, repeats=1):
        yield fitted(data, split.train), split.test


def steadiness():
    found = {}
    for name in HOSPITALS:
        data, flips = load_dataset(DATA / name), []
        for model, rows in held_out(data):
            pictures = [Image.open(path).convert("L") for path in data.X[rows]]
            before = model.predict(data.X[rows])
            after = {
                k: model.predict([np.asarray(f(p)) for p in pictures]) for k, f in CHANGES.items()
            }
            flips.append(pd.DataFrame(after).ne(before, axis=0))
        found[name] = pd.concat(flips).mean()
    return pd.DataFrame(found)


def planted(film, rng):
    """Return the film with a round opacity of SD 4 to 6% of its side, and that opacity's shape."""
    depth = ndimage.distance_transform_edt(segment_lungs(film) > 0)
    places = np.argwhere(depth > 0.5 * depth.max())
    offsets = np.indices(film.shape) - rng.choice(places)[:, None, None]
    shape = np.exp(-np.sum(offsets**2, axis=0) / (2 * (rng.uniform(0.04, 0.06) * len(film)) ** 2))
    return (film + rng.uniform(0.2, 0.35) * shape).clip(0, 1), shape


def maps(films=6):
    found, rng = {}, np.random.default_rng(1)
    for name in HOSPITALS:
        data, trials = load_dataset(DATA / name), []
        for model, rows in held_out(data):
            for path in rng.permutation(data.X[rows][data.y[rows] != ILL])[:films]:
                marked, shape = planted(film := read_image(path), rng)
                clear, opaque = (occlusion_map(model, image, ILL) for image in (film, marked))
                trials.append(
                    {
                        "peak on the opacity": shape.flat[opaque.evidence.argmax()] > 0.25,
                        "probability without": clear.probability,
                        "probability with": opaque.probability,
                        "largest evidence without": np.abs(clear.evidence).max(),
                        "largest evidence with": opaque.evidence.max(),
                    }
                )
        found[name] = pd.DataFrame(trials).mean()
    return pd.DataFrame(found)


def views():
    found = {}
    for name in ("covid-ct", "covid-xray", *HOSPITALS, "pneumonia"):
        images = load_dataset(DATA / name).X
        refused = TextureFeatures("all", progress=False).extract(images)
        count = len(refused.skipped) + len(refused.other_views)
        found[name] = {"images": len(images), "no diagnosis": count}
    return pd.DataFrame(found).T


def collections(size=20, batches=20):
    rng, found = np.random.default_rng(0), {}
    sets = {name: load_dataset(DATA / name) for name in (*HOSPITALS, "covid-xray", "pneumonia")}
    for home, data in sets.items():
        model = fitted(data.training())
        found[home] = {
            away: np.mean(
                [
                    model.predict_table(rng.choice(other.X, size, replace=False))["shifted"].any()
                    for _ in range(batches)
                ]
            )
            for away, other in sets.items()
            if away != home
        }
    return pd.DataFrame(found).T.rename_axis(index="fitted to", columns="batches of")


def main():
    checks = {check.__name__: check for check in (steadiness, maps, views, collections)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", choices=list(checks))
    for category in (ShiftWarning, MaskWarning):
        warnings.simplefilter("ignore", category)
    for name in parser.parse_args().checks or checks:
        print(f"{name}\n{checks[name]().round(3).to_string()}", flush=True)


if __name__ == "__main__":
    main()
