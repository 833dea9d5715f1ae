"""Which cases a run selected. The journal stores this, so that `--resume` selects the same ones."""

from dataclasses import dataclass
from pathlib import Path

import pytest

from gdperf.study.results.journal import Journal


@dataclass(frozen=True)
class Selection:
    """The cases of one pytest session."""

    pending_tests: list[str]  # the tests that are selected and not in the journal
    description: str  # the filter, as in `Run.case_filter`, or "" for the whole profile
    can_finish_run: bool = True  # False if it omits tests that an interrupted run has yet to time


def describe_selection(
    config: pytest.Config,
    profile_items: list[pytest.Item],
    selected_items: list[pytest.Item],
    has_every_file: bool,
) -> str:
    """Describe the command line's filter on the profile, or return "" if there is none."""
    has_deselected = len(selected_items) < len(profile_items)
    if has_deselected and config.option.keyword:
        return f"-k {config.option.keyword}"
    if has_deselected or not has_every_file or "::" in "".join(config.args):
        return "a choice of tests"
    return ""


def includes_every_file(items: list[pytest.Item], scenario_directory: Path) -> bool:
    """Return whether `items` has tests from every scenario file."""
    return {item.path.resolve() for item in items} >= {*scenario_directory.rglob("test_*.py")}


def start_selection(journal: Journal, tests: list[str], description: str) -> Selection:
    """Select `tests`, and store them in a new run's journal unless they are the whole profile."""
    if description:
        journal.settings |= {"tests": tests, "chosen": description}
    return Selection(tests, description)


def resume_selection(journal: Journal, tests: list[str], description: str) -> Selection:
    """Select those of `tests` that the interrupted run selected and has not timed."""
    pending_tests = [test for test in tests if test not in journal.entries]
    if "tests" not in journal.settings:
        return Selection(pending_tests, description, can_finish_run=not description)
    remaining_tests = set(journal.settings["tests"]) - journal.entries.keys()
    pending_tests = [test for test in pending_tests if test in remaining_tests]
    original_description = journal.settings["chosen"]
    if not description or remaining_tests == set(pending_tests):
        return Selection(pending_tests, original_description)
    if not pending_tests:
        raise pytest.UsageError(
            f"cannot resume: {description} selects none of the remaining cases of the unfinished "
            f"run ({original_description}); pass --resume alone"
        )
    return Selection(pending_tests, description, can_finish_run=False)
