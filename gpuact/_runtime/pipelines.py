"""The pipeline cache: a shader is compiled on first use, once, however many threads ask."""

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
    """A cached program may keep one alive after this cache has let go of it."""

    def __init__(self, compiled: Any, layout: Any, retired: deque[Any]) -> None:
        self.wgpu, self.layout, self._retired = compiled, layout, retired

    def __del__(self) -> None:
        # Freeing it needs OpenGL's context, so that waits until the cache next has its turn.
        if hasattr(self, "_retired"):
            self._retired.append(self.wgpu)


class PipelineCache:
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
            raise ShaderError(f"The driver refused a kernel: {error}") from None
        counts.pipelines_compiled += 1
        return Pipeline(pipeline, layout, self._retired)
