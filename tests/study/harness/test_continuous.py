"""`gdperf continuous`, on temporary git repositories and on simulated timings."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from git_repository import commit_files, create_repository, run_git

from gdperf.cli import main
from gdperf.study.harness.continuous import collect_paired_rounds
from gdperf.study.harness.revision_export import WORKING_TREE, export_revision, resolve_revision
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.paired_rounds import classify_paired_ratio, estimate_paired_ratio

SOLVER = """
import numpy as np

def fit(X, y):
    from settings_module import SCALE  # a top-level module that is imported during the fit
    return SCALE * np.linalg.lstsq(X, y)[0]
"""
# An editable install that puts an import hook before all the other finders.
IMPORT_HOOK = """
import sys
from importlib.util import spec_from_file_location

class EditableFinder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name == "settings_module":
            return spec_from_file_location(name, {path!r})

sys.meta_path.insert(0, EditableFinder)
"""
SMALL_PROBLEM = ["--rows", "200", "--features", "3"]


@pytest.fixture
def repository(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    monkeypatch.chdir(create_repository(tmp_path / "repository"))
    return Path.cwd()


def read_files(directory):
    paths = [path for path in directory.rglob("*") if path.is_file()]
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def run_continuous(capfd, *arguments):
    status = main(["continuous", *arguments, *SMALL_PROBLEM])
    return status, *capfd.readouterr()


def simulate_gate(seed, slowdown):
    """Simulate load that changes every few rounds, a bias between the workers, and stalls."""
    rng = np.random.default_rng(seed)
    worker_bias = rng.lognormal(0, 0.04)

    def time_batch():
        load = np.repeat(rng.choice([1, 1.6, 2.5], 4), [3, 2, 3, 2])
        stalls = np.where(rng.random((2, 10)) < 0.15, rng.uniform(2, 30, (2, 10)), 1)
        base, head = load * stalls * rng.lognormal(0, 0.2, (2, 10))
        rounds = {"base": base, "head": head * slowdown * worker_bias}
        return {side: Measurement(side, "right", rounds[side].tolist()) for side in rounds}

    pair = collect_paired_rounds(time_batch, threshold=1.25, max_seconds=60)
    return classify_paired_ratio(estimate_paired_ratio(*pair), 1.25)


def test_simulated_load_gives_few_false_alarms_and_few_misses():
    assert sum(simulate_gate(seed, 1.0) is not None for seed in range(60)) <= 60 / 20
    assert sum(simulate_gate(seed, 1.5) == "slower" for seed in range(60, 100)) >= 0.9 * 40
    assert simulate_gate(0, 0.4) == "faster"


def test_rounds_stop_at_max_seconds_with_an_inconclusive_result():
    batch = {
        "base": Measurement("base", "right", [1.0] * 10),
        "head": Measurement("head", "right", [1.0, 2.0] * 5),
    }
    base, head = collect_paired_rounds(lambda: batch, threshold=1.25, max_seconds=0)
    assert len(base.rounds) == 10
    assert classify_paired_ratio(estimate_paired_ratio(base, head), 1.25) == "inconclusive"


def test_each_worker_imports_its_revision_despite_editable_installs(
    repository, tmp_path, monkeypatch, capfd
):
    files = {"src/mine/__init__.py": SOLVER, "python/settings_module.py": "SCALE = 1"}
    commit_files(repository, files)
    (repository / "python/settings_module.py").write_text("SCALE = 2", "utf-8")
    site_directory = tmp_path / "site"
    site_directory.mkdir()
    hook = IMPORT_HOOK.format(path=str(repository / "python/settings_module.py"))
    (site_directory / "sitecustomize.py").write_text(hook, "utf-8")
    monkeypatch.syspath_prepend(site_directory)
    monkeypatch.syspath_prepend(repository / "src")
    initial_files = read_files(repository)

    status, output, _ = run_continuous(capfd, "HEAD", "--solver", "mine:fit", "--json")
    document = json.loads(output)
    (case,) = document["cases"]
    assert (status, case["old"]["status"], case["new"]["status"]) == (1, "right", "wrong")
    assert [finding["verdict"] for finding in document["findings"]] == ["broken"]
    assert read_files(repository) == initial_files  # including .git
    assert not list((tmp_path / "temporary").iterdir())


def test_two_commits_are_built_and_timed_in_pairs(repository, capfd):
    build_script = "open('settings_module.py', 'w').write('SCALE = 1')"
    commit_files(repository, {"mine.py": SOLVER, "build.py": build_script})
    commit_files(repository, {"README": ""})
    (repository / "mine.py").write_text("not Python", "utf-8")
    status, output, _ = run_continuous(
        capfd,
        *("HEAD~", "HEAD", "--solver", "mine:fit", "--json", "--threshold", "100"),
        *("--build", shlex.join([sys.executable, "build.py"])),
    )
    (case,) = json.loads(output)["cases"]
    assert status == 0
    assert len(case["old"]["rounds"]) == len(case["new"]["rounds"]) >= 10


def test_an_installed_copy_does_not_replace_a_missing_module(
    repository, tmp_path, monkeypatch, capfd
):
    commit_files(repository, {"README": ""})
    (tmp_path / "site").mkdir()
    (tmp_path / "site/mine.py").write_text(SOLVER, "utf-8")
    monkeypatch.syspath_prepend(tmp_path / "site")
    status, _, error = run_continuous(capfd, "HEAD", "--solver", "mine:fit")
    assert status == 2
    assert "mine was imported from outside it" in error


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("nowhere --solver mine:fit", "nowhere is not a commit"),
        ("HEAD ^HEAD --solver mine:fit", "^HEAD is not a commit"),
        ("HEAD --solver lstsq", "MODULE:NAME"),
        ("HEAD --solver gdperf:LeastSquares", "installed gdperf"),
        ("HEAD --solver mine:fit --json --markdown", "not both"),
        ("HEAD --solver mine:fit --build 'git nothing'", "--build exited with status 1"),
    ],
)
def test_invalid_arguments_name_the_cause(arguments, message, repository, capfd):
    commit_files(repository, {"README": ""})
    status, _, error = run_continuous(capfd, *shlex.split(arguments))
    assert status == 2
    assert message in error


def test_export_has_submodules_and_export_ignored_files(repository, tmp_path):
    library = create_repository(repository / "library")
    commit_files(library, {"code.py": "old"})
    files = {".gitattributes": "a.py export-ignore", ".gitignore": "*.log", "a.py": "", "b.py": ""}
    commit_files(repository, files)
    commit_files(library, {"code.py": "new"})
    (repository / "b.py").unlink()
    for name in ("untracked.py", "ignored.log"):
        (repository / name).touch()

    export_revision(resolve_revision("HEAD", repository), repository, tmp_path / "commit")
    export_revision(WORKING_TREE, repository, tmp_path / "copy")
    commit, copy = read_files(tmp_path / "commit"), read_files(tmp_path / "copy")
    assert commit.keys() == {*files, "library/code.py"}
    assert copy.keys() == commit.keys() - {"b.py"} | {"untracked.py"}
    assert (commit["library/code.py"], copy["library/code.py"]) == (b"old", b"new")
    assert len(run_git(repository, "worktree", "list").splitlines()) == 1


@pytest.mark.skipif(sys.platform == "win32", reason="requires SIGKILL")
def test_temporary_directory_is_deleted_after_sigkill(tmp_path):
    script = (
        "import os, signal\n"
        "from gdperf.study.harness.revision_export import create_temporary_directory\n"
        "with create_temporary_directory() as directory:\n"
        "    (directory / 'file').touch()\n"
        "    os.kill(os.getpid(), signal.SIGKILL)\n"
    )
    environment = os.environ | {"TMPDIR": str(tmp_path)}
    # The cleanup process inherits the captured streams, so this waits for it too.
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert result.returncode == -signal.SIGKILL
    assert not list(tmp_path.iterdir())


def test_example_workflow_commands_parse(monkeypatch):
    workflow = Path(__file__).parents[3] / "examples/performance-gate.yml"
    lines = workflow.read_text("utf-8").replace("\\\n", " ").splitlines()
    commands = [shlex.split(line.partition("|")[0]) for line in lines if "#" not in line]
    (command,) = [words for words in commands if words[:1] == ["gdperf"]]
    parsed = []
    monkeypatch.setattr("gdperf.cli.continuous.run_command", parsed.append)
    main(command[1:])
    assert (parsed[0].base, parsed[0].head, parsed[0].markdown) == ("HEAD^1", "HEAD", True)
