"""Temporary git repositories."""

import subprocess

_SETTINGS = ("user.name=Test", "user.email=test@example.com", "commit.gpgSign=false")


def run_git(repository, *arguments):
    options = [word for setting in _SETTINGS for word in ("-c", setting)]
    command = ["git", *options, *arguments]
    result = subprocess.run(command, cwd=repository, check=True, capture_output=True)
    return result.stdout.decode().strip()


def create_repository(directory):
    directory.mkdir(exist_ok=True)
    run_git(directory, "init", "--initial-branch=main")
    return directory


def commit_files(repository, contents):
    """Write and commit `contents`, which maps paths to text, and return the commit's hash."""
    for name, text in contents.items():
        (repository / name).parent.mkdir(parents=True, exist_ok=True)
        (repository / name).write_text(text, "utf-8")
    run_git(repository, "add", "--all")
    run_git(repository, "commit", "--allow-empty", "--message=Change")
    return run_git(repository, "rev-parse", "HEAD")
