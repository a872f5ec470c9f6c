"""Shaders as operators of PyTorch, against the same work in PyTorch's own functions."""

import math

import numpy as np
import pytest
import torch
from numba import cuda
from torch.autograd import forward_ad, functional
from torch.func import grad, hessian, jacrev, jvp, vmap
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

import numbatex as nt
from numbatex.shaders.shader import Shader
from numbatex_tests.marching import render
from numbatex_tests.support import run_python


def render_in_pytorch(volume, sources, targets, steps):
    shares = (torch.arange(steps).to(volume) + 0.5) / steps
    points = sources + (targets - sources) * shares[:, None, None, None]
    grid = points * 2 / volume.new_tensor(volume.shape[::-1]) - 1
    density = torch.nn.functional.grid_sample(volume[None, None], grid[None], align_corners=False)[
        0, 0
    ]
    depth = density * (targets - sources).norm(dim=-1) / steps
    return ((depth - depth.cumsum(0)).exp() * (1 - (-depth).exp()) * density).sum(0)


@nt.shader
def wave(at, a, b, gain):
    return math.sin(a[at] * b[at[-1]]) * gain


def ours(a, b, gain=2.0):
    return wave(a, b, gain, shape=a.shape)


def theirs(a, b, gain=2.0):
    return (a * b).sin() * gain


def gradients(function, *tensors):
    result = function(*tensors)
    return result, torch.autograd.grad((result * result).sum().real, tensors)


@pytest.mark.sampled(0)
def test_a_renderer_fills_every_grad(rand):
    tensors = rand(3, 4, 5), rand(2, 2, 3), rand(2, 2, 3)
    found = gradients(lambda v, s, t: render(v, s, 4 * t, 16, shape=(2, 2)), *tensors)
    assert_close(found, gradients(lambda v, s, t: render_in_pytorch(v, s, 4 * t, 16), *tensors))


@nt.shader
def with_everything(at, a, z, sums, counts):
    counts[at[0] % 2] += 1
    sums[at[0] % 2] += a[at] ** 3 * z[0].imag
    return a[at] * z[0] * z[1], a[at] ** 2


@pytest.mark.sampled(0)
@pytest.mark.parametrize("reduce", [None, "mean"])
def test_gradcheck_and_gradgradcheck(reduce, rand):
    def function(a, z):
        outputs = nt.Output(2, torch.float64), nt.Output(2, torch.int32)
        return with_everything(a, z, *outputs, shape=3, reduce=reduce)

    tensors, options = (rand(3), rand(2, dtype=torch.complex128)), {"nondet_tol": 1e-12}
    options["check_batched_grad"] = True
    assert torch.autograd.gradcheck(function, tensors, check_forward_ad=True, **options)
    assert torch.autograd.gradgradcheck(function, tensors, check_fwd_over_rev=True, **options)


def penalty(function, a, b):
    (slopes,) = torch.autograd.grad(function(a, b).sum(), a, create_graph=True)
    return torch.autograd.grad(slopes.square().sum(), (a, b))


def dual(function, a, b):
    with forward_ad.dual_level():
        return tuple(forward_ad.unpack_dual(function(forward_ad.make_dual(a, a), b)))


def total(function):
    return lambda *tensors: function(*tensors).square().sum()


