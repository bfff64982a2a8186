import os
import pickle
import subprocess
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from ssdmm.models.kernels import compiled
from ssdmm.models.kernels.memory import Handle, Integers, Matrix, Vector, view


class Inner(NamedTuple):
    scale: float
    counts: Integers


class Outer(NamedTuple):
    first: Matrix
    inner: Inner
    count: int
    last: Vector


def test_compiled_code_reads_each_field_by_its_annotation():
    @numba.njit
    def read(address):
        found = view(address, Outer)
        return (
            found.first.copy(),
            found.inner.scale,
            found.inner.counts[1],
            found.count,
            found.last[2],
        )

    matrix = np.arange(6.0).reshape(2, 3).T
    handle = Handle(Outer(matrix, Inner(0.25, [7, 8]), -3, np.arange(3)))
    first, *rest = read(handle.address)
    np.testing.assert_array_equal(first, matrix)
    assert rest == [0.25, 8, -3, 2.0]
    with pytest.raises(TypeError, match="last must have 1 axes"):
        Handle(handle.value._replace(last=matrix))
    with pytest.raises(TypeError, match="addresses"):
        pickle.dumps(handle)


def test_the_logarithm_passes_nan_and_infinity_on():
    logs = numba.njit(**compiled.OPTIONS)(lambda xs: [compiled.log_positive(x) for x in xs])
    np.testing.assert_array_equal(logs(np.array([np.nan, np.inf, 1.0])), [np.nan, np.inf, 0.0])


def test_code_compiles_where_no_folder_can_hold_a_cache():
    script = (
        "import numpy; from ssdmm.inference.samplers.gibbs import categories\n"
        "print(categories(numpy.array([[0.0], [1.0]]), numpy.random.default_rng()))"
    )
    nowhere = {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator", "NUMBA_CACHE_DIR": ""}
    run = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | nowhere, capture_output=True
    )
    assert run.stdout.strip() == b"[1]", run.stderr
