"""What the planner makes of particular programs. No adapter is used."""

import pytest

import gpuact as ga
from gpuact._engine.explain import Explanation
from tests.graph.planning import plan_of

pytestmark = pytest.mark.no_adapter

SQUARE, IMAGES, KERNEL = (64, 64), (2, 8, 16, 16), (8, 8, 3, 3)
SQUARE_BYTES = 64 * 64 * 4
EIGHT = ["leaky_relu", "elu", "tanh", "gelu", "hardswish", "softplus", "sigmoid", "relu"]


def explain(function, *specs, **capabilities):
    return Explanation(plan_of(function, *specs, **capabilities))


def eight_activations(x):
    for name in EIGHT:
        x = getattr(ga, name)(x) * 1.5 - 0.25
    return x


def shared_value_with_two_readers(x):
    y = ga.tanh(x)
    return y + 1, y * y, y


def conv_block(x, weight, bias):
    return ga.relu(ga.conv2d(x, weight, bias, padding=1) + x)


def conv_block_in_channels_last(x, weight):
    y = ga.conv2d(x.permute(0, 3, 1, 2), weight, padding=1)
    return ga.relu(y.permute(0, 2, 3, 1) + x)


def updated_in_place(weight, step):
    ga.clip(weight - 0.1 * step, out=weight)


ONE_KERNEL = {
    "eight activations": (eight_activations, SQUARE),
    "their gradient": (ga.grad(lambda x: eight_activations(x).sum()), SQUARE),
    "their pullback": (lambda x, g: ga.vjp(eight_activations, x)[1](g), SQUARE, SQUARE),
    "with their output": (lambda x: (p := ga.vjp(eight_activations, x))[1](p[0]), SQUARE),
    "several outputs": (shared_value_with_two_readers, SQUARE),
    "siblings": (lambda x: (ga.relu(x), ga.tanh(x)), SQUARE),
    "a broadcast": (lambda x, row: ga.tanh(x) * ga.sigmoid(row), SQUARE, (64,)),
    "views": (lambda x: ga.relu(ga.tanh(x)[::2].permute(1, 0).reshape(-1)[5:]), SQUARE),
    "a gate": (lambda x: ga.swiglu(ga.tanh(x)) + 1, SQUARE),
    "two dtypes": (lambda x: ga.relu(x.astype("float16")).astype("float32") * x, SQUARE),
    "a layer": (lambda x, w, b: ga.gelu(x @ w + b) + x, SQUARE, SQUARE, (64,)),
    "a conv block": (conv_block, IMAGES, KERNEL, (8,)),
    "channels last": (conv_block_in_channels_last, (2, 16, 16, 8), KERNEL),
    "around a reduction": (lambda x: ga.sqrt((x * x).mean(1) + 1), SQUARE),
    "around a softmax": (lambda x, mask: ga.softmax(x * 0.5 + mask) * 2, SQUARE, (64,)),
    "after pooling": (lambda x: ga.relu(ga.max_pool2d(x, 2) - 1), IMAGES),
    "a write in place": (updated_in_place, SQUARE, SQUARE),
}


@pytest.mark.parametrize("name", ONE_KERNEL)
def test_it_fuses_into_one_dispatch(name):
    plan = explain(*ONE_KERNEL[name])
    assert (plan.dispatches, plan.relayouts) == (1, 0), plan


def test_permutations_that_cancel_leave_one_kernel_that_runs_straight_through():
    def block(nhwc, slopes):
        y = ga.mish(ga.prelu(ga.relu6(nhwc.permute(0, 3, 1, 2)), slopes))
        return y.permute(0, 2, 3, 1).contiguous()

    plan = plan_of(block, (2, 16, 16, 8), (8,))
    assert Explanation(plan).kernels == [("relu6", "prelu", "mish")]
    assert plan.outputs[0].view.is_contiguous


