"""The errors of `gpuact chat`."""

from pathlib import Path

from gpuact._core.errors import GpuactError


class PromptError(GpuactError, ValueError):
    """A message cannot be answered. The conversation can continue without it."""


class ModelFileError(GpuactError, ValueError):
    """A model's files are missing, damaged or cannot be downloaded."""


def damaged(path: Path, problem: object) -> ModelFileError:
    return ModelFileError(f"{path} is damaged ({problem}). Download or export it again.")
