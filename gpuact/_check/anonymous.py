"""Removes paths, user names and host names from error messages, so that a report can be shared."""

import getpass
import os
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import suppress

# The start of an absolute path: a drive letter, a network share, a home folder or the root.
_START = r"(?:[A-Za-z]:[\\/]|\\\\|~[\w.-]*[\\/]|/+(?=[\w.]))"
# In quotes, a path may hold spaces.
_PATH = re.compile(rf"""(?<=["'`]){_START}[^"'`\n]*|(?<![\w)\]/]){_START}[^\s"'`]*""")


def anonymous(text: str) -> str:
    # Replace the known folders first. They may contain spaces, at which `_PATH` would stop.
    # Each becomes "/folder", so that `_PATH` then matches it together with the rest of its path.
    for folder in sorted(_folders(), key=len, reverse=True):
        if os.path.dirname(folder) != folder:
            for spelling in (folder, folder.replace("\\", "\\\\"), folder.replace("\\", "/")):
                text = re.sub(rf"(?<!\w){re.escape(spelling)}(?!\w)", "/folder", text, flags=re.I)
    text = _PATH.sub("<path>", text)
    for name in sorted(filter(None, _names()), key=len, reverse=True):
        text = re.sub(rf"(?<![^\W_]){re.escape(name)}(?![^\W_])", "<name>", text, flags=re.I)
    return text


def _folders() -> Iterator[str]:
    yield from (os.path.expanduser("~"), sys.prefix, sys.base_prefix)
    yield os.path.dirname(os.path.dirname(__file__))
    with suppress(OSError):
        yield os.getcwd()


def _names() -> Iterator[str]:
    yield from (platform.node(), platform.node().partition(".")[0])
    yield os.path.basename(os.path.expanduser("~"))
    # A container's user may have no name.
    with suppress(OSError, KeyError, ImportError):
        yield getpass.getuser()
