"""Tasks for joblib's workers."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import joblib


def delayed(function: Callable) -> Callable:
    """``joblib.delayed``, with relative paths meaning in the worker what they mean here.

    Workers outlive a change of folder, such as a notebook's ``%cd``, and would read other files.
    """
    return joblib.delayed(partial(_run_in, os.getcwd(), function))


def _run_in(folder: str, function: Callable, *arguments: Any) -> Any:
    with suppress(OSError):  # A worker on another machine may have no such folder.
        os.chdir(folder)
    return function(*arguments)
