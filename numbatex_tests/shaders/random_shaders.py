"""Random shaders, each beside a reference that spells out the type of every operation.

An expression is made for a category, which the manual's rules must then give it:

I an integer, W a wide one, U a uint64, S a float32, D a float64, X a wide float, and
s and d weak floats that go on to meet only float32 and only float64.

A vector has two numbers of one category, and is a tuple in the reference.
"""

import random
from typing import NamedTuple

import numpy as np

LENGTH, SHAPE = 7, (3, 5)
PARAMETERS = (
    "at, n, u, v, u8, i32, i64, u64, f16, f32, f64, counts, ints, naturals, singles, doubles"
)
_ARRAYS = {"I": ["u8"], "W": ["i32", "i64"], "U": ["u64"], "S": ["f16", "f32"], "D": ["f64"]}
_ARGUMENTS = {"I": ["at[0]", "at[1]", "at[-1]", "n"], "s": ["u"], "d": ["v"]}
#: What each category can be combined with, and stay what it is.
_PARTNERS = {
    "I": "I",
    "W": "IW",
    "U": "IU",
    "S": "IWSXs",
    "D": "IWSDXd",
    "X": "IWXd",
    "s": "Is",
    "d": "Id",
}
_ON_INTEGERS = {"+": "add", "-": "sub", "*": "mul", "//": "floordiv", "%": "mod"}
_ON_INTEGERS |= {"&": "and", "|": "or", "^": "xor"}
_ON_FLOATS = {"+": "add", "-": "subtract", "*": "multiply", "/": "divide"}
_ON_FLOATS |= {"//": "floor_divide", "%": "remainder"}
_OF_TWO = {"min": "fmin", "max": "fmax", "np.minimum": "minimum", "math.hypot": "hypot"}
_OF_ONE = {"abs": "abs", "-": "negative", "math.sin": "sin", "np.cos": "cos", "math.tanh": "tanh"}
_OF_ONE |= {"np.sqrt": "sqrt", "np.floor": "floor"}
_OUTPUTS = {"I": "ints[at][0]", "W": "ints[at][1]", "U": "naturals[at]", "S": "singles[at][0]"}
_OUTPUTS |= {
    "s": "singles[at][1]",
    "D": "doubles[at][0]",
    "X": "doubles[at][1]",
    "d": "doubles[at][2]",
}


class Code(NamedTuple):
    shader: str
    reference: str


def both(template, *parts):
    return (
        Code(*(template.format(*texts) for texts in zip(*parts)))
        if parts
        else Code(template, template)
    )


def _type(category):
    return "np.float32" if category in "Ss" else "np.float64"


