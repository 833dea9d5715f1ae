"""The options that describe a problem, shared by `advise` and `compare`."""

import argparse

from gdperf.study.goals import GOAL_KINDS
from gdperf.study.harness.options import make_count_parser, make_range_parser


def add_shape_options(parser: argparse.ArgumentParser, required: bool) -> None:
    add = parser.add_argument
    add("--rows", type=make_count_parser(1, 1e15), required=required, metavar="M")
    add(
        "--condition",
        type=make_range_parser(1, 1e15),
        metavar="K",
        help="the condition number of the standardized columns",
    )
    add(
        "--digits",
        type=make_range_parser(1, 9),
        default=6,
        metavar="D",
        help="the required number of correct digits (default: 6)",
    )
    add(
        "--goal",
        choices=GOAL_KINDS,
        default="coefficients",
        help="the exact fit's coefficients (the default), or its error on unseen rows to 1%%",
    )
    add("--json", action="store_true", help="print JSON")
