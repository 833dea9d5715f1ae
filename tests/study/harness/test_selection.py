"""`--resume` selects the cases that the interrupted run selected."""

import random

import pytest

from gdperf.study.harness.selection import Selection, resume_selection, start_selection
from gdperf.study.results.journal import Journal, JournalEntry

ALL_TESTS = [f"test_{index}" for index in range(8)]


def interrupt_run(directory, tests, description, finished_count):
    """Return the journal of a run that ended after `finished_count` tests, as read from disk."""
    journal = Journal.start_run(directory, {"profile": "quick", "solver": [], "machine": {}})
    for test in start_selection(journal, tests, description).pending_tests[:finished_count]:
        journal.add_entry(test, JournalEntry([], 0))
    return Journal.resume_run(directory)


@pytest.mark.parametrize("seed", range(10))
def test_resumed_run_times_exactly_the_remaining_selected_tests(tmp_path, seed):
    rng = random.Random(seed)
    tests = sorted(rng.sample(ALL_TESTS, rng.randint(1, len(ALL_TESTS) - 1)))
    finished_count = rng.randint(1, len(tests))
    journal = interrupt_run(tmp_path, tests, "-k first", finished_count)
    expected = Selection(tests[finished_count:], "-k first", can_finish_run=True)
    assert resume_selection(journal, ALL_TESTS, "") == expected
    assert resume_selection(journal, tests, "-k equivalent") == expected


def test_narrower_selection_cannot_finish_the_run(tmp_path):
    journal = interrupt_run(tmp_path, ALL_TESTS[:4], "-k first", 1)
    expected = Selection(["test_3"], "-k second", can_finish_run=False)
    assert resume_selection(journal, ALL_TESTS[3:], "-k second") == expected


def test_disjoint_selection_is_rejected(tmp_path):
    journal = interrupt_run(tmp_path, ALL_TESTS[:4], "-k first", 1)
    with pytest.raises(pytest.UsageError, match=r"-k second.*-k first"):
        resume_selection(journal, ALL_TESTS[4:], "-k second")


def test_unfiltered_run_resumes_unfiltered(tmp_path):
    journal = interrupt_run(tmp_path, ALL_TESTS, "", 2)
    assert resume_selection(journal, ALL_TESTS, "") == Selection(ALL_TESTS[2:], "")
    assert not resume_selection(journal, ALL_TESTS[:4], "-k first").can_finish_run
