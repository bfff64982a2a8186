"""The default model on real tables and on rows that it did not simulate, beside its peers.

``density`` needs Rscript with mclust on the PATH.
"""

import argparse
import warnings
from itertools import combinations

import numpy as np
import pandas as pd
from scipy import linalg, special
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import GroupKFold

import ssdmm
from benchmarks import DATA, peers, plain_pymc
from benchmarks.convergence import read

BRIEF = {"draws": 250, "chains": 2, "patience": 0, "n_jobs": 1}


def cloud(rng, rows, parts, correlated=True, dof=None, root=None):
    """Centred log-ratios of one normal or Student cluster, and the root of its covariance."""
    if root is None:
        turn = np.linalg.qr(rng.normal(size=(parts - 1, parts - 1)))[0]
        spread = np.geomspace(0.8, 0.1, parts - 1) if correlated else np.full(parts - 1, 0.3)
        root = spread[:, None] * turn @ linalg.helmert(parts)
    scale = np.sqrt(rng.chisquare(dof, (rows, 1)) / dof) if dof else 1.0
    return rng.normal(size=(rows, parts - 1)) @ root / scale, root


def slanted(rng, rows=400, parts=6):
    """Two long, thin clusters side by side, ten of their narrowest SDs apart."""
    (logs, root), labels = cloud(rng, rows, parts), rng.integers(2, size=rows)
    return special.softmax(logs + 10 * np.outer(labels, root[-1]), 1), labels


def density(options):
    """Held-out log density a row with three components; hydrochem's folds divide no site."""
    print("| table | default | the paper's model | mclust | Student mixture | chosen |")
    for name in options.tables or ("hydrochem", "olive", "kola"):
        rows = read(name).to_numpy()
        sites = pd.read_csv(DATA / "tables" / f"{name}.csv").get("Site", pd.RangeIndex(len(rows)))
        whole, scores, chosen = (rows > 0).all(1), [], set()
        rows, folds = rows[whole], GroupKFold(4, shuffle=True, random_state=0)
        for train, test in folds.split(rows, groups=np.asarray(sites)[whole]):
            ours = ssdmm.Mixture(**BRIEF if options.brief else {}).fit(rows[train])
            paper = ssdmm.Mixture(correlation="none", tails="light", **BRIEF).fit(rows[train])
            chosen.add(f"{ours.correlation_}/{ours.tails_}")
            found = [model.score_samples(rows[test]) for model in (ours, paper)]
            scores.append(
                found + [peer(rows[train], rows[test], 3) for peer in (peers.mclust, peers.student)]
            )
        cells = " | ".join(f"{mean:.2f}" for mean in np.hstack(scores).mean(1))
        print(
            f"| {name}, {len(rows)} x {rows.shape[1]} | {cells} | {', '.join(chosen)} |", flush=True
        )


def clusters(options):
    """How often ``"auto"`` finds the true number of clusters, and the paper's structure."""
    cases = {
        "one correlated cluster": lambda rng: (
            special.softmax(cloud(rng, 300, 6)[0], 1),
            np.zeros(300),
        ),
        "one Student cluster": lambda rng: (
            special.softmax(cloud(rng, 300, 6, False, 4)[0], 1),
            np.zeros(300),
        ),
        "two thin slanted clusters": slanted,
        "three of the paper's model": lambda rng: plain_pymc.simulate(500, 6, 3, rng)[:2],
    }
    for name, simulate in cases.items():
        if options.only not in name:
            continue
        right = paper = 0
        for seed in range(options.repeats):
            rows, labels = simulate(np.random.default_rng(seed))
            found = ssdmm.Mixture(
                n_components="auto", max_components=len(set(labels)) + 2, **BRIEF
            ).fit(rows)
            right += (
                found.n_components_ == len(set(labels))
                and adjusted_rand_score(labels, found.predict(rows)) > 0.8
            )
            paper += (found.correlation_, found.tails_) == ("none", "light")
        print(
            f"{name}: found in {right} of {options.repeats}; the paper's structure in {paper}",
            flush=True,
        )


def coverage(options):
    """The share of true typical shares inside the 90% intervals of ``profiles()``."""
    for name, correlated, dof in [
        ("logistic-normal", True, None),
        ("the same, uncorrelated", False, None),
        ("Student", True, 4),
    ]:
        inside = []
        for seed in range(5 * options.repeats):
            rng = np.random.default_rng(seed)
            centre = rng.normal(size=6)
            rows = special.softmax(centre + cloud(rng, 200, 6, correlated, dof)[0], 1)
            table, true = (
                ssdmm.Mixture(n_components=1, **BRIEF).fit(rows).profiles(),
                special.softmax(centre),
            )
            inside.append((table.lower < true) & (true < table.upper))
        print(f"{name}: 90% intervals cover {np.mean(inside):.1%}", flush=True)