USES = {
    "create_graph": penalty,
    "forward mode": dual,
    "checkpoint": lambda f, *x: gradients(lambda *y: checkpoint(f, *y, use_reentrant=False), *x),
    "grad": lambda f, *x: grad(total(f), (0, 1))(*x),
    "jvp": lambda f, *x: jvp(f, x, x),
    "jvp of jvp": lambda f, *x: jvp(lambda *y: jvp(f, y, y)[1], x, x),
    "grad of jvp": lambda f, *x: grad(total(lambda *y: jvp(f, y, y)[1]), (0, 1))(*x),
    "jacrev": lambda f, *x: jacrev(f, (0, 1))(*x),
    "hessian": lambda f, *x: hessian(total(f), (0, 1))(*x),
    "jacrev of jacrev": lambda f, *x: jacrev(jacrev(total(f)), 1)(*x),
    "vectorized jacobian": lambda f, *x: functional.jacobian(f, x, vectorize=True),
    "vectorized forward": lambda f, *x: functional.jacobian(
        f, x, vectorize=True, strategy="forward-mode"
    ),
    "vectorized hessian": lambda f, *x: functional.hessian(total(f), x, vectorize=True),
    "backward of batched gradients": lambda f, *x: gradients(
        lambda *y: functional.jacobian(f, y, create_graph=True, vectorize=True)[1], *x
    ),
    "vmap": lambda f, a, b: vmap(f, (1, None))(a.T, b),
    "vmap of vmap": lambda f, a, b: vmap(vmap(f, (0, None)), (None, 0))(a, a + b),
    "backward of vmap": lambda f, *x: gradients(vmap(f, (0, None)), *x),
    "penalty of vmap": lambda f, *x: penalty(vmap(f, (0, None)), *x),
    "hessian of vmap": lambda f, *x: hessian(total(vmap(f, (0, None))), (0, 1))(*x),
    "jacrev twice of vmap": lambda f, *x: jacrev(jacrev(total(vmap(f, (0, None))), 1), (0, 1))(*x),
    "vmap of grad": lambda f, *x: vmap(grad(total(f), 1), (0, None))(*x),
}


@pytest.mark.sampled(5)
@pytest.mark.parametrize("use", USES)
def test_a_use_of_autograd_or_torch_func(use, rand):
    for _ in range(3):  # The later calls are replays.
        tensors = rand(2, 3), rand(3)
        assert_close(USES[use](ours, *tensors), USES[use](theirs, *tensors))


def test_a_third_derivative_is_refused(rand):
    with pytest.raises(NotImplementedError, match="a third"):
        grad(total(grad(total(grad(total(ours))))))(rand(3), rand(3))


@pytest.mark.sampled(1)
@pytest.mark.parametrize("reduce", ["sum", "mean", "max"])
def test_reductions(reduce, rand):
    def reduced(a, b):
        return vmap(lambda a: wave(a, b, 2.0, shape=a.shape, reduce=reduce, axis=-1))(a)

    tensors, name = (rand(4, 2, 3), rand(3)), {"max": "amax"}.get(reduce, reduce)
    expected = gradients(lambda a, b: getattr(theirs(a, b), name)(-1), *tensors)
    assert_close(gradients(reduced, *tensors), expected)


@pytest.mark.sampled(1)
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_narrow_tensors_under_autocast(dtype, rand, place):
    a, b = rand(3, dtype=dtype), rand(3, dtype=torch.float32)
    with torch.autocast(place, dtype):
        found = gradients(ours, a, b)
    assert_close(found, gradients(lambda a, b: theirs(a.float(), b), a, b))


def test_a_backward_pass_uses_its_forward_passes_globals(rand):
    a, gain, results = rand(3), None, []
    shader = nt.shader(lambda at, a: a[at] * gain)
    for value in (2.0, 3.0):
        gain = value
        results.append(shader(a, shape=3).sum())
    gain = 100.0
    assert [torch.autograd.grad(x, a)[0].tolist() for x in results] == [[2] * 3, [3] * 3]


def test_a_tensor_that_changes_before_backward_raises(rand):
    a = rand(3) + 1
    result = ours(a, a)
    a += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@nt.shader
def spread(at, values, target):
    nt.interp.linear_adjoint(target, values[at], at[0] + 0.5)


def test_no_gradient_is_dropped_silently(rand):
    a, plain = rand(3), rand(3).detach()
    calls = [
        lambda: wave(a, a, 1.0, out=plain),
        lambda: wave(plain, plain, 1.0, out=a),
        lambda: spread(a, plain, shape=3),
        lambda: nt.vjp(wave, "a")(a, a, 1.0, cotangent=plain),
        lambda: nt.interp.prefilter(a, out=plain),
    ]
    for call in calls:
        with pytest.raises(RuntimeError, match=r"\.detach\(\)"):
            call()
    with torch.no_grad():
        assert_close(wave(a, a, 2.0, out=plain), theirs(a, a))


