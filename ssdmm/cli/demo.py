"""``ssdmm demo``."""


def demo() -> None:
    raise NotImplementedError
