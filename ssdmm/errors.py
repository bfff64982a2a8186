"""The errors and warnings that users are meant to read."""

from collections.abc import Iterable


class InputError(ValueError):
    """Input that cannot be used; the message names it and says what to do."""


class ConvergenceWarning(UserWarning):
    """A fit that should not be trusted yet; the message says what to try."""


class ShiftWarning(UserWarning):
    """Images that differ from those a model was fitted to, as another hospital's would."""


def listing(items: Iterable[object], most: int = 5) -> str:
    """Join items for a message, counting those past the first ``most``."""
    names = [str(item) for item in items]
    shown = ", ".join(names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most} more"
