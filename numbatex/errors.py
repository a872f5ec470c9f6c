"""The exceptions that numbatex raises, beside ``TypeError`` and ``ValueError``."""


class ClosedError(RuntimeError):
    """An object was used after ``close()``, or after its CUDA context was destroyed."""


class DriverError(RuntimeError):
    """The CUDA driver is missing, or a call to it failed."""


class SanitizerError(RuntimeError):
    """A simulated kernel did something whose result is undefined on a GPU."""


class OutOfMemoryError(DriverError, MemoryError):
    """The device has no room for an allocation."""


class OutOfBoundsError(SanitizerError, IndexError):
    """A simulated kernel reached outside a surface or a shared array."""


class KernelMisuseError(TypeError):
    """A kernel broke a rule. A compiler reports it as its own typing error."""


class ForkedError(ClosedError, DriverError):
    """CUDA was started before this process was forked, so it cannot be used here."""

    def __init__(self, *_: object) -> None:
        super().__init__(
            "this process was forked after CUDA had started, and CUDA does not survive a fork. "
            'Start processes with multiprocessing.get_context("spawn"), and pickle objects to them.'
        )


class TooLargeError(ValueError):
    """A shape is past one of the device's limits."""
