"""Standard mixtures on isometric log-ratios, scored as densities of the closed parts."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
from scipy import linalg, optimize, special, stats
from sklearn.cluster import KMeans

_MCLUST = """
suppressMessages(library(mclust))
arguments <- commandArgs(TRUE)
train <- as.matrix(read.table(arguments[1])); test <- as.matrix(read.table(arguments[2]))
fit <- densityMclust(train, G = as.integer(arguments[3]), verbose = FALSE, plot = FALSE)
cat(predict(fit, test, logarithm = TRUE), sep = "\\n")
"""


def log_ratios(rows):
    """The isometric log-ratios, and what turns their log densities into those of the shares."""
    logs = np.log(rows / rows.sum(1, keepdims=True))
    return logs @ linalg.helmert(rows.shape[1]).T, -logs.sum(1) - np.log(rows.shape[1]) / 2


def mclust(train, test, components):
    """R's mclust, with the covariance model that its BIC chooses."""
    (seen, _), (new, jacobian) = log_ratios(train), log_ratios(test)
    with tempfile.TemporaryDirectory() as folder:
        script, first, second = (Path(folder) / name for name in ("fit.R", "train", "test"))
        script.write_text(_MCLUST)
        np.savetxt(first, seen)
        np.savetxt(second, new)
        command = ["Rscript", script, first, second, str(components)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return np.array(printed.split(), float) + jacobian


def student(train, test, components, starts=10):
    """A Student mixture by EM (Peel and McLachlan, 2000), with each one's degrees of freedom."""
    (seen, _), (new, jacobian) = log_ratios(train), log_ratios(test)
    fits = [_student_em(seen, components, seed) for seed in range(starts)]
    best = max(fits, key=lambda laws: special.logsumexp(_joint(seen, laws), 0).sum())
    return special.logsumexp(_joint(new, best), 0) + jacobian


def _joint(rows, laws):
    return np.array([np.log(weight) + law.logpdf(rows) for weight, law in laws])


def _student_em(rows, components, seed, steps=100):
    size, ridge = rows.shape[1], 1e-4 * np.diag(rows.var(0))
    labels = KMeans(components, n_init=1, random_state=seed).fit_predict(rows)
    shares, scales = np.eye(components)[labels].T, np.ones((components, len(rows)))
    height, dofs = -np.inf, np.full(components, 8.0)
    for _ in range(steps):
        laws = []
        for k, share in enumerate(shares + 1e-12):
            mean = np.average(rows, 0, share * scales[k])
            shape = ((rows - mean).T * share * scales[k]) @ (rows - mean) / share.sum() + ridge
            distance = np.einsum("nd,nd->n", rows - mean, np.linalg.solve(shape, (rows - mean).T).T)

            def loss(dof, share=share, distance=distance):
                constant = special.gammaln((dof + size) / 2) - special.gammaln(dof / 2)
                return -share @ (
                    constant - size / 2 * np.log(dof) - (dof + size) / 2 * np.log1p(distance / dof)
                )

            dofs[k] = optimize.minimize_scalar(loss, bounds=(1, 200), options={"xatol": 0.05}).x
            scales[k] = (dofs[k] + size) / (dofs[k] + distance)
            laws.append((share.mean(), stats.multivariate_t(mean, shape, dofs[k])))
        joint = _joint(rows, laws)
        before, height, shares = (
            height,
            special.logsumexp(joint, 0).sum(),
            special.softmax(joint, 0),
        )
        if height - before < 0.01:
            break
    return laws
