"""Checks that operations share. Each takes a symbolic argument and returns it ready for use."""

from numbatex.ir.program import F32, I32, ComplexValue, HandleValue, Program, Symbol, Value
from numbatex.spec.geometry import LINEAR, Geometry

AXES = ("x", "y", "z")


def handle(p: Program, name: str, argument: Symbol, role: str) -> HandleValue:
    if isinstance(argument, HandleValue) and argument.description.role == role:
        return argument
    fix = f"Pass an nt.{role.title()} itself to the kernel, as an argument."
    if isinstance(argument, HandleValue):
        fix = f"Make one over the same memory with nt.{role.title()}(other.array)."
        if argument.description.role == "texture set":
            fix = "Choose a member with textures[i]."
    p.refuse_argument(name, argument, f"a {role}", fix)


def shaped_handle(
    p: Program, name: str, argument: Symbol, role: str, geometry: Geometry, suffix: str
) -> HandleValue:
    """A handle of one geometry. The message names the function that fits the one given."""
    found = handle(p, name, argument, role)
    actual = found.description.geometry
    if found.description.sliced:
        p.refuse(
            f"{name} is a sliced texture, whose layers the hardware cannot filter between. Use "
            "nt.interp.linear, or make the texture without sliced=True."
        )
    if actual is not geometry:
        prefix = "tex" if role == "texture" else "surf"
        fitting = prefix + actual.cuda_name + ("" if actual is LINEAR else suffix)
        wanted = (
            f"a {role} over linear memory" if geometry is LINEAR else f"a {geometry.name} {role}"
        )
        fix = f"Use nt.{fitting} for it."
        if (actual.name, geometry.name, found.description.channels) == ("3d", "2d", 1):
            fix += " If it is a picture with channels, make it with channel_axis=-1."
        p.refuse_argument(name, argument, wanted, fix)
    return found


def number(p: Program, name: str, argument: Symbol) -> Value:
    if not isinstance(argument, Value):
        p.refuse_argument(name, argument, "a real number")
    return argument


def parts(p: Program, name: str, argument: Symbol, is_complex: bool) -> list[Value]:
    """A real number, or with ``is_complex`` the two parts of any number."""
    if not is_complex:
        return [number(p, name, argument)]
    if isinstance(argument, ComplexValue):
        return [argument.real, argument.imag]
    if not isinstance(argument, Value):
        p.refuse_argument(name, argument, "a number")
    return [argument, p.constant(0, F32)]


def coordinate(p: Program, name: str, argument: Symbol) -> Value:
    return number(p, name, argument).to(F32)


def integer(p: Program, name: str, argument: Symbol) -> Value:
    if not isinstance(argument, Value) or argument.dtype.kind not in "iu":
        p.refuse_argument(name, argument, "an integer", "Convert a number with int(...).")
    return argument


def index(p: Program, name: str, argument: Symbol) -> Value:
    return integer(p, name, argument).saturated(I32)


def numbers(p: Program, name: str, argument: Symbol, count: int, fix: str = "") -> list[Value]:
    """One number, or a tuple of ``count`` of them."""
    items = argument if isinstance(argument, tuple) else (argument,)
    values = [item for item in items if isinstance(item, Value)]
    if not len(items) == len(values) == count:
        wanted = "a real number" if count == 1 else f"a tuple of {count} real numbers"
        p.refuse_argument(name, argument, wanted, fix)
    return values
