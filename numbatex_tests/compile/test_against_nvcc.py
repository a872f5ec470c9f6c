"""Each function is one instruction, and the one that nvcc writes for the same call."""

import functools
import itertools
import re
from typing import NamedTuple

import pytest

import numbatex as nt
from numbatex_tests.compile.support import (
    ARCHITECTURES,
    UNIT_INSTRUCTION,
    assemble,
    compile_ptx,
    nvcc_ptx,
)
from numbatex_tests.support import CUDA_NAMES, define, types

pytestmark = pytest.mark.compiler
FLOATS = ["x", "y", "z", "lod", "a0", "a1", "a2", "b0", "b1", "b2"]
INTEGERS = ["i", "j", "k"]
C_TYPES = {"float32": "float", "int32": "int", "uint32": "uint", "uint8": "uchar", "int16": "short"}
FORMATS = [
    ("float32", 1),
    ("uint8", 4),
    ("int16", 2),
    ("int32", 4),
    ("uint8", 1),
    ("uint32", 2),
    ("int16", 4),
]


class Call(NamedTuple):
    name: str
    handle: object
    python: str
    cpp: str


def texture_call(name, geometry, dtype, python, cpp):
    fetch = f"{name}<{C_TYPES[dtype]}4>(h, {cpp})"
    handle = nt.texture_type(geometry, dtype, channels=4)
    return Call(name, handle, f"out[0] = nt.{name}(h, {python}).x", f"out[0] = {fetch}.x")


def texture_calls():
    dtypes = itertools.cycle(["float32", "int32", "uint32", "uint8"])
    for (geometry, name), form in itertools.product(CUDA_NAMES.items(), ["", "Lod", "Grad"]):
        count = int(name[0]) if name[0].isdigit() else 3
        python = cpp = FLOATS[:count] + ["i"] * ("Layered" in name) + ["lod"] * (form == "Lod")
        if form == "Grad":
            parts = [", ".join(f"{letter}{n}" for n in range(count)) for letter in "ab"]
            python = python + [f"({part})" for part in parts]
            cpp = cpp + [
                ["{}", "make_float2({})", "make_float4({}, 0)"][count - 1].format(p) for p in parts
            ]
        yield texture_call(
            f"tex{name}{form}", geometry, next(dtypes), ", ".join(python), ", ".join(cpp)
        )
    yield texture_call("tex1Dfetch", "linear", "float32", "i", "i")
    for comp in range(4):
        yield texture_call("tex2Dgather", "2d", next(dtypes), f"x, y, {comp}", f"x, y, {comp}")


def surface_calls():
    formats = itertools.cycle(FORMATS)
    for (geometry, name), boundary in itertools.product(
        CUDA_NAMES.items(), ["trap", "clamp", "zero"]
    ):
        dtype, channels = next(formats)
        count = int(name[0]) + ("Layered" in name) if name[0].isdigit() else 3
        where, vector = ", ".join(INTEGERS[:count]), f"{C_TYPES[dtype]}{channels}"
        handle = nt.surface_type(geometry, dtype, channels=channels)
        mode = f"cudaBoundaryMode{boundary.title()}"
        yield Call(
            f"surf{name}read",
            handle,
            f"out[0] = nt.surf{name}read(h, {where}, '{boundary}')" + ".x" * (channels > 1),
            f"out[0] = surf{name}read<{vector}>(h, {where}, {mode}).x",
        )
        values = ", ".join(["out[0]"] * channels)
        yield Call(
            f"surf{name}write",
            handle,
            f"nt.surf{name}write(({values}), h, {where}, '{boundary}')",
            f"surf{name}write(make_{vector}({values}), h, {where}, {mode})",
        )


CALLS = [*texture_calls(), *surface_calls()]
PARAMETERS = ["h", *FLOATS, *INTEGERS]


@functools.cache
def reference_kernels():
    parameters = [
        "unsigned long long h",
        *(f"float {n}" for n in FLOATS),
        *(f"int {n}" for n in INTEGERS),
    ]
    listed = ", ".join(parameters)
    source = "\n".join(
        f'extern "C" __global__ void k{number}({listed}, float* out) {{ {call.cpp}; }}'
        for number, call in enumerate(CALLS)
    )
    return dict(re.findall(r"\.entry k(\d+)\((.*?)\n}", nvcc_ptx(source), re.S))


def instruction(ptx):
    """The opcode, and the name of the kernel parameter in each operand that is an input."""
    (text,) = UNIT_INSTRUCTION.findall(ptx)
    opcode, operands = text.split(None, 1)
    loads = dict(re.findall(r"ld\.param\S*\s+(%\w+), \[\w+_param_(\d+)\]", ptx))
    inputs = operands[operands.index("[") :]
    inputs = inputs[: inputs.index("]")] if opcode.startswith("sust") else inputs
    names = []
    for group in re.findall(r"{[^}]*}|%\w+", inputs):
        registers = re.findall(r"%\w+", group)
        # The fourth of four is padding, except in a layered cubemap's coordinates.
        padded = len(registers) == 4 and not ("acube" in opcode and len(names) == 1)
        names += [PARAMETERS[int(loads[register])] for register in registers[: 3 if padded else 4]]
    return opcode, names


@pytest.mark.sampled(16)
@pytest.mark.parametrize("number", range(len(CALLS)), ids=lambda number: CALLS[number].name)
def test_one_instruction_like_nvccs(number):
    call = CALLS[number]
    kernel = define(f"def kernel({', '.join(PARAMETERS)}, out): {call.python}")
    scalars = [types.float32] * len(FLOATS) + [types.int32] * len(INTEGERS)
    expected = instruction(reference_kernels()[str(number)])
    for cc in ARCHITECTURES:
        ptx = compile_ptx(kernel, [call.handle, *scalars, types.float32[::1]], cc)
        assert instruction(ptx) == expected
        assert not re.search(r"\bcall\b|\.local", ptx)
        # For gradients in three dimensions ptxas calls a routine of its own, as it does for C++.
        assert "0 bytes stack frame" in assemble(ptx) or re.match("tex(3D|Cube).*Grad", call.name)


def test_every_function_is_compared():
    public = {name for name in nt.__all__ if re.match(r"(tex|surf)[1-3C]", name)}
    assert {call.name for call in CALLS} == public
