"""The dispatches and copies that wait for a submit, and the encoder that hands them to wgpu.

The planner describes each dispatch as a `Launch`. `prepare` compiles a list of launches once, into
`Stretch`es. Each time they run, the stream pairs a stretch with its buffers (a `Run`) and appends
it to the pending `Work`. At a submit, `Encoder` turns that work into a command buffer.
"""

from collections.abc import Callable, Mapping, Sequence
from operator import itemgetter
from typing import Any, NamedTuple

from gpuact._core.launch import Launch, round_up, workspace_sizes
from gpuact._core.limits import MAX_SUBMIT_COST, OFFSET_ALIGNMENT, PARAMS_BYTES
from gpuact._core.numbers import Variable
from gpuact._core.sources import Sources
from gpuact._runtime import native
from gpuact._runtime.pass_counter import PassCounter
from gpuact._runtime.pipelines import Pipeline, PipelineCache
from gpuact._runtime.pool import Block, Ticket

MAX_BIND_GROUPS = 4096


class Dispatch(NamedTuple):
    """A `Launch` whose shader has been compiled to a pipeline."""

    label: str
    sources: Sources
    pipeline: Pipeline
    # Takes all the buffers of a run, and returns the ones that this dispatch binds.
    pick: Callable[[Sequence[Block]], tuple[Block, ...]]
    # The byte offset of each binding in its buffer.
    offsets: tuple[int, ...]
    # Where this dispatch's uniforms start in its stretch's `params`.
    params_offset: int
    workgroups: int


class Stretch(NamedTuple):
    """Consecutive dispatches whose total cost fits in one submit, with their uniforms, `params`."""

    dispatches: tuple[Dispatch, ...]
    params: bytes
    cost: int
    # The scalars and the buffer offsets that each run writes into `params`. They have the same form
    # as in `Launch`, but the positions count from the start of this stretch's `params`.
    variables: tuple[tuple[int, Variable], ...]
    starts: tuple[tuple[int, int], ...]
    # The size in bytes of each workspace, a temporary buffer that one kernel fills for the next.
    # All the stretches from one call of `prepare` share the same workspaces.
    workspaces: Sequence[int] = ()

    def for_run(self, numbers: Sequence[float], starts: Mapping[int, int]) -> "Stretch":
        """Returns a copy with one run's values written into `params`.

        `numbers` are the values of the scalar variables. `starts` maps the slot of an input buffer
        to an offset, in elements, that the kernels add when they access it.
        """
        params = bytearray(self.params)
        for position, variable in self.variables:
            bits = variable.bits(numbers[variable.position])
            params[position : position + len(bits)] = bits
        for position, slot in self.starts if starts else ():
            if slot in starts:
                params[position : position + 4] = starts[slot].to_bytes(4, "little")
        return Stretch(self.dispatches, bytes(params), self.cost, (), (), self.workspaces)


class Run(NamedTuple):
    """A stretch, bound to buffers. `params_start` is its offset in the submit's uniform buffer."""

    dispatches: tuple[Dispatch, ...]
    blocks: Sequence[Block]
    params_start: int
    cost: int


class Transfer(NamedTuple):
    """A copy between buffers. If `source` is None, the bytes come from `Work.inline`."""

    source: Block | None
    source_offset: int
    target: Block
    target_offset: int
    size: int


class Work:
    """The commands that wait for the next submit, and the data that they need."""

    # Running totals, which tell the stream when to flush. `touched_bytes` counts new buffers and
    # uploads, and `staged_bytes` counts only the uploads that have their own staging buffer.
    dispatches = cost = touched_bytes = staged_bytes = 0
    # How many times an upload has come after a dispatch, and so ended a compute pass.
    interruptions = 0

    def __init__(self) -> None:
        self.ticket = Ticket()
        self.commands: list[Run | Transfer] = []
        self.params = bytearray()
        # Maps a stretch's uniform bytes to their offset in `params`. Equal bytes are stored once,
        # so that a repeated op can reuse its bind groups.
        self.places: dict[bytes, int] = {}
        # The bytes of small uploads, which share one staging buffer with `params`.
        self.inline = bytearray()
        # Staging buffers, which go back to the pool once the work is submitted.
        self.staging: list[Block] = []
        # Buffers shared with the user's wgpu code, which may map or destroy them meanwhile.
        self.shared: set[Block] = set()


