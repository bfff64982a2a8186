"""Saved models: a zip of one JSON document and NumPy arrays, with no pickle."""

from typing import Any

from ssdmm.files import PathLike
from ssdmm.storage.archive import load, save

__all__ = ["Saveable", "load", "save"]


class Saveable:
    """Gives an estimator ``save``; ``ssdmm.load`` reads the file back."""

    def save(self: Any, path: PathLike, include_data: bool = False) -> None:
        """Write the fitted model to one file, as ``ssdmm.save`` does."""
        save(self, path, include_data)
