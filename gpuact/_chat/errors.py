"""What can go wrong in a chat."""

from pathlib import Path

from gpuact._core.errors import GpuactError


class PromptError(GpuactError, ValueError):
    """A message that cannot be answered. The conversation can go on without it."""


class ModelFileError(GpuactError, ValueError):
    """A model whose files are missing, out of reach or damaged."""


def damaged(path: Path, problem: object) -> ModelFileError:
    return ModelFileError(f"{path} is damaged ({problem}). Download or export it again.")