def test_data_moves_only_for_a_result_that_asks_for_it():
    assert explain(lambda x: x.permute(1, 0)[3:], SQUARE).dispatches == 0
    assert explain(lambda x: x.permute(1, 0).contiguous(), SQUARE).relayouts == 1
    assert explain(lambda x: x.permute(1, 0).contiguous() @ x, SQUARE).dispatches == 1


def test_forty_residual_layers_take_forty_dispatches_and_two_tensors():
    def network(t, w):
        for _ in range(40):
            t = ga.relu(t @ w) + 0.5 * t
        return t

    plan = explain(network, SQUARE, SQUARE)
    assert (plan.dispatches, plan.peak_bytes) == (40, 2 * SQUARE_BYTES)


def test_common_subexpressions_merge_and_dead_values_go():
    def wasteful(x):
        ga.softmax(x @ x)
        return ga.tanh(x * 2) + ga.tanh(x * 2)

    assert explain(wasteful, SQUARE).kernels == [("multiply", "tanh", "add")]


@pytest.mark.parametrize(("bindings", "dispatches"), [(8, 7), (4, 20)])
def test_a_sum_of_forty_splits_at_the_binding_budget(bindings, dispatches):
    plan = plan_of(lambda *xs: sum(xs[1:], xs[0]), *[SQUARE] * 40, bindings=bindings)
    assert max(len(launch.bindings) for (launch,) in plan.launches) == bindings
    assert (len(plan.groups), plan.memory.sizes) == (dispatches, [SQUARE_BYTES])


def test_a_value_that_dies_in_a_kernel_gives_its_buffer_to_the_result():
    plan = explain(lambda x: (y := x @ x) - y.mean(), SQUARE)
    assert "in place" in str(plan)
    assert plan.peak_bytes == SQUARE_BYTES + 4


def test_a_gradient_saves_the_output_where_that_is_enough():
    def saved_bytes(activation):
        def network(x, w):
            for _ in range(10):
                x = activation(x @ w)
            return x.sum()

        return explain(ga.grad(network, 1), SQUARE, SQUARE).peak_bytes

    assert saved_bytes(ga.tanh) <= 12 * SQUARE_BYTES < saved_bytes(ga.mish)


def test_filling_a_tensor_row_by_row_does_not_copy_it_for_each_row():
    def filled(x):
        y = x * 0
        for row in range(10):
            ga.tanh(x[row], out=y[row + 1])
        return y

    plan = explain(filled, SQUARE)
    assert (plan.dispatches, plan.peak_bytes) == (11, SQUARE_BYTES)


def test_the_gradients_of_disjoint_slices_go_straight_to_their_places():
    over_columns = ga.grad(lambda x: sum(ga.tanh(x[:, n]) for n in range(64)).sum())
    plan = plan_of(over_columns, SQUARE)
    assert sum(group.epilogue.size for group in plan.groups) <= 2 * 64 * 64


def test_a_write_waits_for_the_reads_of_what_it_overwrites():
    plan = explain(lambda x: ga.relu(x @ x, out=x), SQUARE)
    assert [kernel[-1] for kernel in plan.kernels] == ["copy", "store"]


def test_an_explanation_shows_ops_layouts_buffers_and_wgsl():
    def network(x):
        return ga.tanh(ga.relu(x.permute(1, 0) @ x) @ x @ x)

    plan = explain(network, SQUARE)
    for words in ("3 dispatches", "matmul, relu", "strides (1, 64)", "reused", "float32"):
        assert words in str(plan)
    assert "tanh_value" in plan.wgsl(2)
    assert "tanh_value" not in plan.wgsl(0)
    assert plan.wgsl().count("@compute") == 3
    with pytest.raises(ga.GpuactError, match="3 kernels"):
        plan.wgsl(3)


def test_a_result_past_the_largest_buffer_is_refused_while_planning():
    with pytest.raises(MemoryError, match="largest buffer"):
        plan_of(lambda x: x[:, None] * x, (10_000,))
