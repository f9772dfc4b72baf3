"""The pipeline cache. Each shader is compiled once, on first use, even with many threads."""

import logging
from collections import deque
from typing import Any

import wgpu

from gpuact._core.cache import BoundedCache
from gpuact._core.errors import ShaderError
from gpuact._core.lock import Lock
from gpuact._runtime.health import Health
from gpuact._runtime.stats import counts

MAX_PIPELINES = 1024

_log = logging.getLogger("gpuact")


class Pipeline:
    """A compute pipeline and its bind group layout.

    It may outlive its entry in the cache, because prepared programs refer to it too.
    """

    def __init__(self, compiled: Any, layout: Any, retired: deque[Any]) -> None:
        self.wgpu, self.layout, self._retired = compiled, layout, retired

    def __del__(self) -> None:
        # On OpenGL, freeing a pipeline needs the context, which another thread may hold. Queue the
        # pipeline, and let the cache free it at the next compile, under the driver lock.
        if hasattr(self, "_retired"):
            self._retired.append(self.wgpu)


class PipelineCache:
    """Maps WGSL source to pipelines. `turn` is the lock to hold while calling the driver."""

    def __init__(self, device: Any, health: Health, turn: Lock) -> None:
        self._device = device
        self._health = health
        self._retired: deque[Any] = deque()
        self._turn = turn
        self._pipelines: BoundedCache[Pipeline] = BoundedCache(MAX_PIPELINES)

    def get(self, source: str) -> Pipeline:
        self._health.check()
        return self._pipelines.get_or_make(source, lambda: self._turn.hold(self._compile, source))

    def validate(self, source: str) -> None:
        """Raise a ShaderError, with the compiler's own report, unless `source` is valid WGSL."""
        self._health.check()
        self._turn.hold(self._module, source)

    def _module(self, source: str) -> Any:
        try:
            return self._device.create_shader_module(code=source)
        except wgpu.GPUError as error:
            self._health.examine(error)
            raise ShaderError(str(error)) from None

    def _compile(self, source: str) -> Pipeline:
        _log.debug("Compiling:\n%s", source)
        self._retired.clear()
        stage = {"module": self._module(source), "entry_point": "main"}
        try:
            pipeline = self._device.create_compute_pipeline(layout="auto", compute=stage)
            layout = pipeline.get_bind_group_layout(0)
        except wgpu.GPUError as error:
            self._health.examine(error)
            raise ShaderError(f"The driver refused to compile a kernel: {error}") from None
        counts.pipelines_compiled += 1
        return Pipeline(pipeline, layout, self._retired)
