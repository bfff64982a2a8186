"""``ssdmm fit``."""


def fit() -> None:
    raise NotImplementedError
