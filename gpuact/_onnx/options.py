"""ONNX Runtime's option classes.

Most options tune ONNX Runtime's threads, memory arenas and graph passes, and have no effect here.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any

import numpy as np

from gpuact._core.errors import DTypeError, GpuactError, ParameterError, UnsupportedError
from gpuact._engine.resident import Resident
from gpuact._onnx.edits import Edits, Replacement


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class NoEntryError(GpuactError, RuntimeError):
    """No configuration entry has the key that was asked for."""


@dataclass(eq=False, kw_only=True)
class SessionOptions:
    """Options for an `InferenceSession`, with the interface of ONNX Runtime's class.

    A session reads its options once, when it loads. It honours added initializers, free dimension
    overrides, `optimized_model_filepath` and profiling. Registering a library of custom operators
    raises an error. All other options are accepted, and have no effect.
    """

    optimized_model_filepath: str = ""
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"

    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True

    _edits: Edits = field(default_factory=Edits, repr=False)
    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        """Fixes the size of every axis that the model names `name`, such as "batch"."""
        self._edits.sizes_by_name[name] = _size(name, size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        """Fixes the size of every axis that has this denotation, such as "DATA_BATCH"."""
        self._edits.sizes_by_denotation[denotation.lower()] = _size(denotation, size)

    def add_initializer(self, name: str, value: Any) -> None:
        """Replaces the initializer `name`, if the model has one, with a copy of an OrtValue."""
        self._replace(name, value, is_required=False)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[Any]) -> None:
        """Replaces several initializers with copies of OrtValues, without reading their files.

        Loading fails if the model lacks any of these initializers.
        """
        _require_pairs(names, values)
        for name, value in zip(names, values):
            self._replace(name, value, is_required=True)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Supplies the contents of the model's external data files, by file name, from memory."""
        _require_pairs(names, buffers, lengths)
        for name, buffer, length in zip(names, buffers, lengths):
            self._edits.files[os.path.normpath(name)] = bytes(buffer)[:length]

    def register_custom_ops_library(self, path: str) -> None:
        """Always raises, because gpuact cannot run operators that are native code."""
        raise UnsupportedError(
            f"gpuact cannot load {path}: its operators are native code, and gpuact runs every "
            "node as a GPU shader. Export the model without custom operators."
        )

    def add_session_config_entry(self, key: str, value: str) -> None:
        """Stores a configuration entry. Entries can be read back, but have no effect."""
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        """Returns the value of an entry that `add_session_config_entry` stored."""
        return _entry(self._entries, key)

    def add_provider(self, provider: str, options: Mapping[str, str]) -> None:
        """Has no effect."""

    def add_provider_for_devices(self, devices: Sequence[Any], options: Mapping[str, str]) -> None:
        """Has no effect."""

    def set_provider_selection_policy(self, policy: Any) -> None:
        """Has no effect."""

    def has_providers(self) -> bool:
        """Always returns False."""
        return False

    def _replace(self, name: str, value: Any, is_required: bool) -> None:
        if not isinstance(value, Resident | np.ndarray):
            raise DTypeError(
                f"initializer {name!r} must be an OrtValue, not {type(value).__name__}. "
                "Use OrtValue.ortvalue_from_numpy."
            )
        self._edits.initializers[name] = Replacement(np.array(value), is_required)


@dataclass(eq=False, kw_only=True)
class RunOptions:
    """Options for one run, with the interface of ONNX Runtime's class.

    Only `terminate` has an effect. While it is true, no run with these options starts, and a run in
    progress stops at the next iteration of a Loop, Scan or SequenceMap node.
    """

    terminate: bool = False

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    only_execute_path_to_fetches: bool = False

    _entries: dict[str, str] = field(default_factory=dict, init=False, repr=False)

    def add_run_config_entry(self, key: str, value: str) -> None:
        """Stores a configuration entry. Entries can be read back, but have no effect."""
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        """Returns the value of an entry that `add_run_config_entry` stored."""
        return _entry(self._entries, key)

    def add_active_adapter(self, adapter: Any) -> None:
        """Always raises, because LoRA adapters are not supported."""
        raise UnsupportedError("LoRA adapters are not supported. Feed their weights as inputs.")


def _size(name: str, size: Any) -> int:
    if not isinstance(size, int | np.integer) or not 0 <= size < 2**63:
        raise ParameterError(
            f"the size of {name!r} must be a non-negative whole number, not {size!r}."
        )
    return int(size)


def _require_pairs(names: Sequence[str], *others: Sequence[Any]) -> None:
    if any(len(other) != len(names) for other in others):
        counts = " and ".join(str(len(other)) for other in others)
        raise ParameterError(
            f"the lists must be equally long, but there are {len(names)} names and {counts} values."
        )


def _entry(entries: Mapping[str, str], key: str) -> str:
    if key not in entries:
        raise NoEntryError(f"there is no configuration entry {key!r}. Add it first.")
    return entries[key]