class Generator:
    def __init__(self, seed):
        self.random, self.helpers, self.names = random.Random(seed), [], 0
        self.variables = {category: [] for category in _PARTNERS}
        self.vectors = {}
        self.may_stray = self.random.random() < 0.15

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def index(self, depth):
        i, k = self.expression("I", depth), self.random.randint(-4, 3)
        forms = [f"{{}} % {LENGTH}", f"min(max({{}}, {-LENGTH}), {LENGTH - 1})", "-({} & 7)"]
        near = both(f"{self.random.choice(self.variables['I'][:1] + ['at[0]', 'at[1]'])} + {k}")
        if self.may_stray and self.random.random() < 0.2:
            return near
        return (
            both(self.random.choice(forms), i)
            if self.random.random() < 0.8
            else both(f"at[1] + {min(k, 2)}")
        )

    def leaf(self, category, depth):
        names = self.variables[category] + _ARGUMENTS.get(category, [])
        if category == "X":
            return both(self.random.choice(names)) if names else self.wide_float(0)
        if category in _ARRAYS and depth >= 0 and (not names or self.random.random() < 0.5):
            array, index = self.random.choice(_ARRAYS[category]), self.index(depth - 1)
            return Code(f"{array}[{index.shader}]", f"{array}[{index.reference}].item()")
        if not names:
            return Code(*(f"{_ARRAYS[category][0]}[at[1]]{end}" for end in ("", ".item()")))
        return both(self.random.choice(names))

    def partner(self, category, depth):
        if self.random.random() < 0.7:
            return self.expression(self.random.choice(_PARTNERS[category]), depth)
        if category in "IWU" or self.random.random() < 0.3:
            return both(str(self.random.choice([0, 1, 2, 3, 5, 255, 16777217, 2**40 + 1])))
        return both(f"({self.random.choice([0.1, -0.75, 2.5, 1.7e9 + 1, 1e-3])})")

    def applied(self, shader, reference, *parts):
        return Code(
            shader.format(*(p.shader for p in parts)),
            reference.format(*(p.reference for p in parts)),
        )

    def wide_float(self, depth):
        operands = self.expression("W", depth), self.expression("d", depth)
        return self.applied("({} * {})", "R.floating('multiply', np.float64, {}, {})", *operands)

    def pair(self, category, depth):
        operands = [self.expression(category, depth), self.partner(category, depth)]
        self.random.shuffle(operands)
        return operands

    def integer(self, category, depth):
        choice, signed = self.random.random(), category != "U"
        if choice < 0.6:
            symbol, name = self.random.choice(list(_ON_INTEGERS.items()))
            reference = f"R.integer({name!r}, {signed}, {{}}, {{}})"
            return self.applied(f"({{}} {symbol} {{}})", reference, *self.pair(category, depth))
        if choice < 0.7:
            symbol, name = self.random.choice([("<<", "lshift"), (">>", "rshift"), ("**", "pow")])
            parts = self.expression(category, depth), self.expression("I", depth)
            reference = f"R.integer({name!r}, {signed}, {{}}, {{}} & 31)"
            return self.applied(f"({{}} {symbol} ({{}} & 31))", reference, *parts)
        if choice < 0.85 or category == "U":
            function = "max" if category == "U" else self.random.choice(["min", "max"])
            return both(f"{function}({{}}, {{}})", *self.pair(category, depth))
        source = self.expression("S" if category == "I" else self.random.choice("DX"), depth)
        if choice < 0.9:
            return self.applied("(np.uint8({}) + 0)", "R.saturated({}, np.uint8)", source)
        function, name = self.random.choice(
            [("int", "trunc"), ("math.floor", "floor"), ("round", "rint")]
        )
        return self.applied(f"{function}({{}})", f"R.whole({name!r}, {{}})", source)

    def floating(self, category, depth):
        choice, call = self.random.random(), f"R.floating({{!r}}, {_type(category)}, "
        if choice < 0.6:
            symbol, name = self.random.choice(list(_ON_FLOATS.items()))
            return self.applied(
                f"({{}} {symbol} {{}})", call.format(name) + "{}, {})", *self.pair(category, depth)
            )
        if choice < 0.75:
            function, name = self.random.choice(list(_OF_TWO.items()))
            return self.applied(
                f"{function}({{}}, {{}})",
                call.format(name) + "{}, {})",
                *self.pair(category, depth),
            )
        x = self.expression(category, depth)
        if choice < 0.8:
            exponent = self.random.choice([-3, -1, 2, 3, 5])
            return self.applied(
                f"({{}} ** {exponent})", call.format("power") + f"{{}}, {exponent})", x
            )
        function, name = self.random.choice(list(_OF_ONE.items()))
        return self.applied(f"({function}({{}}))", call.format(name) + "{})", x)

    def cast(self, category, code):
        if category in "IWU":
            return self.applied("{}", f"R.wrapped({{}}, 64, {category != 'U'})", code)
        return self.applied("{}", f"R.converted({{}}, {_type(category)})", code)

    def condition(self, depth):
        choice, category = self.random.random(), self.random.choice("IIIWUSDXs")
        if choice < 0.25 and depth > 0:
            form = self.random.choice(["({} and {})", "({} or {})", "(({}) & (not {}))"])
            return both(form, self.condition(depth - 1), self.condition(depth - 1))
        operands, symbol = (
            self.pair(category, depth),
            self.random.choice(["<", "<=", ">", "==", "!="]),
        )
        if category not in "IWU":
            operands = [self.cast(category, operand) for operand in operands]
        return both(f"({{}} {symbol} {{}})", *operands)

    def operation(self, category, symbol):
        """The reference's text for that operator, with two places for its operands."""
        if category in "IWU":
            return f"R.integer({_ON_INTEGERS[symbol]!r}, {category != 'U'}, {{}}, {{}})"
        return f"R.floating({_ON_FLOATS[symbol]!r}, {_type(category)}, {{}}, {{}})"

    def vector(self, category, depth):
        choice = self.random.random()
        if category in self.vectors and choice < 0.3:
            return both(self.vectors[category] + self.random.choice(["", "[::-1]"]))
        if depth <= 0 or choice < 0.6:
            items = (self.cast(category, code) for code in self.pair(category, depth - 1))
            return self.applied("np.array([{}, {}])", "({}, {})", *items)
        symbol = self.random.choice("+-*%")
        operation = self.operation(category, symbol).format("a", "b")
        is_number = choice < 0.8
        other = (self.partner if is_number else self.vector)(category, depth - 1)
        reference = f"tuple({operation} for a, b in zip({{}}, {'[{}] * 2' if is_number else '{}'}))"
        return self.applied(
            f"({{}} {symbol} {{}})", reference, self.vector(category, depth - 1), other
        )

    def of_vectors(self, category, depth):
        choice, a = self.random.random(), self.vector(category, depth)
        add, multiply = (self.operation(category, symbol) for symbol in "+*")
        if choice < 0.4:
            return both("{}[{} % 4 - 2]", a, self.expression("I", depth - 1))
        if choice < 0.6:
            return self.applied("np.sum({})", f"(lambda a: {add.format('a[0]', 'a[1]')})({{}})", a)
        total = add.format(*(multiply.format(f"a[{i}]", f"b[{i}]") for i in range(2)))
        b = self.vector(category, depth)
        return self.applied("({} @ {})", f"(lambda a, b: {total})({{}}, {{}})", a, b)

    def expression(self, category, depth):
        choice = self.random.random()
        if depth <= 0 or choice < 0.2:
            return self.leaf(category, depth)
        if choice > 0.92:
            return self.of_vectors(category, depth - 1)
        if choice < 0.27:
            a, b = self.pair(category, depth - 1)
            # Without the plus, Python joins the paths of a nested choice only once.
            chosen = both("(+({} if {} else {}))", a, self.condition(depth - 1), b)
            return self.cast(category, chosen)
        if choice < 0.31:
            a, b = self.pair(category, depth - 1)
            return self.cast(category, both("({}, {})[at[1] % 2 - at[0] % 2]", a, b))
        if choice < 0.35 and category in _ARRAYS:
            j, array = self.expression("I", depth - 1), self.random.choice(_ARRAYS[category])
            guarded = f"({array}[j]{{}} if -2 <= j < len({array}) else {array}[0]{{}})"
            call = f"(lambda j: {guarded})({{}} % 13 - 4)"
            return Code(
                call.format("", "", j.shader), call.format(".item()", ".item()", j.reference)
            )
        if choice < 0.4 and len(self.helpers) < 3:
            return self.helper(category, depth - 1)
        return (self.integer if category in "IWU" else self.floating)(category, depth - 1)

    def helper(self, category, depth):
        argument, outer, name = (
            self.expression(category, depth),
            self.variables,
            self.name("helper"),
        )
        self.variables = {c: ["given"] if c == category else [] for c in _PARTNERS}
        vectors, self.vectors = self.vectors, {}
        self.helpers.append(None)
        body = self.statements(2, 1, False)
        a, b = (self.cast(category, code) for code in self.pair(category, 1))
        body += [both("if {}: return {}", self.condition(1), a), both("return {}", b)]
        self.helpers[self.helpers.index(None)] = [
            both(f"def {name}(given, {PARAMETERS}):"),
            *_indented(body),
        ]
        self.variables, self.vectors = outer, vectors
        return both(f"{name}({{}}, {PARAMETERS})", argument)

    def loop(self, depth):
        counter, choice = self.name("k"), self.random.random()
        if choice < 0.6:
            bounds = self.random.choice(
                ["3", "{} % 4", "at[0], {} % 6", "4, {} % 3, -1", "-2, {} % 5, 2"]
            )
            head = [both(f"for {counter} in range({bounds}):", self.expression("I", 1))]
        elif choice < 0.75:
            head = [both(f"for {counter} in (at[0], n, at[1] - 2):")]
        else:
            head = [
                both(f"{counter} = at[0] - 1"),
                both(f"while {counter} < 3:"),
                both(f"    {counter} += 1"),
            ]
        self.variables["I"].insert(0, counter)
        body = self.statements(self.random.randint(1, 3), depth - 1, True)
        self.variables["I"].remove(counter)
        return [*head, *_indented(body)]

    def statement(self, depth, in_loop):
        choice = self.random.random()
        assignable = [(c, v) for c, names in self.variables.items() for v in names if v[0] != "k"]
        if depth > 0 and choice < 0.2:
            return self.loop(depth)
        if depth > 0 and choice < 0.4:
            lines = []
            for head in self.random.choice(
                [["if {}:"], ["if {}:", "else:"], ["if {}:", "elif {}:", "else:"]]
            ):
                lines += [
                    both(head, self.condition(1)),
                    *_indented(self.statements(2, depth - 1, in_loop)),
                ]
            return lines
        if in_loop and choice < 0.55:
            return [
                both(f"if {{}}: {self.random.choice(['break', 'continue'])}", self.condition(1))
            ]
        if choice < 0.62:
            term = both("term = {} % 100", self.expression("I", 1))
            return [term, both("counts[{}] += term", self.index(1))]
        if choice < 0.7 and self.vectors:
            category, variable = self.random.choice(list(self.vectors.items()))
            return [both(f"{variable} = {{}}", self.vector(category, 2))]
        category, variable = self.random.choice(assignable)
        return [both(f"{variable} = {{}}", self.expression(category, 3))]

    def statements(self, count, depth, in_loop):
        return [line for _ in range(count) for line in self.statement(depth, in_loop)]

    def sources(self):
        body = []
        for category in _PARTNERS:
            body.append(both(f"{category}0 = {{}}", self.expression(category, 1)))
            self.variables[category].append(f"{category}0")
        for category in self.random.sample(list(_PARTNERS), 2):
            body.append(both(f"vector_{category} = {{}}", self.vector(category, 1)))
            self.vectors[category] = f"vector_{category}"
        body += self.statements(5, 2, False)
        for category, vector in self.vectors.items():
            body.append(both(f"if at[1] > 2: {category}0 = {vector}[at[1] - 3]"))
        body += [both(f"{place} = {category}0") for category, place in _OUTPUTS.items()]
        lines = [line for helper in self.helpers for line in helper]
        lines += [both(f"def shader({PARAMETERS}):"), *_indented(body)]
        return Code(*("\n".join(texts) for texts in zip(*lines)))


