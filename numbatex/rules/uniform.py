"""Random numbers as a pure function of a seed and some counters, by Philox4x32-10.

J. Salmon, M. Moraes, R. Dror and D. Shaw, "Parallel Random Numbers: As Easy as 1, 2, 3", SC11.
"""

from collections.abc import Iterator, Sequence

from numbatex.ir.program import F32, U32, U64, Program, Symbol, Value
from numbatex.rules import arguments

_ROUNDS = 10
_MULTIPLIERS = 0xD2511F53, 0xCD9E8D57
_KEY_STEPS = 0x9E3779B9, 0xBB67AE85
#: A float32 holds every multiple of 2**-24 from 0 to 1.
_DIGITS = 24


def _halves(p: Program, wide: Value) -> list[Value]:
    """The low word, and then the high one."""
    return [wide.to(U32), p.compute("shr", wide, 32).to(U32)]


def philox(p: Program, counter: Sequence[Value], key: Sequence[Value]) -> list[Value]:
    """From four words and a key of two, to four words."""
    a, b, c, d = counter
    for _ in range(_ROUNDS):
        low_a, high_a = _halves(p, a.to(U64) * _MULTIPLIERS[0])
        low_c, high_c = _halves(p, c.to(U64) * _MULTIPLIERS[1])
        a = p.compute("xor", p.compute("xor", high_c, b), key[0])
        c = p.compute("xor", p.compute("xor", high_a, d), key[1])
        b, d = low_c, low_a
        key = [word + step for word, step in zip(key, _KEY_STEPS)]
    return [a, b, c, d]


def _words(p: Program, name: str, given: Symbol) -> list[Value]:
    """Each integer has 64 bits whatever its type, so only its value matters."""
    return _halves(p, arguments.integer(p, name, given).to(U64))


def _flattened(given: Symbol) -> Iterator[Symbol]:
    if isinstance(given, tuple):
        for item in given:
            yield from _flattened(item)
    else:
        yield given


def uniform(p: Program, seed: Symbol, **given: Symbol) -> Value:
    """Two counters fill a block. Each further pair is combined with the block before it."""
    key, counters = _words(p, "seed", seed), list(_flattened(tuple(given.values())))
    words = [word for counter in counters for word in _words(p, "each counter", counter)]
    while not words or len(words) % 4:
        words.append(p.constant(0, U32))
    block = philox(p, words[:4], key)
    for start in range(4, len(words), 4):
        block = philox(p, [p.compute("xor", *pair) for pair in zip(block, words[start:])], key)
    # The count chooses the word, so that a last counter of 0 differs from the padding.
    bits = p.compute("shr", block[len(counters) % 4], 32 - _DIGITS)
    return bits.to(F32) * 2.0**-_DIGITS
