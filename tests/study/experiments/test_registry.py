"""The scenario files in bench/, the experiments and their registry must agree."""

import ast
import pkgutil
from pathlib import Path

from gdperf.study import experiments
from gdperf.study.experiment_registry import CHART_NAMES, SECTIONS, Scenario
from reports import ROOT

BENCH_DIRECTORY = ROOT / "bench"
SCENARIO_FILES = sorted(BENCH_DIRECTORY.rglob("test_*.py"))
SUPPORT_PACKAGES = {"shared", "summaries"}


def get_experiment_name(path):
    return ".".join(
        [*path.parent.relative_to(BENCH_DIRECTORY).parts, path.stem.removeprefix("test_")]
    )


def list_modules(directory, prefix=""):
    return {module.name for module in pkgutil.iter_modules([str(directory)], prefix)}


def test_each_scenario_file_has_an_experiment_of_the_same_name():
    directory = Path(experiments.__file__).parent
    names = list_modules(directory) | list_modules(directory / "library", "library.")
    assert names - {"library", *SUPPORT_PACKAGES} == set(map(get_experiment_name, SCENARIO_FILES))


def test_registry_lists_each_scenario_function_once():
    functions = [
        node.name
        for path in SCENARIO_FILES
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test_")
    ]
    assert sorted(functions) == sorted(f"test_{key}" for key in Scenario)


def test_each_experiment_has_a_registered_section():
    for name in map(get_experiment_name, SCENARIO_FILES):
        assert any(f"{entry.module}.".startswith(f"{name}.") for entry in SECTIONS), name


def test_registry_lists_each_section_function_once():
    directory = Path(experiments.__file__).parent
    functions = [
        (".".join(path.relative_to(directory).with_suffix("").parts), node.name)
        for path in directory.rglob("*.py")
        for node in ast.parse(path.read_text("utf-8")).body
        if isinstance(node, ast.FunctionDef) and node.name.endswith("_section")
    ]
    assert sorted(functions) == sorted((entry.module, entry.function) for entry in SECTIONS)


def test_chart_names_are_unique():
    assert len(CHART_NAMES) == len(set(CHART_NAMES))
