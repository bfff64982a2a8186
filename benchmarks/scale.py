"""The gradient against its floor, a first fit, maximum likelihood, and a million rows."""

import argparse
import resource
import subprocess
import sys
import time
import timeit
from functools import partial

import numba
import numpy as np
from scipy import optimize
from sklearn.mixture import GaussianMixture

import ssdmm
from benchmarks.plain_pymc import simulate
from ssdmm.evaluation.catalogue import PAPER_STRUCTURE
from ssdmm.models.kernels.compiled import OPTIONS, exp_negative
from ssdmm.models.target import Target

paper_mixture = partial(ssdmm.Mixture, **PAPER_STRUCTURE)


def best_of(function, repeats=5, number=1):
    """The shortest time of a call, after one that warms it."""
    function()
    return min(timeit.repeat(function, repeat=repeats, number=number)) / number


def fitted(rows):
    """A maximum-likelihood fit, its target and its position."""
    mixture = paper_mixture(method="ml").fit(rows)
    posterior, sample = mixture.density_.posterior, mixture.density_.reading(mixture.training_)[0]
    return mixture, Target(posterior.model, sample), posterior.positions[0]


def gradient():
    _, target, position = fitted(simulate()[0])

    @numba.njit(**OPTIONS)
    def exponentials(x, out, times):
        for _ in range(times):
            for n in range(len(x)):
                out[n] = exp_negative(x[n])

    # One for each part and one for the membership, for every row and component.
    x, out, times = -np.linspace(0, 9, 2000), np.empty(2000), 3 * (9 + 1)
    whole = best_of(lambda: target(position), number=500)
    floor = best_of(lambda: exponentials(x, out, times), number=500)
    numpy = best_of(lambda: np.exp(x, out=out), number=500) * times
    print(
        f"gradient at 2000 x 9 x 3: {whole * 1e6:.0f} us, {whole / floor:.1f} times its "
        f"exponentials ({floor * 1e6:.0f} us; {numpy * 1e6:.0f} us in NumPy)"
    )


def first_fit():
    script = "import numpy, ssdmm; ssdmm.Mixture(method='{}').fit(numpy.loadtxt(open(0)))"
    for method in ("nuts", "gibbs"):
        # The first fit fills the cache, on another shape.
        for seed, shape in [(1, (300, 5, 2)), *((seed, (500, 4, 3)) for seed in range(4))]:
            text = "\n".join(" ".join(map(str, row)) for row in simulate(*shape, seed)[0])
            start = time.perf_counter()
            subprocess.run(
                [sys.executable, "-c", script.format(method)], input=text.encode(), check=True
            )
            seconds = time.perf_counter() - start
            print(f"{method}, seed {seed}, {shape}: {seconds:.1f} s with imports", flush=True)


def likelihood():
    for count in (2000, 20_000, 200_000):
        rows = simulate(count, seed=1)[0]
        _, target, position = fitted(rows)
        plain, limits = target.penalised(0, 0), {"maxiter": 2000, "ftol": 0, "gtol": 1e-8}
        longer = optimize.minimize(
            lambda x, plain=plain: tuple(-term for term in plain(x)),
            position,
            jac=True,
            method="L-BFGS-B",
            options=limits,
        )
        print(
            f"{count} rows: a long optimisation gains {-longer.fun - plain(position)[0]:.1e} nats"
        )
        for restarts in (1, 10):
            ssd = best_of(partial(paper_mixture(method="ml", n_init=restarts).fit, rows), 2)
            gmm = best_of(partial(GaussianMixture(3, n_init=restarts, random_state=0).fit, rows), 2)
            print(f"  {restarts} start(s): ours {ssd:.3f} s, GaussianMixture {gmm:.3f} s")


def million():
    rows = simulate(1_000_000)[0]
    start = time.perf_counter()
    mixture = paper_mixture(method="laplace").fit(rows)
    seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"a million rows: {seconds:.0f} s, {peak / 1e6:.2f} GB. {mixture.diagnostics_.message}")
    for count in (10_000, 100_000):
        start = time.perf_counter()
        mixture.predict_proba(rows[:count])
        print(f"predicting {count} rows over 4000 draws: {time.perf_counter() - start:.2f} s")


STUDIES = {study.__name__: study for study in (million, gradient, first_fit, likelihood)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="*", default=list(STUDIES), help=", ".join(STUDIES))
    for name in parser.parse_args().studies:
        STUDIES[name]()
