"""What a kernel is passed, and what every object that can be closed has in common."""

import copy
import os
import threading
from collections.abc import Iterator
from functools import cached_property, singledispatch
from types import TracebackType
from typing import (
    Any,
    ClassVar,
    Final,
    Generic,
    Literal,
    NoReturn,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
)

from numba import typeof

from numbatex.errors import ClosedError
from numbatex.internals import numba_cuda
from numbatex.spec.description import Description

SIMULATED: bool = bool(numba_cuda.config.ENABLE_CUDASIM)
CPU: Final = "cpu"
#: What ``device=`` takes.
Device: TypeAlias = Literal["cuda", "cpu"] | int | None
#: Where an object is: on the GPU with that ordinal, or on the CPU.
Place: TypeAlias = Literal["cpu"] | int


class Home(Protocol):
    """The context that a resource was made in."""

    @property
    def device(self) -> Place: ...

    def require_current(self) -> None: ...


class Held(Protocol):
    @property
    def context(self) -> Home: ...


class Numbered(Held, Protocol):
    @property
    def number(self) -> int: ...


HeldResource = TypeVar("HeldResource", bound=Held)
NumberedResource = TypeVar("NumberedResource", bound=Numbered)


@singledispatch
def reduce(thing: object) -> tuple[Any, ...]:
    """What ``__reduce__`` returns. ``numbatex.pickling`` registers each class that pickles."""
    raise TypeError(f"a {type(thing).__name__} cannot be pickled.")


class Closable(Generic[HeldResource]):
    """A user's hold on a resource, which lives until nothing refers to it."""

    _held: HeldResource | None
    _device: Place
    #: The adapter of the array that it was made from, whose library a shader's new arrays follow.
    _library: Any = None
    #: The ``host.history.History`` of each level that its texels are, or were made from.
    _histories: tuple[Any, ...] = ()
    #: The arrays that it reads in place.
    _in_place: tuple[Any, ...] = ()
    #: Until some texels have come from a tensor that requires grad, no call searches for those.
    _any_had_origin: ClassVar[bool] = False

    def _hold(self, resource: HeldResource) -> None:
        self._held, self._device = resource, resource.context.device

    @property
    def _resource(self) -> HeldResource:
        resource = self._held
        if resource is None:
            raise ClosedError(
                f"this {type(self).__name__} is closed, by close() or at the end of its `with` "
                "block, and cannot be used again. Close it later, or make a new one."
            )
        resource.context.require_current()
        return resource

    @property
    def closed(self) -> bool:
        """Whether :meth:`close` has been called."""
        return self._held is None

    @property
    def device(self) -> Place:
        """The ordinal of the GPU that the object was made on, or ``"cpu"``."""
        return self._device

    def close(self) -> None:
        """Give up this object. Running kernels are not disturbed.

        The memory is freed once no open array, level, texture, surface or set uses it. This call
        waits for the device only if too much memory is already waiting to be freed.
        """
        self._held, self._histories, self._in_place = None, (), ()

    def _origins(self) -> tuple[Any, ...]:
        """The arrays that a gradient for its texels would have to reach."""
        if not Closable._any_had_origin:
            return self._in_place
        return *self._in_place, *[h.origin for h in self._histories if h.origin is not None]

    def __copy__(self) -> Self:
        return copy.deepcopy(self)  # Copies are by value, like a NumPy array's.

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce(self)

    def __enter__(self) -> Self:
        _ = self._resource
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()


def in_simulated_kernel() -> bool:
    return hasattr(threading.current_thread(), "blockIdx")


def not_an_argument(thing: object) -> str:
    """The message for a ``Closable`` that is no handle, and was passed to a kernel."""
    return (
        f"a kernel cannot take a {type(thing).__name__}, which is only memory. Pass "
        "nt.Texture(array) to sample it, or nt.Surface(array) to read and write its texels."
    )


def not_on_a_gpu(thing: object) -> str:
    return (
        f"this {type(thing).__name__} is on the CPU, and a GPU kernel cannot read it. Make it with "
        'device="cuda", or pass it to a shader or a numba.njit function.'
    )


class Handle(Closable[NumberedResource]):
    """One 64-bit kernel argument.

    It is not an ``int``, because NumPy would then take it for one without asking.
    """

    _description: Description
    _id: str
    #: What ``launch.arguments`` has worked out about it.
    _launch_form: Any = None
    # Without this, Python would iterate through __getitem__, which never runs out.
    __iter__: ClassVar[Any] = None

    @classmethod
    def _from_resource(cls, resource: NumberedResource, description: Description) -> Self:
        self = object.__new__(cls)
        self._hold(resource)
        self._description, self._id = description, ""
        return self

    @property
    def value(self) -> int:
        """:meta private:"""
        if self._device == CPU:
            raise TypeError(not_on_a_gpu(self))
        return self._resource.number

    @cached_property
    def _numba_type_(self) -> Any:
        """numba-cuda's launcher looks here first, which saves it a tenth of its time."""
        return typeof(self) if self._device == CPU else numba_cuda.typeof(self)

    @property
    def handle(self) -> int:
        """The 64-bit value that a kernel receives, for code in CUDA C++."""
        return self.value

    def _for_compiled_code(self) -> tuple[int, object]:
        """The address that ``numba.njit``'s code receives, and what keeps it valid."""
        resource: Any = self._resource
        pair: tuple[int, object] = resource.for_compiled_code()
        return pair

    def _refuse_as_number(self, *operands: object, **options: object) -> NoReturn:
        raise TypeError(self._description.not_a_number())

    def __bool__(self) -> bool:
        return True

    def _summary(self) -> str:
        return str(self._description)

    def __repr__(self) -> str:
        # The driver reuses handle numbers, so they cannot tell two objects apart in a log.
        self._id = self._id or os.urandom(16).hex()
        return f"<{'closed ' if self.closed else ''}{self._summary()} id={self._id}>"


_BINARY = ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"]
_BINARY += ["lshift", "rshift", "divmod"]
_OTHERS = ["neg", "pos", "abs", "invert", "round", "int", "float", "complex"]
_OTHERS += ["lt", "le", "gt", "ge"]
for _name in [*_BINARY, *(f"r{name}" for name in _BINARY), *_OTHERS, "array", "array_ufunc"]:
    setattr(Handle, f"__{_name}__", Handle._refuse_as_number)


class TextureHandle(Handle[NumberedResource]):
    """What the ``tex*`` functions take: a ``Texture``, or a member of a ``TextureSet``."""


class SurfaceHandle(Handle[NumberedResource]):
    """What the ``surf*`` functions take."""


AnyTexture = TextureHandle[Any]
AnySurface = SurfaceHandle[Any]


def closables_in(value: object) -> Iterator[Closable[Any]]:
    """The value if it is one of numbatex's objects, or those in a tuple at any depth."""
    if isinstance(value, tuple):
        for item in value:
            yield from closables_in(item)
    elif isinstance(value, Closable):
        yield value


def handles_in(value: object) -> Iterator[Handle[Any]]:
    return (thing for thing in closables_in(value) if isinstance(thing, Handle))