def prepare(launches: Sequence[Launch], pipelines: PipelineCache) -> tuple[Stretch, ...]:
    """Compiles the launches, and groups them into stretches that can be run many times."""
    runs: list[list[Launch]] = []
    cost = 0
    for launch in launches:
        if not runs or cost + launch.cost > MAX_SUBMIT_COST:
            runs.append([])
            cost = 0
        runs[-1].append(launch)
        cost += launch.cost
    workspaces = workspace_sizes(launches)
    return tuple(_stretch(run, pipelines)._replace(workspaces=workspaces) for run in runs)


def _stretch(launches: Sequence[Launch], pipelines: PipelineCache) -> Stretch:
    dispatches, params = [], bytearray()
    variables: list[tuple[int, Variable]] = []
    starts: list[tuple[int, int]] = []
    # A recurrent layer repeats the same few launches at every time step. Reuse one `Dispatch` for
    # all the repeats, so that they share their uniforms and their bind group.
    made: dict[Launch, Dispatch] = {}
    for launch in launches:
        if launch in made:
            dispatches.append(made[launch])
            continue
        pipeline, first = pipelines.get(launch.source), len(params)
        slots, offsets = zip(*launch.bindings)
        # Given a single index, itemgetter returns the item and not a tuple, so add an extra index.
        # `_bind` ignores the extra buffer, because it has no entry in `offsets`.
        pick = itemgetter(*slots, slots[0])
        made[launch] = Dispatch(
            launch.label, launch.sources, pipeline, pick, offsets, first, launch.workgroups
        )
        dispatches.append(made[launch])
        variables += [(first + position, variable) for position, variable in launch.variables]
        starts += [(first + position, slot) for position, slot in launch.starts]
        params += launch.params.ljust(round_up(len(launch.params), OFFSET_ALIGNMENT), b"\0")
    cost = sum(launch.cost for launch in launches)
    return Stretch(tuple(dispatches), bytes(params), cost, tuple(variables), tuple(starts))


