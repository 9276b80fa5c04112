"""The base class of user-facing errors."""


class UndertowError(Exception):
    """Invalid input or configuration. Stages print its message with no traceback."""

    def _render_traceback_(self) -> list[str]:
        """Return what IPython shows in place of a traceback."""
        return [f"{type(self).__name__}: {self}"]
