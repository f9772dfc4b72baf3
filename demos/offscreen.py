"""Put a chain of activations between two passes of a wgpu program, with no copy.

The program's compute pass writes HDR colours into its own buffer. gpuact tone-maps the buffer in
place, and the program's render pass draws it to a texture.
"""

import argparse
from pathlib import Path

import numpy as np
import wgpu

import gpuact as ga

# These must match SIZE in offscreen.wgsl.
WIDTH, HEIGHT = 512, 256


class Renderer:
    """A plain wgpu program, which does not use gpuact."""

    def __init__(self, device: wgpu.GPUDevice) -> None:
        self.device = device
        self.light = device.create_buffer(size=HEIGHT * WIDTH * 3 * 4, usage="STORAGE")
        source = Path(__file__).with_suffix(".wgsl").read_text(encoding="utf-8")
        self.module = device.create_shader_module(code=source)

    def shine(self) -> None:
        """Runs the compute pass, which fills the `light` buffer."""
        pipeline = self.device.create_compute_pipeline(layout="auto", compute=self._stage("shine"))
        encoder = self.device.create_command_encoder()
        work = encoder.begin_compute_pass()
        self._bind(work, pipeline, binding=0)
        work.dispatch_workgroups(WIDTH // 8, HEIGHT // 8)
        work.end()
        self.device.queue.submit([encoder.finish()])

    def draw(self) -> np.ndarray:
        """Renders the `light` buffer, and returns the picture as (height, width, RGBA) bytes."""
        size, form = (WIDTH, HEIGHT, 1), "rgba8unorm"
        texture = self.device.create_texture(
            size=size, format=form, usage="RENDER_ATTACHMENT|COPY_SRC"
        )
        pipeline = self.device.create_render_pipeline(
            layout="auto",
            vertex={"module": self.module, "entry_point": "cover"},
            fragment={**self._stage("show"), "targets": [{"format": form}]},
        )
        encoder = self.device.create_command_encoder()
        target = {"view": texture.create_view(), "load_op": "clear", "store_op": "store"}
        work = encoder.begin_render_pass(color_attachments=[target])
        self._bind(work, pipeline, binding=1)
        work.draw(3)
        work.end()
        self.device.queue.submit([encoder.finish()])
        data = self.device.queue.read_texture(
            {"texture": texture}, {"bytes_per_row": WIDTH * 4}, size
        )
        return np.frombuffer(data, np.uint8).reshape(HEIGHT, WIDTH, 4)

    def _stage(self, entry_point: str) -> dict:
        return {"module": self.module, "entry_point": entry_point}

    def _bind(self, work, pipeline, binding: int) -> None:
        entry = {"binding": binding, "resource": {"buffer": self.light}}
        layout = pipeline.get_bind_group_layout(0)
        work.set_pipeline(pipeline)
        work.set_bind_group(0, self.device.create_bind_group(layout=layout, entries=[entry]))


@ga.compile
def tone_map(light: ga.Tensor) -> None:
    ga.sqrt(ga.softsign(ga.softshrink(light, 0.25) / 2), out=light)


def before_and_after(renderer: Renderer) -> tuple[np.ndarray, np.ndarray]:
    device = ga.Device.from_wgpu(renderer.device)
    light = ga.from_buffer(renderer.light, (HEIGHT, WIDTH, 3), "float32", device=device)
    renderer.shine()
    before = renderer.draw()
    # gpuact submits work on a shared buffer at once, so this runs before the next draw.
    tone_map(light)
    return before, renderer.draw()


def main() -> None:
    from PIL import Image

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-o", "--output", type=Path, default=Path("out/offscreen.png"))
    output = parser.parse_args().output
    pictures = before_and_after(Renderer(ga.default_device().wgpu.adapter.request_device_sync()))
    output.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(np.hstack(pictures)).save(output)
    print(f"Adapter: {ga.default_device()}")
    print(f"Saved the light before and after tone mapping as {output}")
    print(f"gpuact made {ga.stats().uploads} uploads and {ga.stats().readbacks} readbacks")


if __name__ == "__main__":
    main()
