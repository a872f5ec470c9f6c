"""One call of a shader as one call of XLA's, which owns every buffer."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from numbatex.handle import CPU, Device
from numbatex.host.contexts import CUDA, OnDevice
from numbatex.jax.arguments import Constant, canonical, is_operand, with_plain_numbers
from numbatex.runtime.plans import Address, Slot
from numbatex.runtime.views import DeviceView
from numbatex.shaders.new_arrays import replaced
from numbatex.shaders.outputs import Options, flattened
from numbatex.shaders.shader import Shader

_DETERMINISTIC = re.compile(r"--xla_gpu_(deterministic|exclude_nondeterministic)_ops(=true|=1| |$)")


def as_xla_is_set(options: Options) -> Options:
    is_asked = _DETERMINISTIC.search(os.environ.get("XLA_FLAGS", ""))
    return options._replace(deterministic=True) if is_asked else options


class Launch:
    """Its buffers are the operands, and then the results. It refers to no tracer."""

    def __init__(
        self, shader: Shader, arguments: tuple[object, ...], options: Options, on_gpu: bool
    ) -> None:
        """No argument is a ``Number``, and on a GPU the current one is to run it."""
        self.runner, self._on_gpu = shader._runner(CUDA if on_gpu else CPU), on_gpu
        self.buffers: list[jax.ShapeDtypeStruct] = []
        leaves = list(flattened(arguments))
        #: The buffer at each of these places.
        self._homes = {
            i: self._add(x.shape, x.dtype) for i, x in enumerate(leaves) if is_operand(x)
        }
        self._arguments = replaced(arguments, dict.fromkeys(self._homes))
        self._first_result, self._out = len(self.buffers), None
        self.options = as_xla_is_set(options)
        given, _ = self.filled(self.blanks())
        making = self.runner.making(given, self.options)
        written = self.runner.written(given, None, self.options) or ()
        if making.result:
            shape, dtype, self.options = making.result
            self._out = self._add(shape, canonical(dtype))
        outputs = {i: self._add(leaves[i].shape, canonical(leaves[i].dtype)) for i in making.places}
        #: The buffers that must start as zeros.
        self.zeroed = [buffer for place, buffer in outputs.items() if place not in making.filled]
        #: Those that the shader's call returns.
        self.results = self.buffers[self._first_result :]
        #: XLA lets a call write an operand only as a result, and copies it first if it must.
        self.aliases: dict[int, int] = {}
        for place in (place for place in written if place in self._homes):
            self.aliases[self._homes[place]] = len(self.buffers) - self._first_result
            self._homes[place] = self._add(leaves[place].shape, leaves[place].dtype)
        self._homes.update(outputs)

    def _add(self, shape: Any, dtype: Any) -> int:
        self.buffers.append(jax.ShapeDtypeStruct(shape, dtype))
        return len(self.buffers) - 1

    @property
    def made(self) -> list[jax.ShapeDtypeStruct]:
        return self.buffers[self._first_result :]

    def blanks(self) -> list[Any]:
        """A stand-in for each buffer, whose memory is never touched."""
        if not self._on_gpu:
            return [np.empty(buffer.shape, buffer.dtype) for buffer in self.buffers]
        forms = enumerate(self.buffers)
        return [DeviceView.packed(Address.of(Slot(i)), x.shape, x.dtype) for i, x in forms]

    def filled(self, buffers: Sequence[Any]) -> tuple[tuple[object, ...], Any]:
        """The shader's arguments and its ``out``."""
        given = replaced(self._arguments, {place: buffers[i] for place, i in self._homes.items()})
        return given, None if self._out is None else buffers[self._out]


def at_once(device: Device, shader: Shader, arguments: tuple[object, ...], options: Options) -> Any:
    """With the device given, it is a ``Launcher`` for arrays that have memory."""
    arguments, options = with_plain_numbers(arguments, as_xla_is_set(options))
    return shader.run(arguments, None, options, device)


def lowered(
    emit: Callable[[Launch, list[Any]], Sequence[Any]],
    gpu: int | None,
    shader: Shader,
    arguments: tuple[object, ...],
    options: Options,
) -> Any:
    """With the first two given, it is a ``Launcher``. ``gpu`` is any of those that may run it."""
    arguments, options = with_plain_numbers(arguments, options)
    with OnDevice(CPU if gpu is None else gpu):
        launch = Launch(shader, arguments, options, gpu is not None)
    results = emit(launch, list(filter(is_operand, flattened(arguments))))[: len(launch.results)]
    return tuple(results) if len(results) > 1 else results[0]


def on_cpu(constants: Sequence[Constant], launch: Launch, operands: list[Any]) -> Sequence[Any]:
    """The code is compiled now. XLA calls Python, which shares the elements among threads."""
    run = launch.runner.planned(*launch.filled(launch.blanks()), launch.options)

    def callback(context: object, results: Sequence[Any], *given: Any) -> None:
        for constant in constants:
            constant.unchanged()
        buffers = [np.asarray(buffer) for buffer in (*given, *results)]
        for i in launch.zeroed:
            buffers[i].fill(0)
        run(*launch.filled(buffers))

    call = buffer_callback(callback, launch.made, input_output_aliases=launch.aliases)
    results: Sequence[Any] = call(*operands)
    return results
