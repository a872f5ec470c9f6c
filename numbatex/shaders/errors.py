"""The errors that some caller within the library mends, by making the call in another way."""


class NotDeterministicError(RuntimeError):
    """A shader cannot be made to give the same bits on every run."""


class WritesByValueError(ValueError):
    """A shader writes an array that its GPU has no memory for."""


class SeenWhileSummed(Exception):
    """An array's additions would wait in totals, while the shader reaches it by another name."""
