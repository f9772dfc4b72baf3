"""What ONNX's node tests leave out: old opsets, rare attributes, wide integers, odd sizes."""

import numpy as np

from tests.onnx.small_models import floats, ints, randoms

X = randoms(2, 3, 4)
IMAGE = randoms(2, 4, 5, 6)
WIDE = ints(2**32 + 1, -(2**40) - 3, 7, 2**52)
CODES = np.arange(0, 240, 2, dtype=np.uint8).reshape(1, 4, 5, 6)
BOXES = np.sort(abs(randoms(2, 7, 2, 2)), 2).reshape(2, 7, 4)
SMALL = np.arange(-5, 7, dtype=np.int32).reshape(3, 4)


def case(nodes, x=X, **options):
    return nodes, x, options


def weights(*shape):
    return {"w": randoms(*shape)}


CASES = [
    case("y = Softmax(x)", opset=11),
    case("y = LogSoftmax<axis=-2>(x)", opset=12),
    case("y = Hardmax(x)", opset=11),
    case("y = Clip<min=-0.5>(x)", opset=10),
    case("y = Clip(x, a, b)", a=0.5, b=-0.5),
    case("y = Clip(x, a, b)", WIDE, a=np.int64(0), b=np.int64(10)),
    case("y = HardSigmoid(x)", opset=7),
    case("y = Shrink<lambd=1.5, bias=1.0>(x)", SMALL),
    case("y = PRelu(x, w)", **weights(3, 1)),
    case("y = Relu(x)", SMALL),
    case("y = Div(x, k)", WIDE, k=np.int64(-3)),
    case("y = Mod(x, k)", WIDE, k=np.int64(-1000)),
    case("y = Pow(x, k)", ints(3, -3), k=31.0),
    case("y = Cast<to=1>(x)", WIDE),
    case("y = ArgMax(x)", ints(2**40, 2**40 + 1, 0)),
    case("y = ReduceMean<axes=[1]>(x)", SMALL, opset=13),
    case("y = ReduceSum<axes=[0, -1], keepdims=0>(x)", opset=11),
    case("y = ReduceL2<axes=[1]>(x)", (X * 200).astype("float16"), opset=13),
    case("y = CumSum<exclusive=1, reverse=1>(x, k)", k=np.int64(1)),
    case("y = MatMul(x, w)", SMALL, w=SMALL.T),
    case("y = MatMul(x, w)", **weights(4, 9000)),
    case("y = MatMul(w, x)", **weights(3)),
    case('y = Einsum<equation="...ij,jk,k->i...">(x, w, v)', v=randoms(5), **weights(4, 5)),
    case("t = Unsqueeze<axes=[0, -1]>(x) y = Squeeze<axes=[0]>(t)", opset=11),
    case("y = Slice<starts=[1, -3], ends=[100, -1]>(x)", opset=9),
    case("y = Slice(x, a, b, c, d)", a=ints(-1), b=ints(-(2**63)), c=ints(-1), d=ints(-3)),
    case("y = Slice(x, a, b, c, d)", a=ints(-9), b=ints(-9), c=ints(2), d=ints(-1)),
    case("y, z = Split<axis=2, split=[1, 3]>(x)", opset=11, outputs="y z"),
    case("y = Tile(x, k)", k=ints(2, 1, 3)),
    case("y = Gather<axis=1>(x, k)", k=ints(-1, 0, 2, 2).reshape(2, 2)),
    case("y = GatherElements<axis=2>(x, k)", k=ints(-1, 0).reshape(1, 2, 1)),
    case("y = Pad<pads=[0, 1, -1, 0, 2, 1], value=2.5>(x)", opset=10),
    case('y = Pad<mode="reflect">(x, k)', k=ints(0, 2, -1, 0, 1, 2)),
    case("y = Conv<pads=[1, 1]>(x, w)", randoms(1, 129, 4), **weights(2, 129, 3)),
    case('y = Conv<auto_pad="SAME_LOWER", strides=[2, 3], group=2>(x, w)',
         IMAGE, **weights(6, 2, 2, 4)),
    case("y = Conv<pads=[1, 0, 1, 2, 1, 0], strides=[2, 1, 1]>(x, w)",
         randoms(2, 2, 4, 3, 3), **weights(3, 2, 3, 2, 2)),
    case("y = ConvTranspose<strides=[2, 3], group=2, pads=[1, 0, 2, 1]>(x, w, b)",
         IMAGE, b=randoms(6), **weights(4, 3, 4, 2)),
    case("y = ConvTranspose<strides=[4], dilations=[6], output_padding=[3]>(x, w)",
         **weights(3, 2, 5)),
    case('y = ConvTranspose<strides=[2], auto_pad="SAME_LOWER">(x, w)', **weights(3, 2, 3)),
    case("y = ConvTranspose<strides=[2], output_shape=[8]>(x, w)", **weights(3, 2, 3)),
    case("y = ConvTranspose<strides=[2, 3], group=2>(x, w, b)",
         IMAGE, b=randoms(6), **weights(4, 3, 2, 3)),
    case('y = MaxPool<kernel_shape=[2, 3], auto_pad="VALID", strides=[2, 2]>(x)', IMAGE),
    case("y = AveragePool<kernel_shape=[3], strides=[2], pads=[1, 1], ceil_mode=1, "
         "count_include_pad=1>(x)",
         opset=19),
    case("y = InstanceNormalization(x, w, w)",
         (X + 5).astype("float16"), w=randoms(3, dtype="float16")),
    case("y = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)", IMAGE, opset=7),
    case('y = Upsample<mode="linear">(x, s)', IMAGE, opset=9, s=floats(1, 1, 2, 2)),
    case("y = Resize(x, s)", IMAGE, opset=10, s=floats(1, 1, 0.6, 1.7)),
    case('y = Resize<mode="linear">(x, e, e, s)', IMAGE, opset=11, e=floats(), s=ints(2, 4, 7, 3)),
    case("y = Resize(x, , s)", randoms(1, 1, 10, 10), s=floats(1, 1, 0.7, 1.3)),
    case('y = Resize<mode="linear", coordinate_transformation_mode="align_corners">(x, , s)',
         IMAGE, s=floats(1, 1, 2, 2)),
    case("y = Conv(x, w)", randoms(0, 3, 4), **weights(2, 3, 3)),
    case("t = Softmax(x) y = Concat<axis=0>(t, x)", randoms(0, 4)),
    case("y, z = TopK<axis=1>(x, k)", outputs="y z", k=ints(2)),
    case('y = ScatterElements<axis=1, reduction="add">(x, k, w)',
         k=ints(0, 2, 2, -1).reshape(1, 2, 2), **weights(1, 2, 2)),
    case("y = ScatterND(x, k, w)", k=ints(0, 2, 1, -3).reshape(2, 2), **weights(2, 4)),
    case("y = NonMaxSuppression(w, x, k, t)", randoms(2, 3, 7), w=BOXES, k=ints(4), t=floats(0.1)),
    case("y = RoiAlign<output_height=2, output_width=3>(x, w, k)",
         IMAGE, w=BOXES[0, :3] * 2, k=ints(0, 1, 1)),
    case('y = GridSample<padding_mode="reflection">(x, w)', IMAGE, opset=20, **weights(2, 3, 2, 2)),
    case("t, i = MaxPool<kernel_shape=[2], strides=[2]>(x) "
         "y = MaxUnpool<kernel_shape=[2], strides=[2]>(t, i)"),
    case("y = Col2Im(x, a, b)", randoms(1, 8, 6), a=ints(3, 4), b=ints(2, 2)),
    case('y, z = LSTM<hidden_size=2, direction="bidirectional">(x, w, r)',
         outputs="y z", r=randoms(2, 8, 2), **weights(2, 8, 4)),
    case("y = GRU<hidden_size=2>(x, w, r, b, k)",
         r=randoms(1, 6, 2), b=randoms(1, 12), k=np.int32([2, 1, 2]), **weights(1, 6, 4)),
    case("y = RNN<hidden_size=3, clip=1.0>(x, w, r)", r=randoms(1, 3, 3), **weights(1, 3, 4)),
    case("y = DFT<axis=1>(x, n)", randoms(2, 6, 2), n=np.int64(8)),
    case("y = STFT(x, k, w)", randoms(1, 20, 1), k=np.int64(3), **weights(8)),
    case("y = Det(x)", randoms(2, 3, 3)),
    case("y = ReverseSequence(x, k)", k=ints(2, 1, 2)),
    case("q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)",
         s=floats(0.25, 0.5, 0.125), z=np.int8([3, 0, -7])),
    case("y, s, z = DynamicQuantizeLinear(x)", outputs="y s z"),
    case("y = MatMulInteger(x, w, z)", CODES, w=CODES[0, 1].T, z=np.uint8(100)),
    case("y = ConvInteger<pads=[1, 1, 0, 1]>(x, w, z)",
         CODES, w=CODES.reshape(5, 4, 2, 3), z=np.uint8(9)),
    case("t = com.microsoft.Trilu<upper=0>(x) y = com.microsoft.ExpandDims(t, k)", k=np.int32(-2)),
    case("r = com.microsoft.Range(a, b) y = Add(x, r)", a=1.0, b=5.0),
    case("y = BitwiseXor(x, k)", WIDE, k=np.int64(-77)),
    case("y = com.microsoft.SkipLayerNormalization(x, x, w, w)", **weights(4)),
]  # fmt: skip
