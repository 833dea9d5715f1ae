"""Copies a git revision or the working tree to a temporary directory. It only reads the repository.

`git worktree` would register the copy, and `git archive` would omit files marked export-ignore.
"""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from gdperf.errors import InputError
from gdperf.study.results import git

_SUBMODULE_MODE = "160000"
_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(); shutil.rmtree(sys.argv[1], True)"


class Revision(NamedTuple):
    name: str  # as the user gave it
    commit_id: str | None  # None: the working tree

    def __str__(self) -> str:
        if self.commit_id is None or self.commit_id.startswith(self.name):
            return git.abbreviate_commit(self.commit_id) if self.commit_id else self.name
        return f"{self.name} ({git.abbreviate_commit(self.commit_id)})"


WORKING_TREE = Revision("the working tree", None)


def find_repository() -> Path:
    """Return the root of the repository that contains the current directory."""
    return Path(git.run_git("rev-parse", "--show-toplevel")).resolve()


def resolve_revision(name: str, repository: Path) -> Revision:
    if commit_id := git.resolve_commit(name, repository):
        return Revision(name, commit_id)
    raise InputError(
        f"{name} is not a commit in {repository}: a shallow clone may need to fetch it"
    )


@contextmanager
def create_temporary_directory() -> Iterator[Path]:
    """Yield a directory that is deleted when the block or this process ends, even by SIGKILL.

    Another process deletes it, when its standard input closes.
    """
    directory = tempfile.mkdtemp(prefix="gdperf-")
    command = [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, directory]
    with subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(directory).resolve()


def export_revision(revision: Revision, repository: Path, output_directory: Path) -> None:
    """Write the files of `revision`, and those of its initialized submodules."""
    if revision.commit_id:
        _export_commit(revision.commit_id, repository, output_directory)
    else:
        _copy_working_tree(repository, output_directory)


def _export_commit(commit_id: str, repository: Path, output_directory: Path) -> None:
    output_directory.mkdir(parents=True, exist_ok=True)
    index_path = output_directory.with_name(f"{output_directory.name}.gdperf-index")

    def run_with_temporary_index(*arguments: str) -> str:
        # A split index would write to .git, and a sparse checkout would omit files.
        settings = ("-c", "core.splitIndex=false", "-c", "core.sparseCheckout=false")
        environment = {"GIT_INDEX_FILE": str(index_path)}
        return git.run_git(*settings, *arguments, directory=repository, environment=environment)

    run_with_temporary_index("read-tree", "--no-recurse-submodules", commit_id)
    run_with_temporary_index("checkout-index", "--all", f"--prefix={output_directory.as_posix()}/")
    entries = run_with_temporary_index("ls-files", "--stage", "-z").split("\0")
    index_path.unlink()
    for entry in entries:  # "MODE HASH STAGE\tPATH"
        metadata, _, path = entry.partition("\t")
        if metadata.startswith(_SUBMODULE_MODE) and (repository / path / ".git").exists():
            _export_commit(metadata.split()[1], repository / path, output_directory / path)


def _copy_working_tree(repository: Path, output_directory: Path) -> None:
    """Copy the files that git does not ignore. Imports would write caches beside the originals."""
    output_directory.mkdir(parents=True, exist_ok=True)
    arguments = ("ls-files", "--cached", "--others", "--exclude-standard", "--deduplicate", "-z")
    for path in filter(None, git.run_git(*arguments, directory=repository).split("\0")):
        source, destination = repository / path, output_directory / path
        if source.is_symlink() or source.is_file():
            destination.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, destination, follow_symlinks=False)
        elif (source / ".git").exists():
            _copy_working_tree(source, destination)
