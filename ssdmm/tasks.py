"""Running tasks side by side: in threads, or in joblib's workers."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Event
from typing import Any

import joblib


def in_threads[T, R](
    function: Callable[[T], R], items: Iterable[T], cores: int, stop: Event | None = None
) -> list[R]:
    """Map a function that frees the GIL.

    An interrupt drops the items not yet begun, and sets ``stop`` for those that are running.
    """
    if cores == 1:
        return [function(item) for item in items]
    pool = ThreadPoolExecutor(cores)
    try:
        return list(pool.map(function, items))
    finally:
        if stop:
            stop.set()
        pool.shutdown(cancel_futures=True)


def delayed(function: Callable) -> Callable:
    """``joblib.delayed``, with relative paths meaning in the worker what they mean here.

    Workers outlive a change of folder, such as a notebook's ``%cd``, and would read other files.
    """
    return joblib.delayed(partial(_run_in, os.getcwd(), function))


def _run_in(folder: str, function: Callable, *arguments: Any) -> Any:
    with suppress(OSError):  # A worker on another machine may have no such folder.
        os.chdir(folder)
    return function(*arguments)
