"""Time every command and public method on a small input and on one ten times as large.

A ratio well above 10 means that the cost grows faster than the input. Each case runs once
beforehand on a tiny input, so that imports and compilation are left out, but for the commands,
which start afresh. Every call gets an empty cache. Name groups to run only those.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.naive_bayes import GaussianNB

import ssdmm
from ssdmm import evaluation, features, plots

ROWS, IMAGES, SIDE = 300, 40, 224

type Cases = Iterator[tuple[str, Callable]]


def methods(model: object, names: str, *arguments: object) -> Cases:
    for name in names.split():
        yield f"{type(model).__name__}.{name}", partial(getattr(model, name), *arguments)


def functions(module: object, names: str, *arguments: object) -> Cases:
    for name in names.split():
        yield name, partial(getattr(module, name), *arguments)


def tables(scale: float, folder: Path) -> Cases:
    """20,000 rows of 15 columns."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.gamma(2, size=(int(20_000 * scale), 15))).round(4).add_prefix("p")
    for suffix in ("csv", "xlsx", "parquet"):
        path = folder / f"table.{suffix}"
        yield f"write_table ({suffix})", partial(evaluation.write_table, frame, path)
        yield f"load_dataset ({suffix})", partial(evaluation.load_dataset, path)


def mixtures(scale: float, folder: Path) -> Cases:
    """300 rows of 5 parts, and the default sampler."""
    data = evaluation.simulated_sediments(int(ROWS * scale))
    X, size = data.X, {"draws": 1000 if scale >= 1 else 50}
    for method in ("ml", "laplace", "gibbs", "nuts"):
        mixture = ssdmm.Mixture(method=method, **size)
        yield f"Mixture.fit ({method})", partial(mixture.fit, X)
    auto = ssdmm.Mixture(n_components="auto", max_components=4, **size)
    yield "Mixture.fit (auto, to 4)", partial(auto.fit, X)
    predictions = "predict predict_proba predict_interval novelty"
    yield from methods(mixture, f"{predictions} score_samples score", X)
    yield from methods(mixture, "sample sample_prior", len(X))
    yield from methods(mixture, "profiles summary loo")
    yield "Mixture.idata_ and model_", lambda: (mixture.idata_, mixture.model_)
    yield from methods(mixture, "save", folder / "model")
    yield "load", partial(ssdmm.load, folder / "model")
    drawn = "plot_ternary plot_biplot plot_membership plot_predictive"
    yield from functions(plots, drawn, mixture, X)
    yield from functions(plots, "plot_profiles plot_selection", auto)
    classifier = ssdmm.MixtureClassifier(n_components=1, **size)
    yield from methods(classifier, "fit", X, data.y)
    yield from methods(classifier, predictions, X)
    simplex = ssdmm.SimplexMap("logratio")
    yield from methods(simplex, "fit transform log_jacobian", X)
    yield from methods(simplex, "inverse_transform", simplex.transform(X))


