"""Convolutional and transformer networks as feature extractors.

``deep``, ``pixels``, ``network`` and ``augmentation`` import without torch; the rest need it.
"""

from importlib.util import find_spec

from ssdmm.errors import InputError


class MissingExtraError(InputError, ImportError):
    """An optional dependency is not installed; the message names the extra."""


def require(package: str = "torch") -> None:
    """Say which extra to install, unless ``package`` can be imported."""
    try:
        found = find_spec(package) is not None
    except ImportError:
        found = False
    if not found:
        raise MissingExtraError(
            f"SGS, SS and deep features need {package}, which is not installed. "
            "Install the torch extra: pip install 'ssdmm[torch]'"
        )
