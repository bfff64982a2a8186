"""What a fit is asked to do, and the threads that it may use."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache

from threadpoolctl import ThreadpoolController

METHODS = ("nuts", "gibbs", "ml", "laplace")


@dataclass(frozen=True)
class Settings:
    """The sizes of a fit. ``persist`` lets a sampler that fell short try again, more carefully."""

    method: str = "nuts"
    draws: int = 1000
    tune: int | None = None
    chains: int = 4
    restarts: int = 10
    cores: int = 1
    progress: bool = False
    persist: bool = True


def in_threads[T, R](function: Callable[[T], R], items: Iterable[T], cores: int) -> list[R]:
    """Map a function that frees the GIL; an interrupt drops the items not yet begun."""
    if cores == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(cores)
    try:
        return list(pool.map(function, items))
    finally:
        pool.shutdown(cancel_futures=True)


@cache
def libraries() -> ThreadpoolController:
    """The process's BLAS libraries, whose own threads only slow down matrices this small."""
    import scipy.linalg  # noqa: F401  # Loads SciPy's BLAS, so that it is found.

    return ThreadpoolController()
