"""What it would cost, and gain, to free the SSD's scale ``a`` under counts.

A count is then Poisson with mean ``t * lam * G ** a``, and its probability is an integral over
the Gamma variable ``G`` at each node of the integral over ``t``.
"""

import itertools
import math
import time

import numba
import numpy as np
from scipy import optimize, sparse, special

from benchmarks.counts import TABLES, split, table
from ssdmm.models.kernels.cells import PAIR, list_cells
from ssdmm.models.kernels.compiled import OPTIONS, exp_negative

# The trapezoidal rule under a sinh map, in SDs about the peak of the inner integrand.
X, WIDTH = np.linspace(-2.6, 1.75, 32, retstep=True)
NODES, WIDTHS = 2.5 * np.sinh(X), 2.5 * WIDTH * np.cosh(X)


@numba.njit(**OPTIONS)
def inner(n, u, alpha, a, nodes, widths):
    """The log integral of ``m**n * exp(-m - G) * G**alpha`` over ``log G``, and its slopes."""
    pull = a * n + alpha
    peak = min(math.log(pull), (math.log(pull / a) - u) / a)
    for _ in range(3):
        m, gamma = exp_negative(u + a * peak), exp_negative(peak)
        peak += (pull - a * m - gamma) / (a * a * m + gamma)
    sd, top = (a * a * m + gamma) ** -0.5, pull * peak - m - gamma
    mass = by_g = by_m = by_both = 0.0
    for j in range(len(nodes)):
        g = peak + sd * nodes[j]
        m = exp_negative(u + a * g)
        weight = widths[j] * exp_negative(pull * g - m - exp_negative(g) - top)
        mass, by_g = mass + weight, by_g + weight * g
        by_m, by_both = by_m + weight * m, by_both + weight * g * m
    value = n * u + top + math.log(sd * mass)
    return value, by_g / mass, n - by_m / mass, (n * by_g - by_both) / mass


@numba.njit(**OPTIONS)
def tabulate(part, count, depths, alpha, log_lam, a, nodes, widths):
    """By pair and depth: that logarithm, and its slopes by alpha, log lam and a."""
    out = np.empty((4, len(part), len(depths)))
    for j in range(len(part)):
        own = alpha[part[j]]
        for s in range(len(depths)):
            u = depths[s] + log_lam[part[j]]
            found = inner(max(count[j], 1.0), u, own, a, nodes, widths)
            if not count[j]:  # By parts, since the left tail of a small shape is very long.
                other = inner(0.0, u, own + 1, a, nodes, widths)
                w = 1 / (1 + math.exp(other[0] - found[0]) / a)
                found = (
                    np.logaddexp(other[0], found[0] + math.log(a)) - math.log(own),
                    w * found[1] + (1 - w) * other[1] - 1 / own,
                    w * found[2] + (1 - w) * other[2],
                    w * (found[3] + 1 / a) + (1 - w) * other[3],
                )
            for i in range(4):
                out[i, j, s] = found[i]
    return out


def likelihood(counts, reach=6.0, step=0.15):
    """From log alpha, log lam and log a to rows' log probabilities, and their sum's slopes."""
    cells, parts = list_cells(counts), counts.shape[1]
    rows = np.nonzero(counts)[0]
    holds = sparse.csr_array((np.ones(len(rows)), (rows, cells.index[PAIR])))
    holds = sparse.hstack([sparse.csr_array(counts == 0), holds[:, parts:]]).tocsr()
    depths = np.arange(np.log(cells.total.min()) - reach, np.log(cells.total.max()) + reach, step)

    def at(x):
        alpha, a = np.exp(x[:parts]), np.exp(x[-1])
        log_lam = x[parts:-1] - special.logsumexp(x[parts:-1], b=special.poch(alpha, a))
        pairs = cells.pair_part, cells.pair_count
        tables = tabulate(*pairs, depths, alpha, log_lam, a, NODES, WIDTHS)
        joint = holds @ tables[0] + np.log(step) - special.gammaln(alpha).sum()
        sums = (tables[1:] * (holds.T @ special.softmax(joint, axis=1))).sum(-1)
        by_alpha, by_lam, by_a = (np.bincount(cells.pair_part, own) for own in sums)
        by_alpha = alpha * (by_alpha - len(counts) * special.digamma(alpha))
        slopes = np.r_[by_alpha, by_lam, a * by_a.sum()]
        return special.logsumexp(joint, axis=1) + cells.constant, slopes

    return at


def fit(counts, a):
    """One component's posterior mode at this ``a``, under wide normal priors on the logarithms."""
    at, parts = likelihood(counts), counts.shape[1]
    seen, shares = (counts > 0).sum(0) + 1, (counts / counts.sum(1, keepdims=True)).mean(0) + 1e-6
    alpha = a * -np.log1p(-seen / (len(counts) + 2)) / 2
    start = np.r_[np.log(alpha), np.log(shares / special.poch(alpha, a))]
    unit = np.tile(seen, 2) ** -0.5

    def cost(z):  # The second half moves the mean alone, which straightens a ridge.
        change = unit * z
        change[parts:] -= change[:parts]
        values, slopes = at(np.r_[start + change, np.log(a)])
        slopes = slopes[:-1] - change / 4
        slopes[:parts] -= slopes[parts:]
        return change @ change / 8 - values.sum(), -unit * slopes

    found = optimize.minimize(cost, 0 * start, jac=True, method="L-BFGS-B", options={"maxiter": 25})
    change = unit * found.x
    change[parts:] -= change[:parts]
    return np.r_[start + change, np.log(a)], -found.fun


def main():
    heads = [row for row in itertools.product(range(13), repeat=2) if sum(row) <= 12]
    rows = np.array([(*row, 12 - sum(row)) for row in heads], float)
    x = np.log([0.3, 2, 1, 0.6, 0.1, 0.3, 1.7])
    print(f"All rows of 12 counts: probability {np.exp(likelihood(rows, 25)(x)[0]).sum():.6f}")
    cells = (table("twins") > 0).sum()
    few, started = (
        (np.zeros(cells, int), np.full(cells, 3.0), np.linspace(-1, 1, 8)),
        time.process_time(),
    )
    tabulate(*few, np.ones(1), np.zeros(1), 1.5, NODES, WIDTHS)
    print(
        "A gradient on the twins with 4 components, from the cells above zero alone at 8 depths: "
        f"{4000 * (time.process_time() - started):.0f} ms"
    )
    for name in TABLES[:3]:
        train, test = (rows.astype(float) for rows in split(table(name)))
        for a in (1.0, 1.5, 2.5):
            x, height = fit(train, a)
            score = likelihood(test)(x)[0].mean()
            print(
                f"{name}, a = {a}: {height / len(train):.1f} a row, held out {score:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
