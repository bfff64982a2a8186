"""One progress bar for terminals and notebooks."""

import sys
from collections.abc import Iterable

from tqdm.auto import tqdm


def progress_bar(
    items: Iterable | None, description: str, *, total: int | None = None, show: bool = True
) -> tqdm:
    """Return a bar over ``items``; it stays silent when the output is not interactive."""
    return tqdm(items, desc=description, total=total, disable=None if show else True, leave=False)


def is_shown(show: bool) -> bool:
    """Whether a bar would appear here, for libraries that draw their own."""
    return show and (sys.stderr.isatty() or "ipykernel" in sys.modules)