class Encoder:
    """Turns commands into a command buffer. Bind groups are cached by what they bind.

    The offset of the parameters is part of a bind group, and not a dynamic offset. With a dynamic
    offset, Mesa copies the bind group at each dispatch, which doubles the cost of a small dispatch.
    """

    def __init__(self, device: Any, binding_bytes: int) -> None:
        self._device = device
        self._binding_bytes = binding_bytes
        self._calls = native.Encoding(device)
        self.submit = self._calls.submit
        self._fill: Any = None
        self._counter: PassCounter | None = None
        self._passes = 0
        self._one_buffer: Any = None
        self.bind_groups: dict[tuple[Any, ...], Any] = {}

    def passes_in(self, work: Work) -> int:
        """An upper bound on the compute passes that `work` will take.

        A pass ends at an upload, or when the next run would take its cost above `MAX_SUBMIT_COST`.
        In the second case, that pass and the next one together cost more than the limit. So there
        are at most two such passes for each `MAX_SUBMIT_COST` of work.
        """
        return work.interruptions + 2 * work.cost // MAX_SUBMIT_COST + 1

    def pieces(self, stretches: Sequence[Stretch]) -> Sequence[Stretch]:
        """Returns the stretches unchanged. The profiler overrides this to split long ones."""
        return stretches

    def encode(
        self, commands: Sequence[Run | Transfer], fill: Transfer, counter: PassCounter | None
    ) -> tuple[Any, int]:
        """Returns a command buffer, and the number of its passes that increment `counter`.

        `fill` is the copy of the parameters into the uniform buffer. Its source buffer also holds
        the bytes of the small uploads.
        """
        # Every cached bind group refers to the uniform buffer, so a new buffer invalidates all.
        if self._fill is not None and fill.target is not self._fill.target:
            self.bind_groups = {}
        self._fill, self._counter, self._passes = fill, counter, 0
        encoder = self._calls.start()
        if fill.size:
            self._copy(encoder, fill)
        self.record(encoder, commands)
        return self._calls.finish(encoder), self._passes

    def _copy(self, encoder: Any, transfer: Transfer) -> None:
        source, source_offset, target, target_offset, size = transfer
        encoder.copy_buffer_to_buffer(
            (source or self._fill.source).buffer, source_offset, target.buffer, target_offset, size
        )

    def record(self, encoder: Any, commands: Sequence[Run | Transfer], stamps: Any = None) -> None:
        """Encodes `commands`. The profiler passes `stamps`, the timestamp writes of each pass."""
        bind_groups, calls = self.bind_groups, self._calls
        compute: Any = None
        current, pass_cost = None, 0
        for command in commands:
            if isinstance(command, Transfer):
                compute = compute and self._end_pass(compute)
                self._copy(encoder, command)
                continue
            dispatches, blocks, params_start, cost = command
            # On Metal each pass is a command buffer, and a watchdog kills one that runs too long.
            if compute is not None and pass_cost + cost > MAX_SUBMIT_COST:
                compute = self._end_pass(compute)
            if compute is None:
                compute, current, pass_cost = calls.begin_pass(encoder, stamps), None, 0
            pass_cost += cost
            for _, _, pipeline, pick, offsets, params_offset, workgroups in dispatches:
                key = (pick(blocks), offsets, pipeline.layout, params_start + params_offset)
                bind_group = bind_groups.get(key) or self._bind(key)
                if pipeline is not current:
                    calls.set_pipeline(compute, pipeline.wgpu)
                    current = pipeline
                calls.set_bind_group(compute, bind_group)
                compute.dispatch_workgroups(workgroups)
        if compute is not None:
            self._end_pass(compute)

    def _end_pass(self, compute: Any) -> Any:
        """Ends the pass. Returns None, which the caller keeps to mean that no pass is open."""
        if self._counter is not None:
            self._calls.set_pipeline(compute, self._counter.pipeline.wgpu)
            self._calls.set_bind_group(compute, self._counter.bind_group)
            compute.dispatch_workgroups(1)
            self._passes += 1
        compute.end()

    def try_binding(self, block: Block) -> None:
        """Raises wgpu's error if the buffer has been destroyed.

        Creating a bind group detects this safely. Submitting work that uses the buffer would abort
        the process.
        """
        if self._one_buffer is None:
            slot = {"binding": 0, "visibility": "COMPUTE", "buffer": {"type": "read-only-storage"}}
            self._one_buffer = self._device.create_bind_group_layout(entries=[slot])
        entry = {"binding": 0, "resource": {"buffer": block.buffer, "offset": 0, "size": 4}}
        self._device.create_bind_group(layout=self._one_buffer, entries=[entry])

    def forget_dropped(self) -> None:
        """Removes the bind groups of buffers that the pool has dropped, so wgpu can free them."""
        self.bind_groups = {
            key: bind_group
            for key, bind_group in self.bind_groups.items()
            if not any(block.dropped for block in key[0])
        }

    def _bind(self, key: tuple[Any, ...]) -> Any:
        blocks, offsets, layout, place = key
        ranges = [(self._fill.target, place, PARAMS_BYTES)] + [
            (block, offset, min(block.size - offset, self._binding_bytes))
            for block, offset in zip(blocks, offsets)
        ]
        entries = [
            {"binding": index, "resource": {"buffer": block.buffer, "offset": start, "size": size}}
            for index, (block, start, size) in enumerate(ranges)
        ]
        bind_group = self._device.create_bind_group(layout=layout, entries=entries)
        self.bind_groups[key] = bind_group
        return bind_group