def test_vmap_writes_to_each_members_own_arguments(rand):
    a, out, sums = (rand(2, 3).detach() for _ in range(3))
    expected = theirs(a, a), sums + a
    vmap(lambda a, out: wave(a, a, 2.0, out=out))(a, out)
    vmap(lambda a, sums: (spread(a, sums, shape=3), a)[1])(a, sums)
    assert_close((out, sums), expected)
    vmap(vmap(lambda a, sums: (spread(a, sums, shape=3), a)[1]))(a[None], sums[None])
    assert_close(sums, expected[1] + a)


def test_deterministic_gradients_are_right(rand):
    tensors = rand(50, 3), rand(3)
    torch.use_deterministic_algorithms(True)
    assert_close(gradients(ours, *tensors), gradients(theirs, *tensors))


@pytest.mark.sampled(1)
@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)])
def test_a_whole_graph_compiles_for_any_size(backend, rand):
    @nt.shader
    def binned(at, a, pair, sums):
        sums[at[0] % len(sums)] += a[at] ** 2 * pair[0] * pair[1]
        return a[at]

    def function(a, b, count):
        mean, sums = binned(a, (count, 0.5), nt.Output(count, a.dtype), shape=len(a), reduce="mean")
        filled = wave(a.detach(), b.detach(), 1.0, out=torch.empty_like(a))
        return ours(a, b).sum() * mean + sums * filled.sum()

    compiled = torch.compile(function, fullgraph=True, backend=backend)
    for size, count in (4, 2), (6, 3), (8, 4):
        tensors = rand(size), rand(size)
        expected = gradients(lambda a, b: function(a, b, count), *tensors)  # noqa: B023
        assert_close(gradients(lambda a, b: compiled(a, b, count), *tensors), expected)  # noqa: B023


@pytest.mark.sampled(0)
def test_the_compiler_may_make_the_first_call_of_a_process():
    program = """
        import torch, numbatex as nt
        square = nt.shader(lambda at, a: a[at] ** 2)
        a = torch.arange(3.0, requires_grad=True)
        loss = lambda a: square(a, shape=3).sum()
        torch.compile(loss, fullgraph=True, backend="aot_eager")(a).backward()
        assert a.grad.tolist() == [0, 2, 4]
    """
    run_python(program)


@pytest.mark.gpu
def test_a_training_step_in_a_cuda_graph(no_garbage):
    a, b = (torch.rand(3, device="cuda", requires_grad=True) for _ in range(2))
    graphed = torch.cuda.make_graphed_callables(lambda a, b: ours(a, b), (a, b))
    others = [torch.rand(3, device="cuda", requires_grad=True) for _ in range(2)]
    assert_close(gradients(graphed, *others), gradients(theirs, *others))


@pytest.mark.gpu
def test_a_step_runs_on_the_current_stream_and_never_waits():
    a, b = (torch.rand(3, device="cuda", requires_grad=True) for _ in range(2))
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        for scale in 1, 2, 3, 4:  # The first step loads the kernels, which may wait.
            torch.cuda._sleep(5 * 10**8)
            late = a * scale, b * scale
            found = gradients(ours, *late)
            assert scale == 1 or not stream.query()
            assert_close(found, gradients(theirs, *late))


def test_only_the_arguments_are_saved_and_vmap_is_one_launch(rand, monkeypatch):
    a, b, saved, launches, run = rand(2, 3), rand(3), [], [], Shader.run
    monkeypatch.setattr(Shader, "run", lambda *call: launches.append(call) or run(*call))
    with torch.autograd.graph.saved_tensors_hooks(lambda x: saved.append(x) or x, lambda x: x):
        result = ours(a, b)
    assert [x.data_ptr() for x in saved] == [a.data_ptr(), b.data_ptr()]
    launches.clear()
    torch.autograd.grad(result, (a, b), rand(5, 2, 3), is_grads_batched=True)
    vmap(ours, (0, None))(a, b)
    assert len(launches) == 2


