"""What a fit is asked to do, and the threads that it may use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

METHODS = ("nuts", "gibbs", "ml", "laplace")


@dataclass(frozen=True)
class Settings:
    """The sizes of a fit.

    ``patience`` is the processor seconds allowed for further runs, and ``search_seconds`` those
    for the search to confirm its best mode. Both are reckoned from the work done.
    """

    method: str = "nuts"
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    restarts: int = 10
    cores: int = 1
    progress: bool = False
    patience: float = 0.0
    search_seconds: float = 0.0
    depth: int = 8  # Of NUTS's trees. A longer path means a chart that does not fit.


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  # Loads SciPy's BLAS, so that it is found.

    return ThreadpoolController()


@contextmanager
def computing() -> Iterator[None]:
    """A block of compiled work: BLAS keeps to one thread, and an interrupt stays an interrupt.

    BLAS's own threads only slow down matrices this small, and Numba wraps an interrupt that
    arrives during a call in another error. Searches try points that overflow and reject them, so
    NumPy need not warn of those.
    """
    try:
        with _libraries().limit(limits=1), np.errstate(invalid="ignore", over="ignore"):
            yield
    except Exception as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise KeyboardInterrupt from None
        raise
