import numpy as np

import gpuact as ga
from offscreen import HEIGHT, WIDTH, Renderer, before_and_after


def test_the_render_pass_draws_what_gpuact_wrote_with_no_copy(fresh_device, counted):
    # On OpenGL, wgpu draws nothing on a device once a newer one has been opened and dropped.
    renderer = Renderer(fresh_device.wgpu)
    with counted() as used:
        before, after = before_and_after(renderer)
    assert (used.uploads, used.readbacks) == (0, 0)

    renderer.shine()
    light = ga.from_buffer(renderer.light, (HEIGHT, WIDTH, 3)).numpy().astype("f8")
    assert light.max() > 100
    kept = np.maximum(light - 0.25, 0) / 2
    np.testing.assert_allclose(before[..., :3], 255 * np.minimum(light, 1), atol=1)
    np.testing.assert_allclose(after[..., :3], 255 * np.sqrt(kept / (1 + kept)), atol=1)
