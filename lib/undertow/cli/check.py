"""`undertow check`: validate params.yaml."""

from undertow import params


def check_params() -> None:
    """Raise UndertowError if params.yaml is invalid."""
    params.load()
