"""Models of counts beside R's DirichletMultinomial, on real tables and on simulated ones.

It needs ``Rscript`` and that package (Debian's r-bioc-dirichletmultinomial). Times are processor
seconds, with the kernels compiled beforehand.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import special, stats
from sklearn.metrics import adjusted_rand_score

import ssdmm
from benchmarks import DATA, proofs

TABLES, TAXA = ("twins", "ravel", "kostic", "gevers"), 130
BRIEF = {"draws": 100, "tune": 75, "chains": 1, "n_init": 4, "patience": 0, "n_jobs": 1}
R = """
suppressMessages(library(DirichletMultinomial))
words <- commandArgs(TRUE)
counts <- as.matrix(read.csv(words[1], header = FALSE))
time <- system.time(fit <- dmn(counts, as.integer(words[2]), seed = 1))
write.table(rbind(time[[1]], mixturewt(fit)$pi, fitted(fit)), row.names = FALSE, col.names = FALSE)
"""


def table(name):
    """A table's counts of its commonest taxa."""
    if name == "twins":
        counts = pd.read_csv(DATA / "tables" / "twins_microbiome.csv").iloc[:, 2:].to_numpy()
    else:
        path = DATA / "microbiome" / name / "taxatable.txt"
        counts = pd.read_csv(path, sep="\t", index_col=0).to_numpy().T
        counts = counts[:, np.argsort(-(counts > 0).sum(0), kind="stable")[:TAXA]]
    return counts[counts.sum(1) > 0].astype(int)