def _indented(lines):
    return [Code(*(f"    {text}" for text in line)) for line in lines]


def arguments(seed):
    """The numbers and the arrays that are read, and then the arrays that are written."""
    rng = np.random.default_rng(seed)
    odd = rng.permutation([0.0, np.nan, np.inf, 1.7e9 + 1, -2.5, 0.5, 1e-3, 7.0, -1.0, 3.0] * 2)

    def floats(dtype):
        with np.errstate(over="ignore"):
            return np.where(
                rng.random(LENGTH) < 0.2, odd[:LENGTH], rng.normal(0, 9, LENGTH)
            ).astype(dtype)

    def integers(dtype):
        info = np.iinfo(dtype)
        large = rng.integers(info.min, info.max, LENGTH, dtype, endpoint=True)
        return np.where(rng.random(LENGTH) < 0.4, large, rng.integers(0, 9, LENGTH).astype(dtype))

    given = [int(rng.integers(-3, 9)), float(rng.normal()), float(rng.choice([1.7e9 + 0.3, 0.1]))]
    given += [*map(integers, ("u1", "i4", "i8", "u8")), *map(floats, ("f2", "f4", "f8"))]
    layouts = ((2,), "i8"), ((), "u8"), ((2,), "f4"), ((3,), "f8")
    return given, [np.zeros(LENGTH, "i8"), *(np.zeros(SHAPE + last, d) for last, d in layouts)]
