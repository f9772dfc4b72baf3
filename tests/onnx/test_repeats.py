"""Steps that repeat the same arithmetic on sizes or positions are merged, and no others are."""

import numpy as np

from tests.onnx.small_models import check, ints, randoms

X = {"x": randoms(3, 4)}


def test_positions_that_are_found_again_are_read_back_once(counted):
    def masked(n):
        return f"at{n} = NonZero(mask) rows{n} = Transpose(at{n}) y{n} = GatherND(x, rows{n}) "

    nodes = "mask = Greater(x, zero) " + "".join(map(masked, range(4))) + "y = Sum(y0, y1, y2, y3)"
    session = check(nodes, X, zero=0.0)
    with counted() as used:
        session.run(None, X)
    assert used.readbacks == 2


def test_steps_that_differ_in_a_constant_or_an_attribute_stay_apart():
    nodes = """all = Shape(x) again = Shape(x) last = Shape <start=1> (x)
        a = Gather(all, first) b = Gather(again, second) c = Gather(again, also_first)
        d = Gather(last, first) e = Mul(all, row) f = Mul(all, column) g = Mul(again, other)
        h = Cast <to=6> (all) i = Cast <to=1> (again)"""
    numbers = {"first": ints(0), "second": ints(1), "also_first": ints(0), "other": ints(2, 5)}
    numbers |= {"row": ints(2, 3), "column": ints(2, 3)[:, None]}
    check(nodes, X, outputs="a b c d e f g h i", **numbers)


def test_a_repeat_that_a_branch_reads_keeps_its_name():
    nodes = """one = Shape(x) two = Shape(x) z = Neg(one)
        y = If(flag) <then_branch = a () => (int64[2] s) { s = Add(two, one) },
                      else_branch = b () => (int64[2] t) { t = Identity(two) }>"""
    check(nodes, X | {"flag": np.array(True)}, outputs="y z")
