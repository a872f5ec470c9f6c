"""What an author might write in a kernel, with its value by hand or the words of its refusal.

``t`` is the uint8 texel (200, 100, 50, 255), ``u`` the int8 texel (-7, 3, -128, 2), and ``f`` the
float32 texel (1.5, -2, 9, 0.25). They come from the textures ``tt``, ``ut`` and ``ft``, of shape
(2, 3). ``surf`` is a (2, 3) surface of three int16 zeros, and ``image`` is float32
``arange(18).reshape(2, 3, 3)``. ``textures`` is a set whose members hold 1, 2 and 4.
"""

import math

import numpy as np

N, SHAPE, SIZES, CONFIG = 3, (2, 4), [5, 6], {"n": 7, "dtype": np.int16}
PACKED = np.dtype([("a", "u1"), ("b", "f8")])
FLAGS = np.dtype([("flags", "?", 4), ("b", "f4")], align=True)


class Config:
    n = 6


NAMES = {name: value for name, value in globals().items() if not name.startswith("_")}

TEXELS = [
    ("abs(u)", (7, 3, 128, 2)),
    ("abs(f)", (1.5, 2, 9, 0.25)),
    ("+u", (-7, 3, -128, 2)),
    ("-t", (-200, -100, -50, -255)),
    ("~t", (-201, -101, -51, -256)),
    ("t ** 2", (40000, 10000, 2500, 65025)),
    ("u ** 3", (-343, 27, -2097152, 8)),
    ("(u // 3) ** -1", (0, 1, 0, 0)),
    ("f ** 2", (2.25, 4, 81, 0.0625)),
    ("f ** -1", (2 / 3, -0.5, 1 / 9, 4)),
    ("f ** 0.5", (1.5**0.5, math.nan, 3, 0.5)),
    ("2 ** f", (2**1.5, 0.25, 512, 2**0.25)),
    ("min(u, 0)", (-7, 0, -128, 0)),
    ("min(60, t)", (60, 60, 50, 60)),
    ("max(t - 197, u)", (3, 3, -128, 58)),
    ("max(0, f, u)", (1.5, 3, 9, 2)),
    ("min(max(f, 0.5), 2)", (1.5, 0.5, 2, 0.5)),
    ("min(u), max(t)", (-128, 255)),
    ("u // 2", (-4, 1, -64, 1)),
    ("t // u", (-29, 33, -1, 127)),
    ("t // 0 + t % 0", (0, 0, 0, 0)),
    ("u % 5", (3, 3, 2, 2)),
    ("t % u", (-3, 1, -78, 1)),
    ("u >> 1", (-4, 1, -64, 1)),
    ("u >> 70", (-1, 0, -1, 0)),
    ("t << 8", (51200, 25600, 12800, 65280)),
    ("t & 15", (8, 4, 2, 15)),
    ("(t | 1) ^ u", (-208, 102, -77, 253)),
    ("t //= 7; t &= 6; t", (4, 6, 6, 4)),
    ("np.float32(2) * f", (3, -4, 18, 0.5)),
    ("f // 2", "takes integers, and got floats"),
    ("t & 0.5", "takes integers, and got floats"),
    ("sum(t), sum(u, 5), sum(f)", (605, -125, 8.75)),
    ("sum(t[:3]), sum(u[2:], -5)", (350, -131)),
    ("pow(t, 2)", (40000, 10000, 2500, 65025)),
    ("sum((t, u))", (193, 103, -78, 257)),
    ("sum((t, u, f), 1)", (195.5, 102, -68, 258.25)),
    ("print(t, f); 1", 1),
    ("t[:3] + u[3:]", (200, 100, 50, 2)),
    ("nt.texel(*t[:3]) * 0.5", (100, 50, 25)),
    ("rgb = nt.texel(1, 2, 3); max(5., 6., 7., *rgb)", 7),
    ("rgb = nt.texel(1, 2, 3); six = (.5, .5, .5, *rgb); len(six), six[2], six[3]", (6, 0.5, 1)),
    ("rgb = nt.texel(1, 2, 3); (*rgb, 1.0)", (1, 2, 3, 1)),
    ("rgb = nt.texel(1, 2, 3); nt.texel(*rgb, 1.0) * 2", (2, 4, 6, 2)),
    ("xy = nt.texel(1, 2); (*xy, *(xy * 10))", (1, 2, 10, 20)),
    ("xy = nt.texel(1, 2); tuple(xy) + (7, 8)", (1, 2, 7, 8)),
    ("xy = nt.texel(1, 0); nt.tex2D(ft, *xy)", (1.5, -2, 9, 0.25)),
    ("t[:3] * 0.5", "nt.texel(*t[:3])"),
    ("t[:3] * 2", "nt.texel(*t[:3])"),
    ("1 - t[1:]", "nt.texel(*t[:3])"),
    ("t[:3] * nt.texel(1, 2, 3)", (200, 200, 150)),
    ("(+t).y - (+t).x", -100),
    ("surf[1, 2] = image[1, 1]; surf[1, 2]", (12, 13, 14)),
    ("nt.surf2Dwrite(image[0, 1], surf, 0, 0); surf[0, 0]", (3, 4, 5)),
    ("image[0, 1] = f[:3]; image[0, 1, 2]", 9),
    ("image[0, 1] += nt.texel(1, 2, 3); 0", "for c in range(len(t))"),
    ("def twice(v): return 2 * v\ntwice(f.x)", 3),
]
HANDLES = [
    ("tt.ndim, tt.size, tt.channels, tt.itemsize", (2, 6, 4, 4)),
    ("surf.ndim, surf.size, surf.channels, surf.itemsize", (2, 6, 3, 8)),
    ("textures[1].ndim, textures[2].size, textures[0].channels", (1, 4, 1)),
    ("total = 0.0\nfor tex in textures: total = total * 10 + tex[0]\ntotal", 124),
    ("total = 0.0\nfor i, tex in enumerate(textures): total += i * tex[0]\ntotal", 10),
    ("total = 0.0\nfor w, tex in zip((1, 10, 100), textures): total += w * tex[0]\ntotal", 421),
    ("total = 0.0\nfor a in textures:\n for b in textures: total += a[0] * b[0]\ntotal", 49),
]
#: The CPU has no shared memory.
SHARED = [
    *(
        (f"nt.shared_array(np.float32, {shape}).size", size)
        for shape, size in [
            ("(N,) * 2", 9),
            ("SHAPE + (N,)", 24),
            ("SHAPE[::-1]", 8),
            ("Config.n", 6),
            ("CONFIG['n']", 7),
            ("SIZES[0]", 5),
            ("sum(SHAPE)", 6),
            ("math.prod(SHAPE)", 8),
            ("round(3.6)", 4),
            ("int(math.log2(16))", 4),
            ("cuda.warpsize", 32),
            ("(2, surf.channels + tt.ndim)", 10),
        ]
    ),
    ("n = Config.n; nt.shared_array(CONFIG['dtype'], n).itemsize + n", 8),
    ("s = nt.shared_array(surf.dtype, 4); s[0] = -2.5; s[0], s.itemsize", (-2, 2)),
    ("nt.shared_array(textures[0].dtype, 4).itemsize", 4),
    ("s = nt.shared_array(np.uint8, 5, alignment=64); s[4] = 3; s[4]", 3),
    ("nt.shared_array(np.uint8, 5, alignment=12).size", "power of two up to 1024, got 12"),
    ("nt.shared_array(PACKED, 2).size", "align=True"),
    ("nt.dynamic_shared_array(PACKED, 2).size", "align=True"),
    ("nt.shared_array(FLAGS, 2).size", "array of bools"),
    ("s = nt.shared_array(np.float32, (2, 4)); s[1] = f; s[1, 2]", 9),
]
#: A simulated array in shared or local memory is NumPy's own, and so is its message.
WRONG_ROWS = [
    "s = nt.shared_array(np.float32, (2, 3)); s[1] = f; 0",
    "s = cuda.local.array((2, 2, 3), np.float32); s[1, t.x - 200] = f; 0",
]
