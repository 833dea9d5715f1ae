"""Queries to the user's git repository."""

import os
import re
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

from gdperf.errors import InputError

_COMMIT_ID = re.compile(r"[0-9a-f]{4,64}")  # git accepts an abbreviation of four digits
_ABBREVIATED_LENGTH = 7


def run_git(
    *arguments: str, directory: Path = Path(), environment: Mapping[str, str] | None = None
) -> str:
    """Return the output of git, run in `directory`. Raise InputError with its message."""
    try:
        result = subprocess.run(
            ["git", *arguments],
            cwd=directory,
            env=os.environ | dict(environment or {}),
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
    except FileNotFoundError:
        raise InputError("git is not installed, or is not on PATH") from None
    if result.returncode:
        raise InputError(f"git: {os.fsdecode(result.stderr).strip()}")
    return os.fsdecode(result.stdout).removesuffix("\n")


def resolve_commit(revision: str, directory: Path = Path()) -> str | None:
    """Return the hash of `revision`, or None if it names no commit or there is no repository."""
    try:
        commit_id = run_git(
            "rev-parse",
            "--verify",
            "--end-of-options",
            f"{revision}^{{commit}}",
            directory=directory,
        )
    except InputError:
        return None
    return commit_id if is_commit_id(commit_id) else None  # "^main" gives "^HASH"


def sort_commits(commit_ids: Collection[str]) -> list[str] | None:
    """Return `commit_ids` with ancestors first, or None unless the repository has them all."""
    if not commit_ids or not all(map(is_commit_id, commit_ids)):
        return None
    try:
        history = run_git("rev-list", "--date-order", "--reverse", *commit_ids, "--").split()
    except InputError:
        return None
    ordered_ids = [commit_id for commit_id in history if commit_id in commit_ids]
    return ordered_ids if len(ordered_ids) == len(commit_ids) else None


def is_commit_id(text: str) -> bool:
    return bool(_COMMIT_ID.fullmatch(text))


def abbreviate_commit(commit_id: str) -> str:
    return commit_id[:_ABBREVIATED_LENGTH]
