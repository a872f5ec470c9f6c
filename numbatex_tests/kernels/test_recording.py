"""The hardware's recorded answers, replayed through the public API."""

from functools import partial

import numpy as np
import pytest

import numbatex as nt
from numbatex.spec.sampler import OPTIONS
from numbatex_tests.hardware.cases import GEOMETRIES
from numbatex_tests.hardware.recording import load_cases
from numbatex_tests.support import each, placed


def make_texture(options, levels):
    geometry, channels = GEOMETRIES[options["geometry"]], options["channels"]
    sampling = {name: options[name] for name in OPTIONS if name in options}
    sampling["address"] = tuple(reversed(options["address"]))
    sampling["border_color"] = options.get("border_color", [0] * 4)[:channels]
    if options["geometry"] == "linear":
        reading = {name: sampling[name] for name in ("read", "srgb") if name in sampling}
        return nt.Texture.from_linear(placed(levels[0]), channel_axis=-1, **reading)
    shape, dtype = levels[0].shape[:-1], options["dtype"]
    if options["geometry"] == "pitch2d":
        memory = nt.pitched_array(shape, dtype, channels=channels)
        fill = partial(np.copyto, memory) if type(memory) is np.ndarray else memory.copy_to_device
        fill(levels[0].reshape(memory.shape))
        return nt.Texture.from_pitched(
            memory, channel_axis=-1 if channels > 1 else None, **sampling
        )
    array = nt.CudaArray(
        shape,
        dtype,
        channels=channels,
        layered=geometry.layered,
        cubemap=geometry.cubemap,
        levels=len(levels),
    )
    for index, texels in enumerate(levels):
        array.level(index).copy_from(texels)
    return nt.Texture(array, **sampling)


def call_text(options):
    """A row ``p`` holds x, y, z, layer, lod, dPdx and dPdy."""
    geometry, form = GEOMETRIES[options["geometry"]], options.get("op", "")
    count = geometry.axes + geometry.cubemap
    if form == "fetch" or options["geometry"] == "linear":
        columns = [3] * geometry.layered + [*range(count)][::-1]
        return f"t[{', '.join(f'int(p[{i}])' for i in columns)}]"
    arguments = [f"p[{i}]" for i in range(count)] + ["int(p[3])"] * geometry.layered
    arguments += {
        "": [],
        "Lod": ["p[4]"],
        "Grad": [f"({', '.join(f'p[{start + i}]' for i in range(count))})" for start in (5, 8)],
        "gather": [str(options.get("component", 0))],
    }[form]
    return f"nt.{geometry.function}{form}(t, {', '.join(arguments)})"


def sampled(options, levels, rows):
    columns = 4 if options.get("op") == "gather" else options["channels"]
    result = each(call_text(options), columns, t=make_texture(options, levels), p=rows)
    return result.reshape(len(rows), columns)


def identical(result, expected):
    """Whether each value has the same bits. A NaN's payload does not survive float64."""
    with np.errstate(invalid="ignore"):
        expected = expected.astype(np.float64)
    return (result.view(np.int64) == expected.view(np.int64)) | (
        np.isnan(result) & np.isnan(expected)
    )


def lacks_gather_flag(case):
    options, large = case.options, 16384 < max(case.levels[0].shape) <= 32768
    is_plain_2d = options["geometry"] == "2d" and not case.levels[1:]
    return large and is_plain_2d and options["normalized_coords"]


@pytest.mark.backend
@pytest.mark.parametrize("case", load_cases(), ids=lambda case: case.name)
def test_recorded_case(case):
    if lacks_gather_flag(case):
        pytest.skip("recorded without the gather flag, which adds a bit of precision here")
    assert identical(sampled(case.options, case.levels, case.rows), case.result).all()