def loo_gap(arguments, seed, rows=60, columns=15):
    """LOO less the score of new rows, a row, with the luck of the training rows taken out."""
    train, test = np.split(np.random.default_rng(seed).normal(size=(rows + 2000, columns)), [rows])
    mixture = ssdmm.Mixture(n_components=1, embed="whiten", **BRIEF | arguments).fit(train)
    luck = ((test**2).sum(1).mean() - (train**2).sum(1).mean()) / 2
    return mixture.loo().elpd / rows - luck - mixture.score(test)


def loo(options):
    """How far LOO overstates the held-out score, on 60 rows of 15 normal features."""
    cases = {"default": {}, "the paper's ssd": {"correlation": "none", "tails": "light"}}
    cases |= {
        name: {"family": name} for name in ("scaled-dirichlet", "dirichlet", "gamma", "gaussian")
    }
    for name, arguments in cases.items():
        gaps = [loo_gap(arguments, seed) for seed in range(options.repeats)]
        print(
            f"{name}: {np.mean(gaps):+.2f} ± {np.std(gaps, ddof=1) / len(gaps) ** 0.5:.2f}",
            flush=True,
        )


def novelty(options):
    """The share of new, ordinary rows above 0.99, and of rows with one part raised by 8 SD."""
    cases = {
        "52 parts": (300, 52, 0),
        "8 parts, 3 blank": (300, 8, 3),
        "648 features": (300, 648, 0),
    }
    for name, (count, parts, blanks) in cases.items():
        rates = []
        for seed in range(max(1, options.repeats // 3)):
            rng, features = np.random.default_rng(seed), parts > 100
            logs = cloud(rng, count + 2000, parts)[0]
            logs[-200:, 0] += 8 * logs[:, 0].std() * (4 if features else 1)
            rows = logs + rng.normal(0, 0.1, logs.shape) if features else special.softmax(logs, 1)
            hidden = 1 + rng.random((2000, parts - 1)).argsort(1)[:, :blanks]
            np.put_along_axis(rows[count:], hidden, np.nan, 1)
            mixture = ssdmm.Mixture("ssd", 1, "ml", "whiten" if features else "closure").fit(
                rows[:count]
            )
            high = mixture.novelty(rows[count:]) > 0.99
            rates.append([high[:-200].mean(), high[-200:].mean()])
        print(
            "{}: {:.1%} of ordinary rows, {:.0%} of outliers".format(name, *np.mean(rates, 0)),
            flush=True,
        )


def discoveries(seed, parts=200, real=10, rows=120):
    """False and true discoveries at a probability of 0.9, where a few parts rise in one class."""
    rng, labels = np.random.default_rng(seed), np.arange(rows) % 2
    logs = rng.normal(size=parts) + rng.normal(size=(rows, parts)) * rng.uniform(0.4, 0.8, parts)
    logs[:, :real] += np.outer(labels, rng.uniform(0.5, 1.2, real))
    model = ssdmm.MixtureClassifier(n_components=1, calibrate=False, **BRIEF)
    found = model.fit(special.softmax(logs, 1), labels).importance().probability > 0.9
    return found[real:].sum(), found[:real].sum()


def importance(options):
    """Discoveries by ``importance()``, with 10 real differences among 200 log-normal parts."""
    false, true = np.sum([discoveries(seed) for seed in range(options.repeats)], 0)
    print(f"{false} false, and {true} true of {10 * options.repeats}", flush=True)


def seeds(options):
    """How many default fits converge, and the least adjusted Rand index between those that do."""
    for name in options.tables or ("arctic_lake", "glass", "olive", "hydrochem"):
        rows = read(name)
        for components in options.components:
            fits = (
                ssdmm.Mixture(n_components=components, random_state=s).fit(rows)
                for s in range(options.repeats)
            )
            labels = [fit.predict(rows) for fit in fits if fit.converged_]
            least = min(
                (adjusted_rand_score(*pair) for pair in combinations(labels, 2)), default=np.nan
            )
            print(
                f"{name}, K={components}: {len(labels)}/{options.repeats} converge; {least:.2f}",
                flush=True,
            )


def main():
    studies = {
        own.__name__: own for own in (density, clusters, coverage, loo, novelty, importance, seeds)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=list(studies), help=", ".join(studies))
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--only", default="", help="a word in the name of one case of clusters")
    parser.add_argument("--tables", nargs="+")
    parser.add_argument("--components", nargs="+", type=int, default=[2, 3, 4, 5, 6])
    parser.add_argument("--brief", action="store_true", help="short chains in the study of density")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.studies:
        print(f"\n{studies[name].__doc__}", flush=True)
        studies[name](options)


if __name__ == "__main__":
    main()
