"""Lossless migration of runs and journals from older formats to the current one."""

from collections import defaultdict
from pathlib import Path
from statistics import median

from gdperf.errors import InputError
from gdperf.study.goals import COEFFICIENTS
from gdperf.study.results.serialization import JsonObject
from gdperf.study.solver_specs.registry import is_user_solver

FORMAT_VERSION = 4

_HOUSE_PRICES_SCENARIOS = ("house_prices", "kaggle_score", "small")
_RENAMED_SCENARIOS = {"fixed_rows": "scaling"}  # scenarios, by their names in format 1


def require_known_format(saved_format: int, path: Path) -> int:
    if saved_format > FORMAT_VERSION:
        problem = f"has format {saved_format}, newer than this gdperf's {FORMAT_VERSION}"
        raise InputError(f"{path} {problem}: upgrade it")
    return saved_format


def migrate_run(run: JsonObject, saved_format: int) -> JsonObject:
    """Return `run`, which has the keys of `Run`, in the current format."""
    measurements = _migrate_measurements(run["records"], saved_format, run["other_load"])
    if saved_format == 1:  # it stored neither the user's solvers nor why a run was partial
        user_solvers = sorted(filter(is_user_solver, {item["solver"] for item in measurements}))
        case_filter = "" if run["complete"] else "a partial run"
        run = run | {"own_solvers": user_solvers, "chosen": case_filter}
    return run | {"records": measurements}


def migrate_journal(
    header: JsonObject, entries: list[JsonObject], path: Path
) -> tuple[JsonObject, list[JsonObject]]:
    """Return a journal's settings and entries in the current format."""
    settings = dict(header)
    saved_format = require_known_format(settings.pop("format", 1), path)  # format 1 had no such key
    if isinstance(settings.get("rows"), int):  # before format 4, `--rows` took one value
        settings["rows"] = [settings["rows"]]
    upgraded = []
    for entry in entries:
        other_load = {entry["case"]: entry["other_load"]}
        measurements = _migrate_measurements(entry["records"], saved_format, other_load)
        upgraded.append(entry | {"records": measurements})
    return settings, upgraded


def _migrate_measurements(
    measurements: list[JsonObject], saved_format: int, other_load: dict[str, float]
) -> list[JsonObject]:
    if saved_format < 2:
        measurements = _upgrade_format_1(measurements, other_load)
    if saved_format < 3:
        measurements = list(map(_add_final_method, measurements))
    return measurements


def _add_final_method(measurement: JsonObject) -> JsonObject:
    """Parse it from `route`, which has the form "FINAL, after OTHERS (BACKEND)"."""
    final_method = measurement["route"].partition(" (")[0].partition(", after ")[0]
    return measurement | {"final_method": final_method}


def _upgrade_format_1(
    measurements: list[JsonObject], other_load: dict[str, float]
) -> list[JsonObject]:
    """Upgrade `measurements`, which must be complete cases: only one may describe a case's data.

    `other_load` maps the name of each test that produced them to its background load.
    """
    measurements = [_add_other_load(measurement, other_load) for measurement in measurements]
    cases = defaultdict(list)
    for measurement in measurements:
        cases[_build_case_key(measurement)].append(measurement)
    data = {key: _infer_dataset_info(case) for key, case in cases.items()}
    return [_upgrade_measurement(item, data[_build_case_key(item)]) for item in measurements]


def _add_other_load(measurement: JsonObject, other_load: dict[str, float]) -> JsonObject:
    """Add the scenario's median load, since format 1 does not link measurements to tests."""
    test_name = f"test_{measurement['scenario']}"
    loads = [load for name, load in other_load.items() if name.partition("[")[0] == test_name]
    return measurement | {"other_load": median(loads or [0.0])}


def _build_case_key(measurement: JsonObject) -> str:
    """Return a key that ignores `epochs`, since the points of a curve share their data."""
    case = {name: value for name, value in measurement["case"].items() if name != "epochs"}
    return f"{measurement['scenario']} {case}"


def _upgrade_measurement(measurement: JsonObject, data: JsonObject) -> JsonObject:
    extra_results = dict(measurement["facts"])
    typed_fields = {name: extra_results.pop(name, None) for name in ("rmse", "epochs")}
    scenario = _RENAMED_SCENARIOS.get(measurement["scenario"], measurement["scenario"])
    # A curve's length depended on the time limit.
    typed_fields["adaptive"] = "epochs" in measurement["case"]
    if measurement["solver"] == "loss curve":  # it was recorded as a converged fit
        extra_results.setdefault("converged", True)
    # Format 1 saved an incorrect solution's error, but no reason.
    if measurement["status"] != "right" and measurement["error"] is not None:
        reason = COEFFICIENTS.describe_violation(measurement["error"])
        typed_fields["reason"] = measurement["reason"] or reason
    return measurement | typed_fields | {"facts": extra_results, "data": data, "scenario": scenario}


def _infer_dataset_info(case: list[JsonObject]) -> JsonObject:
    """Infer the data's shape from the case's parameters, its extra results or its scenario."""
    scenario = case[0]["scenario"]
    case_values: JsonObject = {}
    for measurement in case:
        case_values |= measurement["facts"] | measurement["case"]
    m, n = case_values.get("shape") or (case_values.get("m"), case_values.get("n"))
    exponent = case_values.get("exponent")
    condition = case_values.get("condition") if exponent is None else 10.0**exponent
    if scenario == "growing_rows":
        m = 2 * case_values["n"]
    elif scenario == "digits":
        m, n = 120, 8
    elif scenario in ("predict", "table"):
        n = 50
    source = case_values.get("source") if scenario in _HOUSE_PRICES_SCENARIOS else "synthetic"
    return {"source": source, "m": m, "n": n, "condition": condition}
