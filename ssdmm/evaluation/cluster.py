"""Where joblib's work runs: on this machine's cores, or on a Dask cluster."""

import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from typing import Any

import joblib

from ssdmm.errors import InputError

_WAIT_SECONDS = 60


@contextmanager
def workers(scheduler: str | None = None, n_jobs: int | None = None) -> Iterator[None]:
    """Run joblib's work on the cluster at ``scheduler``, or else on ``n_jobs`` local cores.

    By default every core is used. Code inside the block should leave its own ``n_jobs`` as None.
    """
    if scheduler is None:
        with joblib.parallel_config(n_jobs=n_jobs or -1), warnings.catch_warnings():
            # joblib takes the loading of PyMC for a leak, and replaces the worker between tasks.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs were given")
            yield
        return
    try:
        import distributed
    except ImportError as error:
        raise InputError('--scheduler needs Dask: pip install "ssdmm[dask]".') from error
    try:
        client = distributed.Client(scheduler, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"No Dask scheduler answers at {scheduler} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from error
    with client:
        try:
            client.wait_for_workers(1, timeout=_WAIT_SECONDS)
        except TimeoutError as error:
            raise InputError(
                f"The scheduler at {scheduler} has no workers. "
                f"Start some with `dask worker {scheduler} --nthreads 1`."
            ) from error
        with joblib.parallel_config(backend=_Dask(client), n_jobs=-1):
            yield


class _Dask(joblib.ParallelBackendBase):
    """Sends each task with its data, so that the scheduler can run it again elsewhere.

    joblib's own Dask backend leaves arrays on a single worker, and they die with it.
    """

    supports_retrieve_callback = True

    def __init__(self, client: Any) -> None:
        super().__init__(nesting_level=0)
        self.client = client
        self.executor = client.get_executor(pure=False)

    def effective_n_jobs(self, n_jobs: int | None) -> int:
        # Told of one thread, joblib would do the work in this process.
        return 1 if n_jobs == 1 else max(2, sum(self.client.nthreads().values()))

    def submit(self, func: Callable, callback: Callable) -> Future:
        future = self.executor.submit(func)
        future.add_done_callback(callback)
        return future

    def retrieve_result_callback(self, out: Future) -> Any:
        return out.result()