def test_only_the_gradients_that_are_asked_for_are_computed(rand):
    tensors, made = (rand(5, 3), rand(3)), []
    for asked, create_graph in [(0, False), (1, False), (1, True)] * 3:
        result = ours(*tensors)
        result.grad_fn.register_hook(lambda own, _: made.extend(x for x in own if x is not None))
        found, expected = (
            torch.autograd.grad(one.sum(), tensors[asked], create_graph=create_graph)
            for one in (result, theirs(*tensors))
        )
        assert_close(found, expected)
        assert made.pop().shape == tensors[asked].shape and not made


def test_members_add_into_one_gradient_for_what_they_share(rand, monkeypatch):
    tensors, made, run = (rand(5, 3), rand(3)), [], Shader.run
    monkeypatch.setattr(Shader, "run", lambda *call: made.append(run(*call)) or made[-1])
    expected = gradients(theirs, *tensors)
    for function in (
        vmap(ours, (0, None)),
        torch.compile(vmap(ours, (0, None)), backend="aot_eager"),
    ):
        assert_close(gradients(function, *tensors), expected)
        assert [x.shape for x in made[-1]] == [(5, 3), (3,)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has no TorchScript")
def test_jit_trace_keeps_no_result_as_a_constant(rand, place):
    for function in lambda a: wave(a, a, 2.0, shape=3), lambda a: nt.Texture(a, device=place):
        with pytest.raises(RuntimeError, match="trace"):
            torch.jit.trace(function, rand(3, dtype=torch.float32).detach())


def test_cotangents_that_are_not_plain_memory(rand):
    tensors = rand(2, 3), rand(3)
    assert_close(*(penalty(lambda *x, f=f: f(*x).abs(), *tensors) for f in (ours, theirs)))
    rows = torch.tensor([1])
    found, expected = (
        gradients(lambda *x, f=f: torch.embedding(f(*x), rows, sparse=True), *tensors)
        for f in (ours, theirs)
    )
    assert_close(found, expected, check_layout=False)


def test_a_numpy_argument_may_change_before_backward(place):
    a, weights = torch.zeros(65, dtype=torch.float64, requires_grad=True), np.ones(65)
    result = wave(a, weights, 1.0, shape=65, device=place)
    weights[:] = 7
    assert torch.autograd.grad(result.sum(), a)[0].tolist() == [1] * 65


def test_constants_within_a_transform_and_a_size_as_an_argument(rand):
    a, constant = rand(3), rand(3).detach()
    assert_close(
        grad(lambda a: (a * ours(constant, constant)).sum())(a), theirs(constant, constant)
    )
    mean = nt.shader(lambda at, a, size: a[at] / size[0])
    assert_close(mean(a, a.shape, shape=3), a / 3)


def test_a_mode_or_a_tracer_sees_the_call(rand):
    a, b = rand(3).detach(), rand(5).detach()
    graph = make_fx(lambda a: ours(a, a), tracing_mode="symbolic")(a)
    assert_close(graph(b), theirs(b, b))
    with FlopCounterMode(display=False), pytest.raises(ValueError, match="the same memory"):
        nt.shader(lambda at, x, y: (cuda.atomic.add(x, 0, 1), cuda.atomic.add(y, 0, 1)))(
            a, a, shape=1
        )


def test_an_extreme_has_the_checks_of_a_plain_call(rand):
    a = rand(3)
    with pytest.raises(TypeError, match="returns nothing"):
        spread(a, nt.Output(3), shape=3, reduce="max")
    with pytest.raises(TypeError, match="truncate"):
        wave(a, a, 1.0, shape=3, reduce="max", dtype=np.uint8)
    with pytest.raises(ValueError, match="no elements"):
        wave(a, a, 1.0, shape=0, reduce="max")


def test_a_subclass_is_read_as_any_tensor_is(rand):
    class Labelled(torch.Tensor): ...

    a = rand(3)
    labelled = a.detach().as_subclass(Labelled)
    assert_close(ours(labelled, labelled), theirs(a, a).detach())
    assert_close(
        gradients(lambda a: ours(a, labelled), a)[1],
        gradients(lambda x: theirs(x, a.detach()), a)[1],
    )
