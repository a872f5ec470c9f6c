"""What tells one of the library's own shaders from another, without lifting either.

The disk cache already knows the library's version. That leaves what each function closes over.
"""

from functools import partial
from types import CodeType, FunctionType

from numbatex.rules.operations import Operation


def identity(thing: object) -> object:
    if isinstance(thing, Operation):
        return identity(thing.rule)
    if isinstance(thing, FunctionType):
        cells = tuple(cell.cell_contents for cell in thing.__closure__ or ())
        return thing.__module__, thing.__qualname__, identity((thing.__code__, *cells))
    if isinstance(thing, CodeType):  # Two lambdas can have one name.
        return thing.co_code, thing.co_names, identity(thing.co_consts)
    if isinstance(thing, partial):
        return identity((thing.func, thing.args, *thing.keywords.items()))
    if isinstance(thing, tuple):
        return type(thing).__name__, *map(identity, thing)
    return repr(thing)
