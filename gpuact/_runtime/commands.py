"""Work in the form in which it waits for a submit, and how it is encoded."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from gpuact._core.launch import (
    MAX_SUBMIT_COST,
    OFFSET_ALIGNMENT,
    PARAMS_BYTES,
    Launch,
    round_up,
)
from gpuact._runtime.pipelines import Pipeline, PipelineCache
from gpuact._runtime.pool import Block, Ticket

_MAX_BIND_GROUPS = 4096


class Dispatch(NamedTuple):
    label: str
    pipeline: Pipeline
    slots: tuple[int, ...]
    offsets: tuple[int, ...]
    params_offset: int
    workgroups: int


class Stretch(NamedTuple):
    """Dispatches that are short enough for one submit, with their parameters laid out."""

    dispatches: tuple[Dispatch, ...]
    params: bytes
    cost: int


class Run(NamedTuple):
    """A stretch, bound to buffers. `params_start` is its place in the submit's uniform buffer."""

    dispatches: tuple[Dispatch, ...]
    blocks: Sequence[Block]
    params_start: int


class Transfer(NamedTuple):
    """A copy between buffers. With no source, the bytes ride in the submit's uniform buffer."""

    source: Block | None
    source_offset: int
    target: Block
    target_offset: int
    size: int


class Work:
    """All that waits for the next submit."""

    dispatches = cost = bytes = staged_bytes = 0

    def __init__(self) -> None:
        self.ticket = Ticket()
        self.commands: list[Run | Transfer] = []
        self.params = bytearray()
        # These go back to the pool once they are submitted.
        self.staging: list[Block] = []
        # Their other owner may have mapped or destroyed these by then.
        self.shared: set[Block] = set()


def prepare(launches: Sequence[Launch], pipelines: PipelineCache) -> tuple[Stretch, ...]:
    """Do once all that does not depend on the buffers, compiling included."""
    stretches = []
    dispatches: list[Dispatch] = []
    params, cost = bytearray(), 0
    for launch in launches:
        if dispatches and cost + launch.cost > MAX_SUBMIT_COST:
            stretches.append(Stretch(tuple(dispatches), bytes(params), cost))
            dispatches, params, cost = [], bytearray(), 0
        pipeline = pipelines.get(launch.source, launch.writable)
        slots, offsets = zip(*launch.bindings)
        dispatches.append(
            Dispatch(launch.label, pipeline, slots, offsets, len(params), launch.workgroups)
        )
        params += aligned(launch.params)
        cost += launch.cost
    return (*stretches, Stretch(tuple(dispatches), bytes(params), cost)) if dispatches else ()


def aligned(data: bytes) -> bytes:
    return data.ljust(round_up(len(data), OFFSET_ALIGNMENT), b"\0")


class Encoder:
    """Turns commands into a command buffer. Bind groups are cached by the buffers they bind."""

    def __init__(self, device: Any, binding_bytes: int) -> None:
        self._device = device
        self._binding_bytes = binding_bytes
        self._params: Block | None = None
        self._bind_groups: dict[tuple[Any, ...], Any] = {}

    def encode(self, commands: Sequence[Run | Transfer], fill: Transfer) -> Any:
        """`fill` brings the parameters into the uniform buffer, ahead of the commands."""
        params = fill.target
        if params is not self._params or len(self._bind_groups) > _MAX_BIND_GROUPS:
            self._params, self._bind_groups = params, {}
        encoder = self._device.create_command_encoder()
        if fill.source is not None:
            encoder.copy_buffer_to_buffer(fill.source.buffer, 0, params.buffer, 0, fill.size)
        self.record(encoder, commands)
        return encoder.finish()

    def record(self, encoder: Any, commands: Sequence[Run | Transfer], stamps: Any = None) -> None:
        bind_groups, params = self._bind_groups, self._params
        assert params is not None
        compute: Any = None
        current = None
        for command in commands:
            if isinstance(command, Transfer):
                compute = compute and compute.end()
                source, source_offset, target, target_offset, size = command
                encoder.copy_buffer_to_buffer(
                    (source or params).buffer, source_offset, target.buffer, target_offset, size
                )
                continue
            if compute is None:
                compute, current = encoder.begin_compute_pass(timestamp_writes=stamps), None
            dispatches, blocks, params_start = command
            for _, pipeline, slots, offsets, params_offset, workgroups in dispatches:
                key = (pipeline.layout, offsets, *[blocks[slot] for slot in slots])
                bind_group = bind_groups.get(key) or self._bind(key, params)
                if pipeline is not current:
                    compute.set_pipeline(pipeline.wgpu)
                    current = pipeline
                compute.set_bind_group(0, bind_group, (params_start + params_offset,))
                compute.dispatch_workgroups(workgroups)
        if compute is not None:
            compute.end()

    def try_binding(self, block: Block) -> None:
        """Raises wgpu's error if the buffer is destroyed. Nothing else tells, short of a submit."""
        entry = {"binding": 0, "resource": {"buffer": block.buffer, "offset": 0, "size": 4}}
        self._device.create_bind_group(layout=self._one_buffer, entries=[entry])

    @cached_property
    def _one_buffer(self) -> Any:
        entry = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "read-only-storage"}}
        return self._device.create_bind_group_layout(entries=[entry])

    def forget_dropped(self) -> None:
        """A bind group keeps its buffers alive."""
        self._bind_groups = {
            key: bind_group
            for key, bind_group in self._bind_groups.items()
            if not any(block.dropped for block in key[2:])
        }

    def _bind(self, key: tuple[Any, ...], params: Block) -> Any:
        layout, offsets, *blocks = key
        ranges = [(params, 0, PARAMS_BYTES)] + [
            (block, offset, min(block.size - offset, self._binding_bytes))
            for block, offset in zip(blocks, offsets)
        ]
        entries = [
            {"binding": index, "resource": {"buffer": block.buffer, "offset": start, "size": size}}
            for index, (block, start, size) in enumerate(ranges)
        ]
        bind_group = self._device.create_bind_group(layout=layout, entries=entries)
        self._bind_groups[key] = bind_group
        return bind_group
