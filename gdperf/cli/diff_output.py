"""The options and the output that `diff` and `continuous` share: text, Markdown or JSON."""

import argparse
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import NamedTuple

from gdperf.cli.terminal import escape_text, print_json, print_lines, print_table
from gdperf.errors import InputError
from gdperf.study.harness.options import make_range_parser
from gdperf.study.results.diff import RunDiff, format_case
from gdperf.study.results.formatting import format_memory, format_outcome, format_ratio
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.slowdown import DEFAULT_SLOWDOWN_THRESHOLD
from gdperf.study.results.storage import is_ranked

_EXIT_STATUS = {"pass": 0, "fail": 1, "inconclusive": 3}
_NOT_COMPARED = ("other data", "left out")
_JSON_FIELDS = ("status", "rounds", "error", "memory")
_MAX_ROWS = 5  # for one solver and one verdict
# Words, numbers and these symbols. GitHub may render any other as markup, a link or a mention.
_INERT_TEXT = re.compile(r"(?:[^\W_]|[ ,()×→–%]|(?<=\d)\.(?=\d))*")


def _divide_median_times(before: Measurement, after: Measurement) -> float:
    return after.seconds / before.seconds


class DiffOutput(NamedTuple):
    diff: RunDiff
    old_name: str
    new_name: str
    lists_cases: bool
    advice: Sequence[str] = ()  # the lines that say how to resolve an inconclusive outcome
    environment: Sequence[str] = ()  # what differs between the runs' machines
    is_validated: bool = True  # whether the results were checked, besides being timed
    compute_ratio: Callable[[Measurement, Measurement], float] = _divide_median_times


