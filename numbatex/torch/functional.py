"""``grid_sample``: its checks, and its choice of a route."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling, is_dynamo_compiling

from numbatex.runtime.adapters.torch_internals import internals
from numbatex.scatter.grid_passes import Options
from numbatex.torch import grid_eager, grid_rules, operators

_MODES, _PADDING_MODES = ("bilinear", "nearest", "bicubic"), ("zeros", "border", "reflection")
_FLOATS = torch.float32, torch.float64, torch.float16, torch.bfloat16
_HALVES = _FLOATS[2:]
#: A shader takes these for other types, so their bits go through as those on the right.
_DISGUISES = {torch.bool: torch.uint8, torch.uint16: torch.int16}
_INTEGERS = torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64
_INTEGERS += (torch.uint32, torch.uint64, *_DISGUISES)


def _autocast(input: Tensor, grid: Tensor, options: Options) -> tuple[Tensor, Options]:
    """On the CPU, PyTorch casts to float32. On a GPU, it casts to the wider of the two types.

    The result has that type here too, but the input is read as it is.
    """
    if input.is_cuda and input.dtype == grid.dtype:
        return grid, options
    widened = Options(*options[:3], widens=input.dtype in _HALVES)
    return grid.float() if grid.dtype in _HALVES else grid, widened


def _check(input: Tensor, grid: Tensor, mode: str) -> None:
    given, points = input.shape, grid.shape
    if len(given) not in (4, 5) or len(points) != len(given):
        problem = "the input and the grid must both have 4 axes, or both 5"
    elif points[0] != given[0] or points[-1] != len(given) - 2:
        problem = f"the grid must have the input's batch size, and a last axis of {len(given) - 2}"
    elif given[2] == 0 or given[3] == 0 or given[-1] == 0:
        problem = "no spatial axis of the input may be empty"
    elif input.device != grid.device or not (input.is_cuda or input.is_cpu or input.is_meta):
        problem = (
            f"both must be on one GPU or on the CPU, and are on {input.device} and {grid.device}"
        )
    elif input.layout != torch.strided or grid.layout != torch.strided:
        problem = "both must be dense tensors"
    elif input.dtype in _INTEGERS and grid.dtype in _FLOATS:
        if mode == "nearest":
            return
        problem = f'an input of {input.dtype} takes only mode="nearest": convert it for any other'
    elif input.dtype != grid.dtype and not (input.dtype in _HALVES and grid.dtype == torch.float32):
        wider = " or float32" * (input.dtype in _HALVES)
        problem = f"the grid is {grid.dtype}, and needs the input's precision, {input.dtype}{wider}"
    elif grid.dtype not in _FLOATS:
        raise NotImplementedError(f"grid_sample(): {grid.dtype} is no float type: convert it.")
    else:
        return
    raise RuntimeError(
        f"grid_sample(): {problem}. Their shapes are {tuple(given)} and {tuple(points)}."
    )


def _graphs() -> Any:
    """The compiler can follow this statement, and not ``import_module``."""
    import numbatex.torch.grid_graphs

    return numbatex.torch.grid_graphs


def _is_exported(input: Tensor, options: Options) -> bool:
    """Whether the graph is to run without numbatex, and PyTorch's own operator can serve it."""
    if is_compiling():
        is_exported = bool(_graphs().is_exporting())
    else:
        is_exported = torch.jit.is_tracing() and torch.onnx.is_in_onnx_export()
    return is_exported and not (options.mode == "bicubic" and input.ndim == 5)


def _by_pytorch(input: Tensor, grid: Tensor, options: Options) -> Tensor:
    if input.dtype == grid.dtype:
        return torch.nn.functional.grid_sample(input, grid, *options[:3])
    work = (
        torch.float64 if input.dtype.itemsize > 2 or grid.dtype == torch.float64 else torch.float32
    )
    samples = torch.nn.functional.grid_sample(input.to(work), grid.to(work), *options[:3])
    return samples if options.widens else samples.to(input.dtype)


