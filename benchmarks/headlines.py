"""The rows that the performance page shows. The full tables have the rest."""

#: Under each heading are pairs of a group and the start of a row's "work, against peer". The first
#: row that starts so is taken, and a group that has not been measured is left out.
HEADLINES = {
    "The drop-ins": (
        ("ndimage_sweep", "`nt.ndimage`, the geometric mean"),
        ("ndimage_sweep", "`nt.ndimage`, the worst"),
        ("ndimage", "`affine_transform`, 8192², order 1, by 0.5 radians"),
        ("ndimage", "`affine_transform`, 512³, order 1, random rotations"),
        ("ndimage", "`affine_transform`, 512³, order 3, random rotations"),
        ("ndimage", "`map_coordinates`, 256³, order 1, scattered points"),
        ("grid_sweep", "`grid_sample` in eager mode, the geometric mean"),
        ("grid_sweep", "`grid_sample` in eager mode, the worst"),
        ("grid_sample", "`grid_sample`, 256³, a smooth field, forward"),
        ("grid_sample", "`grid_sample`, 256³, a smooth field, with both gradients"),
        ("grid_sample", "`grid_sample`, 256³, scattered points"),
        ("grid_sample", "`grid_sample`, (32, 64, 128, 128)"),
        ("grid_sample", "`grid_sample`, 96³, a smooth field, with both gradients"),
    ),
    "Data that starts and ends on the host": (
        ("ndimage", "`affine_transform`, 256³, order 1, NumPy in and out"),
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
        ("derivatives", "512² rays of 512 steps through 256³, with the volume's gradient"),
        ("training", "A warp and its mean squared error"),
        ("training", "Seven steps of scaling and squaring"),
        ("training", "Four X-rays"),
        ("training", "The memory for that"),
        ("training", "Tri-planes"),
        ("jax_steps", "A warp and its mean squared error"),
    ),
}
