"""Reads the timings of a JSON file that pytest-benchmark wrote without gdperf."""

from pathlib import Path

from gdperf.study.results.run import Run
from gdperf.study.results.serialization import JsonObject, decode_dataclass

_PLAIN_PROFILE = "pytest-benchmark"


def is_plain_run(run: Run) -> bool:
    """Return whether `run` has only timings, so that its status "right" was never validated."""
    return run.profile == _PLAIN_PROFILE


def decode_plain_run(document: JsonObject, path: Path) -> Run:
    """Return a run in which each benchmark is a solver with one case.

    The parameters of one test are not pooled as a solver's cases, since they may select unrelated
    implementations.
    """
    commit = document.get("commit_info") or {}
    run = decode_dataclass(
        Run,
        {
            "records": list(map(_convert_benchmark, document["benchmarks"])),
            "machine_info": _flatten_machine_info(document.get("machine_info") or {}),
            "commit_info": {key: commit.get(key) for key in ("id", "dirty")},
            "datetime": document.get("datetime", ""),
            "profile": _PLAIN_PROFILE,
            "complete": False,
            "other_load": {},
        },
    )
    run.path = path
    return run


def _convert_benchmark(benchmark: JsonObject) -> JsonObject:
    name, stats = benchmark["name"], benchmark["stats"]
    # --benchmark-save omits the rounds by default. These three have the same minimum and median.
    rounds = stats.get("data") or [stats["min"], stats["median"], stats["max"]]
    # The path of the test's file, with its class if it has one.
    scenario = benchmark.get("fullname", "").removesuffix(name).removesuffix("::")
    return {"solver": name, "scenario": scenario, "status": "right", "rounds": rounds}


def _flatten_machine_info(machine_info: JsonObject) -> JsonObject:
    cpu = machine_info.get("cpu") or {}
    return {
        "cpu": cpu.get("brand_raw"),
        "cores": cpu.get("count"),
        "system": f"{machine_info.get('system')} {machine_info.get('machine')}",
        "python": machine_info.get("python_version"),
    }
