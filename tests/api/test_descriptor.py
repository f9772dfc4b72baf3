"""Activations as values, their `backward`, and users' own activations."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gpuact as ga
from gpuact._api.custom import definitions


@pytest.fixture(autouse=True)
def _forget_definitions():
    before = dict(definitions)
    yield
    definitions.clear()
    definitions.update(before)


@pytest.mark.no_adapter
def test_equal_parameters_make_equal_values():
    same = [
        ga.activation("elu"),
        ga.activation("elu", alpha=1),
        ga.activation("elu", alpha=np.float32(1)),
        ga.activation("elu", alpha=np.array(1.0)),
    ]
    same += [pickle.loads(pickle.dumps(same[0])), copy.deepcopy(same[0])]
    assert len(set(same)) == 1
    assert len({same[0], ga.activation("elu", alpha=2), ga.activation("celu"), "elu"}) == 4
    assert repr(same[0]) == "activation('elu', alpha=1.0)"


def test_a_descriptor_cannot_be_changed():
    act = ga.activation("leaky_relu", negative_slope=0.5)
    act.params["negative_slope"] = 9
    with pytest.raises(AttributeError, match="immutable"):
        act.name = "relu"
    assert act([-2.0]).item() == -1


@pytest.mark.parametrize("name", ["relu", "leaky_relu", "sigmoid", "tanh"])
def test_backward_after_a_forward_pass_in_place_is_one_dispatch(name, counted):
    act, x = ga.activation(name), ga.tensor([[-1.0, 0.0], [0.5, 2.0]]).permute(1, 0)
    grad = ga.tensor([[1.0, 2.0], [3.0, 4.0]])
    expected = act.backward(grad, input=x)
    act(x, out=x)
    with counted() as used:
        found = act.backward(grad, output=x)
    assert (act.grad_from, used.dispatches) == ("output", 1)
    assert_allclose(found.numpy(), expected.numpy(), 1e-6)


def test_a_negative_slope_needs_the_input():
    act = ga.activation("leaky_relu", negative_slope=-2)
    with pytest.raises(ga.GpuactError, match="input="):
        act.backward([1.0, 1.0], output=[2.0, 1.0])
    assert_array_equal(act.backward([1.0, 1.0], input=[-1.0, 1.0]).numpy(), [-2, 1])


@pytest.mark.parametrize(
    ("arguments", "words"),
    [({}, "input="), ({"input": [1.0]}, "shape"), ({"output": [1, 2]}, "float32")],
)
def test_backward_names_what_is_wrong(arguments, words):
    with pytest.raises(ga.GpuactError, match=words):
        ga.activation("relu").backward([1.0, 1.0], **arguments)


def test_a_defined_activation_fuses_differentiates_and_pickles():
    cube = ga.define_activation("cube", "k * x * x * x // odd", grad="3.0 * k * x * x", k=1.0)
    twice = ga.activation("cube", k=2)
    fast = ga.compile(ga.grad(lambda x: twice(cube(x) + 1).sum()))
    assert fast.explain(np.ones(3)).dispatches == 1
    assert fast(np.ones(1)).item() == 72
    assert ga.linear([2.0], [[1.0]], activation="cube").item() == 8
    assert "cube" in ga.activations()
    pickled = pickle.dumps(twice)
    definitions.clear()
    assert pickle.loads(pickled) == twice
    assert pickle.loads(pickled)([2.0]).item() == 16


def test_defining_a_name_again_leaves_earlier_descriptors_as_they_were():
    old, new = (ga.define_activation("mine", text) for text in ("x + 1.0", "x * 10.0"))
    assert old != new == ga.activation("mine")
    assert ga.compile(lambda x: new(old(x)))(np.ones(1)).item() == 20


def test_a_definition_without_a_gradient_says_how_to_give_one():
    act = ga.define_activation("mine", "x * x")
    for attempt in (lambda: act.backward([1.0], input=[1.0]), lambda: ga.grad(act)(1.0)):
        with pytest.raises(ga.GpuactError, match=r"mine has no gradient\. Pass grad="):
            attempt()


@pytest.mark.parametrize(
    ("arguments", "place", "line", "column"),
    [
        ({"wgsl": "x * tnah(x)"}, "wgsl, line 1, column 5", "x * tnah(x)", 4),
        ({"wgsl": "x +\n  slope * x"}, "wgsl, line 2, column 3", "  slope * x", 2),
        ({"wgsl": "x", "grad": "1.0 + y"}, "grad, line 1, column 7", "1.0 + y", 6),
        ({"wgsl": "let y = x; y"}, "wgsl, line 1, column 10", "let y = x; y", 9),
        ({"wgsl": "x > 0.0"}, "wgsl, line 1, column 1", "x > 0.0", 0),
        ({"wgsl": "x * "}, "wgsl, line 1, column 5", "x * ", 4),
    ],
)
def test_bad_wgsl_gets_an_error_that_points_into_the_user_s_text(arguments, place, line, column):
    with pytest.raises(ga.GpuactError) as caught:
        ga.define_activation("mine", **arguments)
    heading, shown, caret = str(caught.value).split("\n")
    assert heading.startswith(f"mine: {place}")
    assert (shown[2:], caret.index("^") - 2) == (line, column)
    assert "mine" not in ga.activations()


@pytest.mark.parametrize(
    ("name", "wgsl", "defaults", "words"),
    [
        ("relu", "x", {}, "built in"),
        ("two words", "x", {}, "identifier"),
        ("mine", "", {}, "one expression"),
        ("mine", abs, {}, "string"),
        ("mine", "x", {"x": 1.0}, "not x"),
        ("mine", "x", {"k": "one"}, "number"),
        ("mine", "x * loop", {"loop": 1.0}, "loop"),
        ("mine", "max(x, 1.0", {}, "line 1"),
        ("mine", "x" + " + x" * 2000, {}, "operators"),
        ("mine", "(" * 3000 + "x" + ")" * 3000, {}, "brackets"),
        ("mine", "f32(" + "!" * 9000 + "(x > 0.0))", {}, "operators"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_bad_definition_is_refused(name, wgsl, defaults, words):
    with pytest.raises(ga.GpuactError, match=words):
        ga.define_activation(name, wgsl, **defaults)
