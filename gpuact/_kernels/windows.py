"""The uniforms that tell a kernel where the windows of a convolution or a pool lie."""

from typing import NamedTuple

from gpuact._core.view import View
from gpuact._kernels.shader import Shader
from gpuact._ops.channels_last import ChannelsLastConv
from gpuact._ops.conv import Conv
from gpuact._ops.node import Node
from gpuact._ops.pool import Pool


class Windows(NamedTuple):
    op: Conv | ChannelsLastConv | Pool
    # A view of the input whose last two axes are the image's rows and columns.
    image: View
    output_width: int

    @staticmethod
    def of(anchor: Node) -> "Windows":
        if isinstance(anchor.op, ChannelsLastConv):
            return Windows(anchor.op, anchor.inputs[0].view.permute((0, 3, 1, 2)), anchor.shape[2])
        assert isinstance(anchor.op, Conv | Pool)
        return Windows(anchor.op, anchor.inputs[0].view, anchor.shape[-1])

    def describe(self, shader: Shader) -> None:
        """Add the uniforms for each axis, with the suffix `_y` or `_x`.

        The window has `taps` (its size), `stride`, `dilation` and `before` (the leading padding).
        The image has `size`, and `image`, which is its stride in memory.
        """
        params, op, image = shader.params, self.op, self.image
        for axis, name, window in ((-2, "y", op.rows), (-1, "x", op.columns)):
            for part in ("taps", "stride", "dilation", "before"):
                params.word(getattr(window, part), f"{part}_{name}")
            params.word(image.shape[axis], f"size_{name}")
            params.word(image.strides[axis], f"image_{name}")
            if isinstance(op, Pool):
                # The range of pixel coordinates that count towards a mean's divisor.
                params.word(-window.before * op.padding_counts, f"low_{name}")
                params.word(image.shape[axis] + window.after * op.padding_counts, f"high_{name}")

    def describe_for_a_product(self, shader: Shader) -> None:
        """Like `describe`, plus what a product kernel needs to map its indices to windows."""
        self.describe(shader)
        shader.constants(OUTPUT_WIDTH_AXIS=shader.params.axis(self.output_width))
        steps = {
            "dilation_y": self.op.rows.dilation,
            "dilation_x": self.op.columns.dilation,
            "image_step": self.image.strides[-1],
        }
        for name, step in steps.items():
            shader.function(f"{name}() -> u32", shader.params.stride(step))
