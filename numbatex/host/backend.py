"""The one interface under the public classes. The driver implements it, and so does NumPy."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from numbatex.handle import Place, reduce
from numbatex.host.history import History, refuse_to_drop_gradient
from numbatex.runtime.streams import Stream
from numbatex.runtime.views import DeviceView, View, byte_bounds
from numbatex.spec.geometry import Shape
from numbatex.spec.layout import Layout
from numbatex.spec.limits import Limits
from numbatex.spec.sampler import Sampler


class Memory:
    """Texels that several objects may share. A pickle holds each one once."""

    context: "AnyContext"
    layout: Layout

    def origins(self) -> list[Any]:
        """The arrays that a gradient for the texels would have to reach."""
        return []

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce(self)

    def __deepcopy__(self, memo: object) -> Any:
        """Unlike a pickle, a copy stays on its device whatever the environment says."""
        refuse_to_drop_gradient("a copy of a texture or of its array", self.origins())
        load, arguments = reduce(self)
        return load(*arguments, self.context.device)


class Storage(Memory, ABC):
    """A CUDA array with all its levels."""

    #: Whether it has the driver's flag for surfaces.
    takes_surfaces = True

    _histories: tuple[History, ...] = ()

    @property
    def histories(self) -> tuple[History, ...]:
        while len(self._histories) < self.layout.levels:  # A cached_property takes far longer.
            self._histories += (History(),)
        return self._histories

    def origins(self) -> list[Any]:
        return [history.origin for history in self.histories]

    @abstractmethod
    def driver_handle(self, level: int | None) -> int: ...


#: One back end's own kind of storage.
S = TypeVar("S", bound=Storage)


class LinearMemory(Memory):
    """A user's device array under a texture. The view has its channels last."""

    def __init__(self, context: "AnyContext", layout: Layout, view: DeviceView, array: Any) -> None:
        self.context, self.layout, self.view, self.array = context, layout, view, array

    def origins(self) -> list[Any]:
        return [self.array]

    @property
    def pitch(self) -> int:
        row = self.layout.shape[-1] * self.layout.itemsize
        if self.layout.extents[1] > 1:
            return self.view.strides[0]
        return row + -row % self.context.limits.pitch_alignment


class Level(Generic[S]):
    """One level of a storage, or with ``index=None`` all of them."""

    def __init__(self, storage: S, index: int | None = None) -> None:
        self.storage, self.index, self.context = storage, index, storage.context
        self.layout = storage.layout if index is None else storage.layout.level(index)
        #: The level that copies and surfaces reach.
        self.first = index or 0

    @property
    def dtype(self) -> np.dtype:
        return self.layout.user_dtype

    @property
    def shape(self) -> Shape:
        """With the channels last, like that of a user's view."""
        return (*self.layout.shape, self.layout.user_channels)


AnyLevel = Level[Any]


class Reads(NamedTuple):
    """The memory that a handle reads through the texture cache."""

    levels: frozenset[tuple[Storage, int]] = frozenset()
    #: Of ordinary memory: a first address, and the one past the last.
    spans: tuple[tuple[int, int], ...] = ()


class Resource:
    """What a handle stands for. It keeps its memory alive."""

    context: "AnyContext"
    #: What a kernel receives.
    number: int

    @cached_property
    def reads(self) -> Reads:
        return Reads()


class TextureObject(Resource):
    may_gather = True

    def __init__(self, source: AnyLevel | LinearMemory, sampler: Sampler, number: int) -> None:
        self.context, self.layout, self.number = source.context, source.layout, number
        self.source, self.sampler = source, sampler

    @cached_property
    def reads(self) -> Reads:
        source = self.source
        if isinstance(source, LinearMemory):
            return Reads(spans=(byte_bounds(source.view),))
        indices = range(source.first, source.first + self.layout.levels)
        return Reads(frozenset((source.storage, index) for index in indices))


class SurfaceObject(Resource):
    def __init__(self, source: AnyLevel, number: int) -> None:
        self.context, self.layout, self.number = source.context, source.layout, number
        self.source = source


class Table(Resource):
    def __init__(self, members: Sequence[TextureObject], number: int) -> None:
        """The last member is what an index outside the set gives."""
        self.context, self.members, self.number = members[0].context, list(members), number

    @cached_property
    def reads(self) -> Reads:
        each = [member.reads for member in self.members]
        levels = frozenset(level for reads in each for level in reads.levels)
        return Reads(levels, tuple(span for reads in each for span in reads.spans))


class Context(ABC, Generic[S]):
    """One device. All arguments have been checked, but for the size of a new array.

    Views have their channels last, and a complex number is two channels of them.
    """

    device: Place
    limits: Limits

    @abstractmethod
    def require_current(self) -> None:
        """Raise unless work that is queued now would run in this context."""

    @abstractmethod
    def free_unused(self) -> None: ...

    @abstractmethod
    def synchronize(self) -> None:
        """Wait for all work that is queued on any stream."""

    @abstractmethod
    def zeros(self, layout: Layout) -> S: ...

    def wrapped(self, handle: int, owner: object) -> S:
        """Another library's array."""
        raise TypeError(
            "a CUarray belongs to a real GPU, and Numba's simulator has none: make a CudaArray, "
            "and fill it by copy_from."
        )

    @abstractmethod
    def filled(self, layout: Layout, source: View, srgb: bool, stream: Stream) -> Level[S]:
        """A new array of ``source``, converted by the rule of ``dtype=``, with its mip levels."""

    @abstractmethod
    def transfer(
        self, level: Level[S], writes: bool, origin: Shape, other: View | Level[S], stream: Stream
    ) -> None:
        """Copy all of ``other`` into the box at ``origin`` if ``writes``, and else out of it."""

    @abstractmethod
    def generate_mipmaps(self, storage: S, srgb: bool, stream: Stream) -> None: ...

    @abstractmethod
    def texture(self, source: Level[S] | LinearMemory, sampler: Sampler) -> TextureObject: ...

    @abstractmethod
    def surface(self, level: Level[S]) -> SurfaceObject: ...

    @abstractmethod
    def table(self, members: Sequence[TextureObject]) -> Table: ...

    @abstractmethod
    def linear_view(self, array: Any) -> tuple[DeviceView, int] | None:
        """A device array's memory, and the address from which its alignment counts."""

    @abstractmethod
    def padded_array(self, shape: Shape, dtype: np.dtype, width: int) -> Any:
        """A zero-filled Numba device array whose rows have room for ``width`` texels."""

    @abstractmethod
    def upload(self, data: np.ndarray) -> Any:
        """A copy as an ordinary array on this device."""

    @abstractmethod
    def download(self, memory: LinearMemory) -> np.ndarray: ...

    @abstractmethod
    def empty(self, shape: Shape, dtype: np.dtype, stream: Stream) -> tuple[Any, View]:
        """A new Numba device array for work on ``stream``, and its memory."""

    def allow_dynamic_shared(self, kernel: Any, nbytes: int) -> None:
        raise NotImplementedError  # Only a GPU's context is asked, or the simulator's.


AnyContext = Context[Any]


def require_same_format(target: View, source: View) -> None:
    """The rule of Numba's ``copy_to_device``."""
    if source.dtype != target.dtype:
        raise TypeError(f"the data is {source.dtype}, and the array {target.dtype}: convert it.")
    if tuple(source.shape) != tuple(target.shape):
        raise ValueError(f"the data has shape {source.shape}, and the array {target.shape}.")
