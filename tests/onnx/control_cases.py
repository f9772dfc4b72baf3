"""Models whose sizes or branches depend on data, in the same format as `operator_cases`."""

import numpy as np

from tests.onnx.operator_cases import IMAGE, SMALL, WIDE, X, case, weights
from tests.onnx.small_models import floats, ints, randoms

BRANCH = """total = ReduceSum<keepdims=0>(x)  c = Greater(total, zero)
    y = If(c) <then_branch = t () => (float[] a) { a = Relu(x) },
               else_branch = e () => (float[] b) { n = Neg(x) b = Concat<axis=0>(n, x) }>"""
COUNTED = """y, z = Loop(n, , x) <body = g (int64 i, bool c, float[] v) => (bool d, float[] u,
    float[] r) { d = Identity(c)  f = Cast<to=1>(i)  h = Tanh(v)  u = Add(h, f)  r = Mul(u, x) }>"""
UNTIL_SMALL = """y, z = Loop(n, yes, x) <body = g (int64 i, bool c, float[] v) => (bool d,
    float[] u, int64 row) { u = Mul(v, half)  a = Abs(u)  m = ReduceMax<keepdims=0>(a)
    d = Greater(m, tiny)  row = Identity(i) }>"""
GROWING = """y = Loop(n, yes, x) <body = g (int64 i, bool c, float[] v) => (bool d, float[] u)
    { d = Identity(c)  s = Sin(v)  u = Concat<axis=0>(s, x) }>"""
NESTED = """y = Loop(n, yes, x) <body = g (int64 i, bool c, float[] v) => (bool d, float[] u) {
    d = Identity(c)
    u = Loop(i, c, v) <body = h (int64 j, bool e, float[] p) => (bool f, float[] q) {
        f = Identity(e)  m = ReduceMean<keepdims=0>(p)  k = Less(m, half)
        q = If(k) <then_branch = t () => (float[] a) { a = Add(p, half) },
                   else_branch = o () => (float[] b) { b = Sub(p, x) }> }> }>"""
APPENDING = """e = SequenceEmpty()
    s = Loop(n, yes, e) <body = g (int64 i, bool c, seq(float[]) v) => (bool d, seq(float[]) u)
        { d = Identity(c)  r = Gather<axis=1>(x, i)  t = Exp(r)  u = SequenceInsert(v, t) }>
    y = ConcatFromSequence<axis=-1, new_axis=1>(s)"""
SLIDING = """y = Loop(n, yes) <body = g (int64[1] i, bool[1] c) => (bool[1] d, float[] r) {
    d = Identity(c)  e = Add(i, width)  s = Slice(x, i, e, axis)  r = ReduceSum(s, axis) }>"""
SCAN_BODY = """body = g (float[] s, float[] r) => (float[] u, float[] row)
    { p = Mul(s, half)  u = Add(p, r)  row = Tanh(u) }"""
LOOPS = {"n": np.int64(3), "yes": np.True_, "half": 0.5}

CASES = [
    case(BRANCH, zero=0.0),
    case(BRANCH, -X, zero=0.0),
    case(COUNTED, outputs="y z", n=np.int64(6)),
    case(UNTIL_SMALL, outputs="y z", **LOOPS | {"n": np.int64(40)}, tiny=0.01),
    case(GROWING, **LOOPS),
    case(NESTED, **LOOPS),
    case(APPENDING, **LOOPS),
    case(SLIDING, n=np.int64(5), yes=np.array([True]), width=ints(2), axis=ints(2)),
    case("c = Greater(w, z) t = Compress<axis=0>(x, c) y = ReduceMean(t, k)",
         w=floats(-1, -2), z=0.0, k=ints(0)),
    case(f"y, z = Scan<num_scan_inputs=1, {SCAN_BODY}>(w, x)",
         outputs="y z", half=0.5, **weights(3, 4)),
    case("y, z = Scan<num_scan_inputs=1, scan_input_axes=[-1], scan_input_directions=[1], "
         f"scan_output_axes=[1], scan_output_directions=[1], {SCAN_BODY}>(w, x)",
         outputs="y z", half=0.5, **weights(2, 3)),
    case(f"y, z = Scan<num_scan_inputs=1, {SCAN_BODY}>(k, w, x)",
         opset=8, outputs="y z", half=0.5, k=ints(3, 2), **weights(2, 4)),
    case("t = MatMul(x, w) m = ArgMax<axis=2, keepdims=0>(t) r = ReduceMax<keepdims=0>(m, k) "
         "y = Tile(m, r)", k=ints(1), **weights(4, 3)),
    case("r = Relu(x) y = NonZero(r)"),
    case("y = NonZero(x)", np.zeros((2, 3), np.float32)),
    case("c = Greater(x, k) p = NonZero(c) q = Transpose(p) v = GatherND(x, q) y = Exp(v)",
         IMAGE, k=1.0),
    case("m = ReduceMean<keepdims=0>(x, k) c = Greater(m, z) y = Compress<axis=2>(x, c)",
         k=ints(0, 1), z=0.0),
    case("y = Compress(x, c)", WIDE, c=np.array([True, False, True])),
    case("y, a, b, c = Unique(x)", floats(2, -1, 2, 0.5, -1, 7), outputs="y a b c"),
    case("y, a, b, c = Unique<sorted=0>(x)", ints(2**40, 3, 2**40, -1, 3), outputs="y a b c"),
    case("y, a, b, c = Unique<axis=1>(x)",
         np.float32(SMALL % 2)[:, [1, 0, 1, 2, 0]], outputs="y a b c"),
    case("s = SplitToSequence<axis=2>(x, k) e = SequenceErase(s, p) y = SequenceInsert(e, x, p)",
         k=ints(1, 2, 1), p=np.int64(-2)),
    case("s = SplitToSequence<axis=1, keepdims=0>(x) m = ArgMax<keepdims=0>(w) "
         "y = SequenceAt(s, m) z = SequenceLength(s)", outputs="y z", **weights(3)),
    case("s = SplitToSequence<axis=1>(x) y = SequenceMap(s, w) <body = g (float[] a, float[] b) "
         "=> (float[] c) { c = Add(a, b) }>", w=randoms(4)),
    case("o = Optional(x) z = OptionalHasElement(o) y = OptionalGetElement(o)", outputs="y z"),
]  # fmt: skip
