"""Where a model's files come from: a folder, or a repository on the Hugging Face Hub."""

import re
from abc import ABC, abstractmethod
from pathlib import Path

import huggingface_hub as hub
from huggingface_hub.errors import GatedRepoError

from gpuact._chat.errors import ModelFileError

_REPOSITORY = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_TIMEOUT_SECONDS = 10


class Source(ABC):
    """A model's files. `names` lists their relative paths, and `label` is shown in messages."""

    label: str
    names: list[str]

    @abstractmethod
    def fetch(self, name: str) -> Path: ...

    def lacks(self, advice: str) -> ModelFileError:
        """Returns the error for a missing file. `advice` names the file, then says what to do."""
        return ModelFileError(f"{self.label} has no {advice}")


class Folder(Source):
    def __init__(self, root: Path) -> None:
        self.root, self.label = root, str(root)
        # Search only two folders down, which is enough for any export. A mistyped path could
        # otherwise make this list a whole disk.
        found = (path for pattern in ("*", "*/*", "*/*/*") for path in root.glob(pattern))
        self.names = sorted(path.relative_to(root).as_posix() for path in found)

    def fetch(self, name: str) -> Path:
        return self.root / name


class Snapshot(Folder):
    """The already downloaded files of a repository, used when the Hub cannot be reached.

    A missing file may just not have been downloaded, so `lacks` reports the failed connection.
    """

    def __init__(self, root: Path, failure: ModelFileError) -> None:
        super().__init__(root)
        self._failure = failure

    def lacks(self, advice: str) -> ModelFileError:
        return self._failure


class Repository(Source):
    def __init__(self, name: str) -> None:
        self.label = name
        files = hub.HfApi().model_info(name, timeout=_TIMEOUT_SECONDS).siblings or []
        self.names = sorted(file.rfilename for file in files)

    def fetch(self, name: str) -> Path:
        """Returns a file's path in the Hub's cache. A missing file is downloaded first."""
        try:
            return Path(hub.hf_hub_download(self.label, name))
        except Exception as error:
            raise _explain(f"{name} of {self.label}", error) from None


def open_source(name: str) -> Source:
    if name and Path(name).is_dir():
        return Folder(Path(name))
    if not _REPOSITORY.fullmatch(name) or name.endswith(".onnx"):
        raise ModelFileError(
            f"'{name}' is not a folder or an .onnx file. Give the path of one, or a Hub repository "
            "as OWNER/NAME, such as HuggingFaceTB/SmolLM2-135M-Instruct."
        )
    try:
        return Repository(name)
    except Exception as error:
        # The Hub's client lets through the errors of whichever HTTP library it uses, so there is no
        # narrower type to catch.
        failure = _explain(f"{name}, which is not a local folder either", error)
    if snapshot := _downloaded(name):
        return Snapshot(snapshot, failure)
    raise failure


def _downloaded(name: str) -> Path | None:
    try:
        # We download only some of a repository's files. Without `ignore_patterns`, this call would
        # reject the snapshot as incomplete.
        return Path(hub.snapshot_download(name, local_files_only=True, ignore_patterns="*"))
    except (OSError, ValueError):
        return None


def _explain(wanted: str, error: Exception) -> ModelFileError:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, GatedRepoError):
        cause = "it is gated. Accept its terms on its page, and run `hf auth login`"
    elif status in (401, 403, 404):
        cause = (
            f"the Hub does not have it, or keeps it private (HTTP {status}). "
            "Check the name, or run `hf auth login`"
        )
    else:
        cause = (
            f"{str(error).rstrip('.') or type(error).__name__}. Check the network, HF_HUB_OFFLINE "
            "and the free disk space, or give the folder of an ONNX export"
        )
    return ModelFileError(f"Cannot download {wanted}: {cause}.")