def _sample_anew(input: Tensor, grid: Tensor, options: Options) -> Any:
    """The full path, with every check, for a call that matches no recent eager one."""
    if input.is_complex():
        return torch.complex(
            *(grid_sample(p, grid, *options[:3]) for p in (input.real, input.imag))
        )
    if torch.is_autocast_enabled("cuda" if input.is_cuda else "cpu"):
        grid, options = _autocast(input, grid, options)
    _check(input, grid, options.mode)
    if _is_exported(input, options):
        return _by_pytorch(input, grid, options)
    if input.dtype in _DISGUISES:
        return grid_sample(input.view(_DISGUISES[input.dtype]), grid, *options[:3]).view(
            input.dtype
        )
    if input.dtype in _INTEGERS and (is_compiling() or internals.forward_level() >= 0):
        grid = grid.detach()
    if is_compiling():
        return _graphs().sample(input, grid, options)
    if internals.in_transform() or internals.forward_level() >= 0:
        return grid_rules.Sample.apply(input, grid, *options)
    result = grid_eager.sample(input, grid, options)
    return operators.forward(input, grid, *options) if result is NotImplemented else result


def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Sample ``input`` at the positions in ``grid``, as ``torch.nn.functional.grid_sample`` does.

    :param input: A CUDA or CPU tensor of shape (N, C, H, W) or (N, C, D, H, W). It may be complex,
        and for ``"nearest"`` it may hold integers.
    :param grid: Of shape (N, h, w, 2) or (N, d, h, w, 3), with x first on its last axis, and -1 to
        1 across the input. It has the input's precision, or is float32 for an input of half
        precision. For integers it may have any float type.
    :param mode: ``"bilinear"``, ``"nearest"`` or ``"bicubic"``, each in 2D and in 3D.
    :param padding_mode: What lies outside the input: ``"zeros"``, ``"border"`` or ``"reflection"``.
    :param align_corners: Whether -1 and 1 are the centres of the outermost texels, and not their
        outer edges. None means False, with a warning.
    :returns: A tensor of shape (N, C, h, w) or (N, C, d, h, w), and of the input's type. Where the
        grid is NaN, it is NaN, or 0 for integers.
    """
    if not isinstance(input, Tensor) or not isinstance(grid, Tensor):
        if isinstance(input, torch.fx.Proxy) or isinstance(grid, torch.fx.Proxy):
            return torch.nn.functional.grid_sample(input, grid, mode, padding_mode, align_corners)
        raise TypeError(f"grid_sample() takes two tensors, and got {type(input)} and {type(grid)}.")
    if mode not in _MODES:
        raise ValueError(f"mode={mode!r} is not known: use one of {_MODES}.")
    if padding_mode not in _PADDING_MODES:
        raise ValueError(
            f"padding_mode={padding_mode!r} is not known: use one of {_PADDING_MODES}."
        )
    if align_corners is None:
        if not is_compiling():
            warnings.warn(
                "align_corners defaults to False, as in PyTorch: pass it to say so.", stacklevel=2
            )
    elif not isinstance(align_corners, bool):
        raise TypeError(f"align_corners={align_corners!r} is not a flag: pass True or False.")
    options = mode, padding_mode, align_corners is True
    if input.is_nested or grid.is_nested:  # PyTorch's guards would abort the process.
        raise RuntimeError("grid_sample() takes no nested tensor: pad it, or sample each part.")
    repeat = None if is_dynamo_compiling() else grid_eager.repeats.find(options, input, grid)
    result: Tensor = repeat((input, grid), None) if repeat else NotImplemented
    if result is NotImplemented:
        result = _sample_anew(input, grid, Options(*options))
    return result


# TorchScript compiles what this returns in the function's place.
vars(grid_sample)["__prepare_scriptable__"] = lambda: torch.nn.functional.grid_sample
