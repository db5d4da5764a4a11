"""The exceptions of a rank."""

from ._constants import Code


class Error(Exception):
    """A call failed, or an operation ended with an error entry."""

    code: Code | None
    """What the call returned, or the entry held."""

    def __init__(self, message: str, code: int | None = None, original: object = None) -> None:
        super().__init__(message)
        self.code = None if code is None else Code(code)
        self._original = original

    def is_again(self) -> bool:
        """Whether the provider was only busy: read a CQ, and try again."""
        return self.code == Code.EAGAIN


class Wrong(AssertionError):
    """The program found a wrong result."""


def ensure(condition: object, message: str) -> None:
    """Ends the run as `wrong` unless the condition holds. So does `assert`."""
    if not condition:
        raise Wrong(message)
