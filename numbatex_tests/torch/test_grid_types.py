"""A float32 grid with a narrower input, and models that leave Python."""

import io

import pytest
import torch
from torch.testing import assert_close

from numbatex.torch import grid_sample
from numbatex_tests.torch.test_values import (
    assert_near,
    ours,
    problem,
    theirs,
    with_gradients,
    with_shaders,
)

pytestmark = pytest.mark.usefixtures("place")


@with_shaders(
    "dtype, share, is_autocast",
    ("CPU", torch.float16, 1e-3, False),
    ("GPU", torch.bfloat16, 8e-3, True),
)
def test_half_precision_at_a_float32_grid(shaders, place, dtype, share, is_autocast):
    image, grid = torch.randn(1, 3, 900, 33).to(dtype), torch.rand(1, 5, 9, 2) * 2.2 - 1.1
    image = image.movedim(-1, 1)
    upstream = torch.randn(1, 33, 5, 9).to(dtype)
    expected, saved = with_gradients(theirs, image.double(), grid.double(), upstream.double()), []
    with (
        torch.autocast(place, dtype, enabled=is_autocast),
        torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t),
    ):
        found = with_gradients(ours, image, grid, upstream.float() if is_autocast else upstream)
    assert [t.dtype for t in found] == [grid.dtype if is_autocast else dtype, dtype, grid.dtype]
    assert saved[0].data_ptr() == image.data_ptr()
    assert_near(found, expected, share)
    assert ours(image, grid).dtype == dtype


@with_shaders("dtype", ("GPU", torch.bool), ("CPU", torch.uint16), ("CPU", torch.int64))
def test_labels_are_copied_exactly(shaders, dtype):
    _, grid = problem(2, torch.float32)
    places = torch.arange(1.0, 2 * 3 * 6 * 7 + 1).view(2, 3, 6, 7)
    labels = torch.randint(-(2**62), 2**62, (places.numel() + 1,)) * (torch.arange(253) % 3)
    found = ours(labels[places.long()].to(dtype), grid.requires_grad_(), "nearest")
    expected = labels[theirs(places, grid, "nearest").long()].to(dtype)
    assert found.dtype == dtype and found.tolist() == expected.tolist()
    assert not ours(found, grid * torch.nan, "nearest").long().any()
    with pytest.raises(RuntimeError, match='only mode="nearest"'):
        ours(found, grid)


class Warp(torch.nn.Module):
    def forward(self, image, grid):
        return grid_sample(image, grid, padding_mode="border", align_corners=True) + 1


@pytest.mark.filterwarnings("ignore")
def test_a_compiled_model_keeps_our_operator():
    """PyTorch's own gives the border's value for a NaN."""
    torch.compiler.reset()
    compiled = torch.compile(Warp(), fullgraph=True, backend="aot_eager")
    assert compiled(torch.ones(1, 1, 2, 2), torch.full((1, 1, 1, 2), torch.nan)).isnan().all()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("way", ["symbolic_trace", "script", "export", "strict export"])
def test_a_captured_model_has_pytorchs_own_operator(way):
    if way == "script" and not hasattr(torch.jit, "script"):
        pytest.skip("this PyTorch has no TorchScript")
    given = problem(2, torch.float32)
    if "export" in way:
        model = torch.export.export(Warp(), given, strict=way != "export").module()
    else:
        model = torch.jit.script(Warp()) if way == "script" else torch.fx.symbolic_trace(Warp())
    graph = str(model.inlined_graph if way == "script" else model.graph)
    assert "grid_sample" in graph and "numbatex::" not in graph and "numbatex.grid" not in graph
    assert_close(model(*given), theirs(*given, padding_mode="border", align_corners=True) + 1)


@pytest.mark.sampled(1)
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("dynamo", "dtype"), [(False, torch.float32), (True, torch.float16)])
def test_onnx(dynamo, dtype):
    onnx, _ = map(pytest.importorskip, ("onnx", "onnxscript"))
    from onnx.reference import ReferenceEvaluator

    (image, grid), file = problem(2, torch.float32), io.BytesIO()
    given, names = (image.to(dtype), grid[:, :2, :3]), ["image", "grid"]
    torch.onnx.export(Warp(), given, file, input_names=names, dynamo=dynamo, verbose=False)
    model = ReferenceEvaluator(onnx.load_from_string(file.getvalue()))
    (found,) = model.run(None, {name: t.cpu().numpy() for name, t in zip(names, given)})
    expected = theirs(given[0].float(), given[1], padding_mode="border", align_corners=True)
    assert_close(torch.as_tensor(found), expected.to(dtype) + 1, atol=4e-3, rtol=0)