def split(counts):
    """Training rows, and a quarter held out."""
    shuffled = counts[np.random.default_rng(0).permutation(len(counts))]
    return shuffled[len(counts) // 4 :], shuffled[: len(counts) // 4]


def by_r(counts, components):
    """R's seconds, its weights, and its log probability of rows and each component."""
    with tempfile.TemporaryDirectory() as folder:
        script, rows = Path(folder, "fit.R"), Path(folder, "counts.csv")
        script.write_text(R)
        np.savetxt(rows, counts, "%d", ",")
        words = ["Rscript", str(script), str(rows), str(components)]
        found = np.loadtxt(subprocess.check_output(words, text=True).splitlines(), ndmin=2)

    def joint(rows):
        law = stats.dirichlet_multinomial
        return np.log(found[1]) + np.transpose(
            [law.logpmf(rows, a, rows.sum(1)) for a in found[2:].T]
        )

    return found[0, 0], found[1], joint


def timed(mixture, counts):
    started = time.process_time()
    return mixture.fit(counts), time.process_time() - started


def held_out():
    """The log probability of a held-out row, with three components."""
    for name in TABLES:
        train, test = split(table(name))
        scores = {}
        for family in ("dirichlet", "ssd"):
            scores[family] = ssdmm.Mixture(family, **BRIEF).fit(train).score_samples(test)
        scores["ssd by ml"] = ssdmm.Mixture(method="ml", **BRIEF).fit(train).score_samples(test)
        gain = scores["ssd"] - scores["dirichlet"]
        listed = ", ".join(f"{model} {own.mean():.1f}" for model, own in scores.items())
        print(f"{name}: {listed}; gain {gain.mean():.1f} ± {stats.sem(gain):.1f}", flush=True)


def held_out_by_r():
    """The same rows under R's Dirichlet-multinomial mixture."""
    for name in TABLES:
        train, test = split(table(name))
        print(
            f"{name}: {special.logsumexp(by_r(train, 3)[2](test), axis=1).mean():.1f}", flush=True
        )


def twins():
    """Holmes, Harris and Quince's four clusters, and the default fit of four."""
    counts = table("twins")
    seconds, weights, joint = by_r(counts, 4)
    theirs, height = joint(counts).argmax(1), special.logsumexp(joint(counts), axis=1).sum()
    print(f"R: {seconds:.1f} s, weights {weights.round(2)}, log likelihood {height:.0f}")
    ssdmm.Mixture("dirichlet", 2, **BRIEF).fit(counts[:20])  # Loads the kernels.
    for mixture in (ssdmm.Mixture("dirichlet", 4, "ml", n_init=1), ssdmm.Mixture(n_components=4)):
        mixture, seconds = timed(mixture, counts)
        chances = mixture.predict_proba(counts)
        height = mixture.score_samples(counts).sum()
        same = pd.crosstab(chances.argmax(1), theirs).max(axis=1).sum()
        print(
            f"{mixture.family} by {mixture.method}: {seconds:.2f} s, weights "
            f"{chances.mean(0).round(2)}, log likelihood {height:.0f}, "
            f"{same} of {len(counts)} rows as in R. {mixture.diagnostics_.message}",
            flush=True,
        )


def choice():
    """How many components the twins have, under the Dirichlet-multinomial."""
    for method in ("ml", "nuts"):
        mixture = ssdmm.Mixture("dirichlet", "auto", method, max_components=5, **BRIEF)
        print(mixture.fit(table("twins")).selection_.round(1).to_string(), flush=True)


def simulated(alpha, lam, totals, rng):
    logs = np.log(lam * rng.gamma(alpha + 1)) - rng.exponential(size=alpha.shape) / alpha
    return rng.multinomial(totals, special.softmax(logs, axis=1))


def depth():
    """One population, read at two depths. Its shares are logistic-normal, as no family's are."""
    for seed in range(3):
        rng = np.random.default_rng(seed)
        shares = special.softmax(rng.normal(np.linspace(0, -5, 12), 0.7, (200, 12)), axis=1)
        counts, deep = rng.multinomial(np.repeat([100, 20_000], 100), shares), np.arange(200) >= 100
        for counted in ("auto", False):
            plain = {"correlation": "none", "tails": "light", "max_components": 3}
            mixture = ssdmm.Mixture(n_components="auto", counts=counted, **plain, **BRIEF).fit(
                counts
            )
            agreement = adjusted_rand_score(deep, mixture.predict(counts))
            print(f"counts={counted}: K = {mixture.n_components_}, ARI with depth {agreement:.2f}")


def wide():
    """Two clusters of 2,000 taxa, with totals from 1 to 10^7."""
    rng, labels = np.random.default_rng(0), np.arange(300) % 2
    alpha = 0.003 * rng.lognormal(0, 1.5, 2000) * rng.lognormal(0, 0.7, (2, 2000))
    totals = rng.permutation(np.geomspace(1, 1e7, 300).astype(int))
    counts = simulated(alpha[labels], rng.lognormal(0, 1, 2000), totals, rng)
    for method in ("ml", "nuts"):
        mixture, seconds = timed(ssdmm.Mixture("ssd", 2, method, **BRIEF), counts)
        agreement = adjusted_rand_score(
            labels[totals >= 100], mixture.predict(counts[totals >= 100])
        )
        print(
            f"{np.mean(counts == 0):.0%} zeros, by {method}: {seconds:.1f} s, ARI {agreement:.2f}"
        )


def coverage():
    """How often default 90% intervals hold a true typical share, where one cluster is tighter."""
    inside = []
    for seed in range(10):
        rng, labels = np.random.default_rng(seed), np.arange(150) % 2
        alpha = rng.lognormal(-0.5, 1.2, 20) * rng.lognormal(0, 0.8, (2, 20)) * [[1], [1 + seed]]
        lam, totals = rng.lognormal(0, 1, (2, 20)), np.geomspace(50, 20_000, 150).astype(int)
        counts = simulated(alpha[labels], lam[labels], totals, rng)
        mixture = ssdmm.Mixture(n_components=2, counts=True, **BRIEF | {"draws": 300}).fit(counts)
        order = [0, 1] if (mixture.predict(counts) == labels).mean() > 0.5 else [1, 0]
        share, found = (
            (alpha * lam / (alpha * lam).sum(1, keepdims=True))[order],
            mixture.profiles(),
        )
        ends = np.quantile(mixture.idata_.posterior["alpha"].values, [0.05, 0.95], axis=(0, 1))
        held = (ends[0] < alpha[order]) & (alpha[order] < ends[1])
        inside.append(
            [np.mean((found.lower < share.ravel()) & (share.ravel() < found.upper)), held.mean()]
        )
    print("90% intervals cover typical shares and shapes:", np.mean(inside, 0).round(3))


def novelty():
    """The share of held-out rows with a novelty above 0.9, in the shallow and the deep half."""
    for name in TABLES:
        train, test = split(table(name))
        odd = ssdmm.Mixture(method="ml", **BRIEF).fit(train).novelty(test) > 0.9
        deep = test.sum(1) > np.median(test.sum(1))
        print(f"{name}: {odd[~deep].mean():.0%} and {odd[deep].mean():.0%} of {len(test)} rows")


def calibration():
    """Simulation-based calibration, and the same without a Jacobian term."""
    for world, count in (("counts", 60), ("counts-regression", 30)):
        p_value, covered = proofs.calibration("nuts", count, world, jobs=1)
        control = proofs.calibration("nuts", 25, world, sabotage=True)[0]
        print(
            f"{world}: p = {p_value:.2g}, cover {covered.mean():.1%}; sabotaged, p = {control:.1g}"
        )


def main():
    every = (held_out, held_out_by_r, twins, choice, depth, wide, coverage, novelty, calibration)
    studies = {study.__name__: study for study in every}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("studies", nargs="*", default=studies, help=", ".join(studies))
    warnings.simplefilter("ignore", ssdmm.ConvergenceWarning)
    for name in parser.parse_args().studies:
        print(f"\n{studies[name].__doc__}", flush=True)
        studies[name]()


if __name__ == "__main__":
    main()
