"""The folder for gpuact's on-disk caches. Any file in it may be deleted at any time."""

import os
import sys
from pathlib import Path


def cache_folder() -> Path:
    """Returns GPUACT_CACHE_DIR if set, else the platform's cache folder. It may not exist yet."""
    return Path(
        os.path.expanduser(os.environ.get("GPUACT_CACHE_DIR") or _of_platform(sys.platform))
    )


def _of_platform(platform: str) -> str:
    if platform == "win32":
        return os.path.join(os.environ.get("LOCALAPPDATA") or "~/AppData/Local", "gpuact", "Cache")
    base = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(base):
        base = "~/Library/Caches" if platform == "darwin" else "~/.cache"
    return os.path.join(base, "gpuact")
