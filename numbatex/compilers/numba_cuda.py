"""The back end for numba-cuda."""

from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

from llvmlite import ir

from numbatex.compilers import contracts, rows
from numbatex.compilers.frontend import Frontend, LLVMBackend
from numbatex.compilers.numba_types import DIALECT
from numbatex.handle import Handle


def _emitter(context: Any, builder: Any) -> Any:
    """It brings in the table of opcodes, which a program that compiles nothing does without."""
    from numbatex.compilers.nvvm_emitter import NVVMEmitter

    return NVVMEmitter(context, builder)


def _backend() -> LLVMBackend:
    extending = DIALECT.module("extending")

    @extending.register_model(DIALECT.HandleType)
    class HandleModel(extending.core_models.PrimitiveModel):  # type: ignore[name-defined]
        def __init__(self, manager: Any, handle: Any) -> None:
            super().__init__(manager, handle, ir.IntType(64))

    extending.register_model(DIALECT.TexelType)(extending.core_models.UniTupleModel)
    typing, lowerings = DIALECT.module("typing.templates"), DIALECT.module("core.imputils")
    return LLVMBackend(DIALECT, typing.builtin_registry, lowerings.builtin_registry, _emitter)


def check_contracts() -> None:
    dispatcher = DIALECT.module("dispatcher")
    contracts.require_attributes(dispatcher.CUDADispatcher, "add_overload call specialize")
    contracts.require_attributes(DIALECT.module("codegen").CUDACodeLibrary, "get_cufunc")
    probe, prepare = contracts.Probe(), dispatcher._Kernel._prepare_args
    kernel: Any = SimpleNamespace(extensions=[], _prepare_args=lambda *args: prepare(kernel, *args))
    launched: list[Any] = []
    prepare(kernel, DIALECT.handle_type(probe._description), probe, 0, [], launched)
    contracts.require_passed(probe, [argument.value for argument in launched])


def _require_handles(name: str, wanted: Any, given: Any) -> None:
    if isinstance(wanted, DIALECT.HandleType):
        if not isinstance(given, Handle) or given._description != wanted.description:
            raise TypeError(
                f"No matching definition: {name} was compiled for {wanted}, and got {given!r}. "
                "Give cuda.jit a list with a signature for each type, or no signature."
            )
    elif isinstance(wanted, tuple | DIALECT.types.BaseTuple):
        for pair in zip(wanted, given):
            _require_handles(name, *pair)


def _check_handles_against_bare_signatures() -> None:
    """Given one signature that is not in a list, numba-cuda launches with any arguments."""
    dispatcher = DIALECT.module("dispatcher").CUDADispatcher
    unchecked = dispatcher.call

    def call(self: Any, arguments: tuple[Any, ...], configuration: Any) -> Any:
        if self.specialized:
            _require_handles(self.py_func.__name__, next(iter(self.overloads)), arguments)
        return unchecked(self, arguments, configuration)

    dispatcher.call = call


def loaded_kernel(kernel: Any) -> Any:
    """The driver's ``CUkernel`` for one compiled specialisation, on the current device."""
    return kernel._codelibrary.get_cufunc().handle


def compiled_for(dispatcher: Any, types: tuple[Any, ...]) -> Any:
    return dispatcher.compile(types)


def ptx_of(kernel: Any) -> str:
    return str(kernel.library.get_asm_str())


def needs_own_launcher(dispatcher: Any, kernel: Any) -> bool:
    return bool(kernel.debug or kernel.cooperative or kernel.launch_config_sensitive)


def on_each_load(dispatcher: Any, callback: Callable[[Any], None]) -> None:
    """Call back with each ``CUkernel`` of a dispatcher, on each device, before it is first used.

    That covers later compiles, and the separate dispatchers that ``forall`` makes. A kernel of
    numba-cuda-mlir is left alone, as that compiler opts in to shared memory by itself.
    """
    if not isinstance(dispatcher, DIALECT.module("dispatcher").CUDADispatcher):
        return
    first_time = "_numbatex_on_load" not in vars(dispatcher)
    dispatcher._numbatex_on_load = callback, set()
    if not first_time:
        return

    def watch_kernel(kernel: Any) -> Any:
        load = kernel._codelibrary.get_cufunc

        def get_cufunc() -> Any:
            function, (current, seen) = load(), dispatcher._numbatex_on_load
            if function not in seen:
                current(function.handle)
                seen.add(function)
            return function

        kernel._codelibrary.get_cufunc = get_cufunc
        return kernel

    def watch(owner: Any) -> Any:
        if "add_overload" not in vars(owner):
            add = owner.add_overload
            owner.add_overload = lambda kernel, types: add(watch_kernel(kernel), types)
            for kernel in owner.overloads.values():
                if hasattr(kernel, "_codelibrary"):  # Else it was compiled as a device function.
                    watch_kernel(kernel)
        return owner

    specialize = dispatcher.specialize
    dispatcher.specialize = lambda *arguments: watch(specialize(*arguments))
    for owner in (dispatcher, *dispatcher.specializations.values()):
        watch(owner)


with contracts.refusing_on_failure(
    "numba-cuda", lambda: DIALECT.module("typing.typeof").typeof_impl
):
    check_contracts()
    Frontend(_backend()).register()
    _check_handles_against_bare_signatures()
    DIALECT.add_pass("after-inference", partial(rows.check, DIALECT, at_run_time=True))
    _printing = DIALECT.module("printimpl")
    _printing.print_item.register(DIALECT.TexelType)(_printing.tuple_print_impl)
