"""``ssdmm demo``."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ssdmm.cli import options
from ssdmm.cli.messages import show


def demo(
    out: Annotated[Path, Option(metavar="FOLDER", help="Where the plots go.")] = Path("ssdmm-demo"),
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
) -> None:
    """Classify bundled textures and cluster a simulated composition. Needs no download."""
    from ssdmm.cli.outputs import save_plot

    out.mkdir(parents=True, exist_ok=True)
    settings = options.given(random_state=seed, n_jobs=jobs)
    drawn = _classify_textures(settings) | _cluster_sediments(settings)
    show("\nPlots:")
    for name, plot in drawn.items():
        save_plot(plot, out / f"{name}.png")
        show(f"  {out / name}.png")


def _classify_textures(settings: dict[str, Any]) -> dict[str, Any]:
    import ssdmm

    patches = ssdmm.evaluation.texture_patches()
    train, test = patches.training(), patches.subset(patches.split == "test")
    show(f"1. Telling brick, grass and gravel apart, from {len(train)} patches of photographs")
    model = ssdmm.ImageClassifier(
        ssdmm.features.TextureFeatures("paper", lungs="none", n_jobs=1, cache=False),
        ssdmm.MixtureClassifier(embed="whiten", n_components=2, **settings),
    ).fit(train.X, train.y, groups=train.groups)
    predicted = model.predict_table(test.X)
    show(f"   Accuracy: {(predicted['label'] == test.y).mean():.1%} on {len(test)} other patches")
    _show_convergence(list(model.diagnostics_.values()))
    return {"textures": _plot_patches(test, predicted)}


def _cluster_sediments(settings: dict[str, Any]) -> dict[str, Any]:
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    import ssdmm
    from ssdmm import plots

    data = ssdmm.evaluation.simulated_sediments(seed=settings["random_state"])
    show(f"2. Clustering {len(data)} simulated sediments of {', '.join(data.X.columns)}")
    mixture = ssdmm.Mixture(n_components=3, **settings).fit(data.X)
    counts = contingency_matrix(data.y, mixture.predict(data.X))
    agreement = counts[linear_sum_assignment(counts, maximize=True)].sum() / len(data)
    show(f"   Agreement with the true clusters: {agreement:.1%}")
    _show_convergence([mixture.diagnostics_])
    return {
        "ternary": plots.plot_ternary(mixture, data.X),
        "profiles": plots.plot_profiles(mixture),
        "predictive": plots.plot_predictive(mixture, data.X),
    }


def _show_convergence(fits: list[Any]) -> None:
    verdict = "converged" if all(fit.converged for fit in fits) else "NOT converged"
    show(
        f"   Convergence: {verdict} (R-hat at most {max(fit.rhat for fit in fits):.3f}, effective "
        f"sample size at least {min(fit.ess for fit in fits):.0f}, "
        f"{sum(fit.divergences for fit in fits)} divergences)"
    )


def _plot_patches(patches: Any, predicted: Any) -> Any:
    """Show each class's test patches, from the one that it suits best to the worst."""
    import matplotlib.pyplot as plt
    import numpy as np

    classes = np.unique(patches.y)
    figure, grid = plt.subplots(len(classes), 7, figsize=(9, 4.9), layout="constrained")
    for name, line in zip(classes, grid, strict=True):
        ranked = predicted.loc[patches.y == name, f"p_{name}"].sort_values(ascending=False)
        shown = ranked.iloc[np.linspace(0, len(ranked) - 1, len(line)).astype(int)]
        for ax, (at, probability) in zip(line, shown.items(), strict=True):
            ax.imshow(patches.X[at], cmap="gray", vmin=0, vmax=255)
            right = predicted["label"][at] == name
            ax.set_title(f"{probability:.2f}", size="medium", color="black" if right else "red")
            ax.set(xticks=[], yticks=[])
        line[0].set_ylabel(name)
    figure.suptitle("Test patches and the probability given to their true class (red: mistaken)")
    return figure
