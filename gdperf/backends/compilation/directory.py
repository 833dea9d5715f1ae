"""The directory in which processes record what is being compiled, and what has been."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import cache
from pathlib import Path

_PACKAGE_DIRECTORY = Path(__file__).parents[2]
_KERNEL_DIRECTORY = _PACKAGE_DIRECTORY / "backends" / "kernels"


@cache
def hash_kernel_sources() -> bytes:
    """Return a digest of every file that a kernel may inline from. Raises OSError if unreadable."""
    digest = hashlib.sha256()
    for path in [*sorted(_KERNEL_DIRECTORY.glob("*.py")), _PACKAGE_DIRECTORY / "arrays.py"]:
        digest.update(path.read_bytes())
    return digest.digest()


def find_state_directory() -> Path | None:
    """Return a directory for this installation and these sources, or None if none is writable.

    The candidates are in the order in which Numba tries its own cache directories.
    """
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.environ.get("LOCALAPPDATA") or "~/.cache"
    return _create_in_first_writable(
        os.environ.get("NUMBA_CACHE_DIR", ""),
        str(_KERNEL_DIRECTORY / "__pycache__"),
        os.path.expanduser(user_cache),
    )


@cache
def _create_in_first_writable(*parents: str) -> Path | None:
    installation = os.fsencode(f"{_PACKAGE_DIRECTORY} {sys.implementation.cache_tag}")
    for parent in parents:
        if not parent or parent.startswith("~"):  # unset, or the user has no home directory
            continue
        with suppress(OSError):
            digest = hashlib.sha256(hash_kernel_sources() + installation).hexdigest()[:16]
            directory = Path(parent).absolute() / f"gdperf-{digest}"
            directory.mkdir(parents=True, exist_ok=True)
            if os.access(directory, os.W_OK):
                return directory
    return None
