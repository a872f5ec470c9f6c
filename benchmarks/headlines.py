"""The rows that the performance page shows. The full tables have the rest."""

#: Under each heading are pairs of a group and the start of a row's "work, against peer". The first
#: row that starts so is taken, and a group that has not been measured is left out.
HEADLINES = {
    "The drop-ins": (
        ("ndimage_sweep", "`nt.ndimage`, the geometric mean"),
        ("ndimage_sweep", "`nt.ndimage`, the worst"),
        ("ndimage", "`affine_transform`, 512³, order 1, random rotations"),
        ("ndimage", "`affine_transform`, 512³, order 3, random rotations"),
        ("grid_sweep", "`grid_sample` in eager mode, the geometric mean"),
        ("grid_sweep", "`grid_sample` in eager mode, the worst"),
        ("grid_sweep", "`grid_sample` in CUDA graphs, the geometric mean"),
        ("grid_sweep", "`grid_sample` in CUDA graphs, the worst"),
        ("grid_sweep_cpu", "`grid_sample` on the CPU, the geometric mean"),
        ("grid_sweep_cpu", "`grid_sample` on the CPU, the worst"),
    ),
    "Data that starts and ends on the host": (
        ("large", "`affine_transform`, 512³, order 1, NumPy in and out"),
        ("large", "`affine_transform`, 512³, order 1, from pinned memory"),
        ("large", "A 16 GiB memmap rotated into another, order 1, against A copy"),
        ("cpu", "`affine_transform`, 128³, order 3, one thread"),
        ("large_cpu", "`rotate`, 4096² RGB uint8, order 1"),
    ),
    "Shaders and kernels": (
        ("rotation", "Rotate 512³, random, `tex3D` on a texture"),
        ("interp", "Rotate 512³, random, `interp.linear` on a sliced texture"),
        ("interp", "Rotate 512³, random, `interp.linear` on a plain array"),
        ("interp", "Rotate 512³, random, `interp.cubic` on a sliced texture"),
        ("vectors", "Three channels of 256³ warped by a field, with the channels last"),
        ("results", "The sum of squared differences of two 512³ arrays"),
        ("cpp", "Rotate 512³"),
        ("calls", "`launcher`, with a texture, a CuPy array and a float"),
    ),
    "Gradients and training steps": (
        ("derivatives", "Squared error after a pose of 256³"),
        ("training", "A warp and its mean squared error"),
        ("training", "Seven steps of scaling and squaring"),
        ("training", "Four X-rays"),
        ("training", "The memory for that"),
        ("training", "Tri-planes"),
        ("jax_steps", "A warp and its mean squared error"),
    ),
}
