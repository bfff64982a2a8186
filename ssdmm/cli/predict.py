"""``ssdmm predict``."""


def predict() -> None:
    raise NotImplementedError