def one_image(scale: float, folder: Path) -> Cases:
    """One film of 224 x 224 pixels."""
    film = evaluation.simulated_films(1, int(SIDE * scale**0.5)).X[0]
    Image.fromarray(film).save(folder / "film.png")
    yield from functions(features, "read_image", folder / "film.png")
    yield from functions(features, "segment_lungs", film)
    mask = features.segment_lungs(film)
    yield from functions(features, "read_mask", mask, mask.shape)
    yield from functions(features, "glcm_features", film, mask)
    yield from functions(features, "cooccurrence_features", film // 8 + 1)
    yield from functions(plots, "mask_overlay", film)


def images(scale: float, folder: Path) -> Cases:
    """40 films."""
    data = evaluation.simulated_films(max(16, int(IMAGES * scale)), seed=int(10 * scale))
    X, y, texture = data.X, data.y, features.TextureFeatures()
    yield from methods(texture, "transform", X)
    yield from methods(ssdmm.Reduction(), "fit_transform", texture.transform(X), y)
    yield from functions(evaluation, "find_families", data)
    quick = ssdmm.MixtureClassifier(n_components=1, method="laplace", embed="whiten")
    models = [ssdmm.ImageClassifier(texture, quick)]
    if find_spec("torch"):
        models.append(ssdmm.SGSClassifier(size=48, epochs=2))
        deep = features.DeepFeatures("squeezenet", size=48, epochs=2)
        yield from methods(deep, "fit_transform", X, y)
    for model in models:
        yield from methods(model, "fit", X, y)
        yield from methods(model, "predict_table", [np.fliplr(image) for image in X])
    yield "occlusion_map", partial(ssdmm.occlusion_map, models[0], X[0])


def harness(scale: float, folder: Path) -> Cases:
    """3000 rows of 1000 patients, in 5 folds, with a model that costs next to nothing."""
    data = evaluation.simulated_sediments(int(10 * ROWS * scale))
    data.groups = np.arange(len(data)) // 3
    yield from functions(evaluation, "k_fold hold_out", data.y, data.groups)
    yield "find_copies (rows)", partial(evaluation.find_copies, data)
    models, kept = {"a": GaussianNB(), "b": GaussianNB(var_smoothing=0.1)}, []
    run = partial(evaluation.benchmark, data, [], evaluation.Protocol(5, 1), estimators=models)
    yield "benchmark", lambda: kept.append(run())
    yield from methods(kept[0].results, "summary runs per_fold predictions compare")
    yield from functions(plots, "plot_roc plot_calibration", kept[0].results)
    yield from functions(evaluation, "write_report", kept[0], folder / "report")


def commands(scale: float, folder: Path) -> Cases:
    """300 rows or 40 films, with one component a class."""
    if scale < 1:
        return
    rows = evaluation.simulated_sediments(int(ROWS * scale))
    rows.X.assign(label=rows.y).to_csv(folder / "rows.csv", index=False)
    films = evaluation.simulated_films(int(IMAGES * scale), SIDE)
    for number, (film, label) in enumerate(zip(films.X, films.y, strict=True)):
        (folder / "films" / label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(film).save(folder / "films" / label / f"{number}.png")
    for line in (
        *(["--help", "demo"] if scale == 1 else []),
        "fit rows.csv --out m --components 1",
        "predict m rows.csv --out p.csv",
        "benchmark rows.csv --out b --models GMM-ML,SSDMM-ML --components 1 --folds 3 --repeats 1",
        "features films --out f.csv",
        "fit films --out m --components 1",
        "predict m films --out p.csv",
    ):
        command = [sys.executable, "-m", "ssdmm", *line.split()]
        run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
        yield f"ssdmm {line.split(' --out')[0]}", run


def processor_time() -> float:
    children = os.times()
    return time.process_time() + children.children_user + children.children_system


def timed(group: Callable, scale: float, clock: Callable[[], float]) -> dict[str, float]:
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        os.environ["SSDMM_CACHE"] = folder
        for name, call in group(scale, Path(folder)):
            os.environ["SSDMM_CACHE"] = tempfile.mkdtemp(dir=folder)
            start = clock()
            call()
            seconds[name] = clock() - start
            plt.close("all")
    return seconds


if __name__ == "__main__":
    groups = {g.__name__: g for g in (tables, mixtures, one_image, images, harness, commands)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", help=", ".join(groups))
    parser.add_argument("--cpu", action="store_true", help="processor time, for a busy machine")
    options = parser.parse_args()
    matplotlib.use("Agg")
    warnings.simplefilter("ignore")
    clock = processor_time if options.cpu else time.perf_counter
    for group in (groups[name] for name in options.groups or groups):
        _, small, large = (timed(group, scale, clock) for scale in (0.2, 1, 10))
        table = pd.DataFrame({"small": small, "10 x": large})
        table["ratio"] = table["10 x"] / table["small"]
        print(f"\n{group.__name__}; small is {group.__doc__}")
        print(table.to_string(float_format="%.3f", na_rep=""), flush=True)