class _TextTable(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    right_aligned: Sequence[str] = ()


def add_diff_options(parser: argparse.ArgumentParser) -> None:
    """Add the shared options except --json, which `add_shape_options` also defines."""
    add = parser.add_argument
    add(
        "--threshold",
        type=make_range_parser(1.01, 100),
        default=DEFAULT_SLOWDOWN_THRESHOLD,
        metavar="RATIO",
        help="the ratio of new to old time at which a solver fails (default: %(default)s)",
    )
    add("--all", action="store_true", help="list every finding and every case")
    add("--markdown", action="store_true", help="print Markdown, for a pull request")
    parser.epilog = "It exits with 0 for a pass, 1 for a failure, and 3 if it is inconclusive."


def validate_diff_options(arguments: argparse.Namespace) -> None:
    if arguments.json and arguments.markdown:
        raise InputError("pass --json or --markdown, not both")


def print_diff(output: DiffOutput, arguments: argparse.Namespace) -> int:
    """Print `output` in the format that `arguments` select, and return the exit status."""
    diff = output.diff
    if arguments.json:
        print_json(_to_json(output, arguments.threshold))
        return _EXIT_STATUS[diff.outcome]

    case_table = _build_case_table(output)
    finding_table, omissions = _build_finding_table(diff, arguments.all)
    notes = [*omissions, *_format_not_compared(diff), *output.environment]
    if arguments.markdown:
        _print_markdown(output, [finding_table, case_table], [*notes, *output.advice])
    else:
        for table in (case_table, finding_table):
            if table.rows:
                print_table(*table)
                print()
        print_lines([*notes, _format_conclusion(output), *output.advice])
    return _EXIT_STATUS[diff.outcome]


def _to_json(output: DiffOutput, threshold: float) -> dict[str, object]:
    def convert_pair(before: Measurement, after: Measurement) -> dict[str, object]:
        old, new = ({key: getattr(item, key) for key in _JSON_FIELDS} for item in (before, after))
        return {"name": after.name, "old": old, "new": new}

    diff = output.diff
    document: dict[str, object] = {
        "outcome": diff.outcome,
        "threshold": threshold,
        "compared": len(diff.compared_pairs),
        "validated": output.is_validated,
        "findings": [*map(asdict, diff.findings)],
        "environment": output.environment,
    }
    if output.lists_cases:
        document["cases"] = [convert_pair(*pair) for pair in diff.compared_pairs]
    return document


def _build_case_table(output: DiffOutput) -> _TextTable:
    def format_row(before: Measurement, after: Measurement) -> list[str]:
        is_timed = is_ranked(before) and is_ranked(after)
        ratio = format_ratio(output.compute_ratio(before, after)) if is_timed else ""
        times = format_outcome(before), format_outcome(after)
        memory = f"{format_memory(before.memory)} → {format_memory(after.memory)}"
        return [after.solver, format_case(after), *times, ratio, memory]

    header = ["solver", "case", "old", "new", "new / old", "peak memory"]
    pairs = output.diff.compared_pairs if output.lists_cases else []
    return _TextTable(header, [format_row(*pair) for pair in pairs], header[2:])


def _build_finding_table(diff: RunDiff, show_all: bool) -> tuple[_TextTable, list[str]]:
    """Return the table, and a line that counts the findings that it omits, if there are any."""
    rows, shown = [], Counter[tuple[str, str]]()
    for finding in diff.findings:
        if finding.verdict in _NOT_COMPARED and not show_all:
            continue
        shown[finding.verdict, finding.solver] += 1
        if show_all or shown[finding.verdict, finding.solver] <= _MAX_ROWS:
            cases = "; ".join(finding.cases) if show_all else _summarize_cases(finding.cases)
            rows.append([finding.verdict, finding.solver, finding.why, cases])
    table = _TextTable(["finding", "solver", "reason", "cases"], rows)
    if omitted_count := shown.total() - len(rows):
        return table, [f"Not listed: {omitted_count} similar findings, which --all lists."]
    return table, []


def _summarize_cases(cases: list[str]) -> str:
    if len(cases) <= 1:
        return "".join(cases)
    counts = Counter(case.partition("[")[0] for case in cases)
    return ", ".join(f"{scenario} ({count})" for scenario, count in counts.items())


def _format_not_compared(diff: RunDiff) -> list[str]:
    by_reason = defaultdict(list)
    for finding in diff.findings:
        if finding.verdict in _NOT_COMPARED:
            reason = (
                "on other data" if finding.verdict == "other data" else f"left out {finding.why}"
            )
            by_reason[reason].append(finding)
    lines = []
    for reason, findings in by_reason.items():
        cases = list(dict.fromkeys(case for finding in findings for case in finding.cases))
        if reason.endswith("--only"):
            subject = ", ".join(finding.solver for finding in findings)
        else:
            subject = f"{len(cases)} case{'s' * (len(cases) > 1)}: {_summarize_cases(cases)}"
        example = f", such as {findings[0].why}" if findings[0].verdict == "other data" else ""
        lines.append(f"Not compared ({reason}{example}): {subject}.")
    return lines


def _format_conclusion(output: DiffOutput) -> str:
    count = len(output.diff.compared_pairs)
    text = f"{output.diff.outcome.capitalize()}: {count:,} result{'s' * (count != 1)} compared"
    if not output.is_validated:
        return f"{text}, by time alone: these files do not say whether an answer is correct."
    if output.diff.outcome == "pass":
        return f"{text}, and no solver is slower, less accurate or missing."
    return f"{text}."


def _print_markdown(output: DiffOutput, tables: list[_TextTable], notes: list[str]) -> None:
    lines = [f"### {_format_conclusion(output)}", ""]
    lines.append(f"Old: {_quote_text(output.old_name)}. New: {_quote_text(output.new_name)}.")
    for header, rows, right_aligned in tables:
        if rows:
            rule = ["---:" if name in right_aligned else "---" for name in header]
            cells = [[_quote_text(cell).replace("|", r"\|") for cell in row] for row in rows]
            lines += ["", *(f"| {' | '.join(row)} |" for row in (header, rule, *cells))]
    if notes:
        fence = _build_fence("\n".join(notes), min_length=3)
        lines += ["", fence, *notes, fence]
    print_lines(lines)


def _quote_text(text: str) -> str:
    """Return Markdown that renders as `text`. Backslash escapes would not stop an @mention."""
    if _INERT_TEXT.fullmatch(text):
        return text
    fence = _build_fence(text, min_length=1)
    padding = " " * ("`" in text)
    return f"{fence}{padding}{escape_text(text)}{padding}{fence}"


def _build_fence(text: str, min_length: int) -> str:
    """Return a run of backticks that is longer than any in `text`."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])
