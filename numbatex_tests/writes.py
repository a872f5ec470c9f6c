"""Every way in which numbatex knowingly writes to an array. Each takes two 8 by 8 float32 ones."""

import numbatex as nt


@nt.shader
def doubled(at, source):
    return 2 * source[at]


WRITES = {
    "shader": lambda source, out, **on: doubled(source, out=out),
    "copy_to": lambda source, out, **on: nt.to_cuda_array(source, **on).copy_to(out),
    "prefilter": lambda source, out, **on: nt.interp.prefilter(source, out=out, **on),
    "shift": lambda source, out, **on: nt.ndimage.shift(source, 1, out, order=1),
    "rotate": lambda source, out, **on: nt.ndimage.rotate(source, 9, reshape=False, output=out),
    "in place": lambda source, out, **on: nt.ndimage.shift(out, 1, out, order=1),
    "prepared": lambda source, out, **on: nt.ndimage.shift(nt.ndimage.prepare(source, 1), 1, out),
    "spline_filter": lambda source, out, **on: nt.ndimage.spline_filter(source, output=out),
}
