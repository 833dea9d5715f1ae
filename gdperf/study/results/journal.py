"""The journal of a run in progress: one JSON line of settings, then one per finished test."""

import json
import logging
import os
import time
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Self

from gdperf.errors import InputError
from gdperf.files import attribute_errors_to, write_atomically
from gdperf.study.results.measurement import Measurement
from gdperf.study.results.migrations import FORMAT_VERSION, migrate_journal
from gdperf.study.results.run import Run
from gdperf.study.results.serialization import Key, decode_dataclass, encode_dataclass

_log = logging.getLogger("gdperf")


@dataclass(frozen=True)
class JournalEntry:
    """The results of one test."""

    measurements: Annotated[list[Measurement], Key("records")]
    other_load: Annotated[float, Key("other_load")]
    seconds: Annotated[float, Key("seconds")] = 0.0
    peak_memory: Annotated[float, Key("peak_memory")] = 0.0


class Journal:
    def __init__(self, path: Path, settings: dict[str, Any]) -> None:
        self.path, self.settings = path, settings
        self.entries: dict[str, JournalEntry] = {}
        self.modified_time = time.time()

    @classmethod
    def start_run(cls, results_directory: Path, settings: dict[str, Any]) -> Self:
        suffix = os.urandom(4).hex()  # not the PID, which runs in two containers may share
        name = f"{time.strftime('%Y%m%d-%H%M%S')}-{suffix}.journal"
        return cls(results_directory / name, settings)

    @classmethod
    def read_file(cls, path: Path) -> Self:
        content = path.read_bytes()
        # A killed process may have truncated the last line.
        complete_lines = content[: content.rfind(b"\n") + 1]
        try:
            header, *lines = map(json.loads, complete_lines.splitlines())
            settings, lines = migrate_journal(header, lines, path)
            if not {"profile", "solver", "machine"} <= settings.keys():
                raise ValueError("it does not begin with a run's settings")
            self = cls(path, settings)
            self.modified_time = path.stat().st_mtime
            for line in lines:
                test_name = line.pop("case")
                self.entries[test_name] = decode_dataclass(JournalEntry, line)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(f"{path} is damaged, or is not gdperf's journal ({error})") from None
        return self

    @classmethod
    def resume_run(cls, results_directory: Path) -> Self:
        """Open the latest readable journal, and rewrite it so that lines can be appended."""
        for path in sorted(results_directory.glob("*.journal"), reverse=True):
            try:
                self = cls.read_file(path)
            except (InputError, OSError) as error:
                _log.warning("Skipped: %s", error)
                continue
            lines = [_encode_entry(test_name, entry) for test_name, entry in self.entries.items()]
            with write_atomically(path) as temporary_path:
                temporary_path.write_bytes(b"".join([self._encode_header(), *lines]))
            return self
        raise InputError(f"there is no unfinished run in {results_directory} to resume")

    def add_entry(self, test_name: str, entry: JournalEntry) -> None:
        """Append `entry`. It is kept in `entries` if the write fails, so the run can be saved."""
        line = _encode_entry(test_name, entry)  # raises first if the entry is not serializable
        self.entries[test_name] = entry
        self.modified_time = time.time()
        header = b"" if self.path.exists() else self._encode_header()
        with attribute_errors_to(self.path):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("ab") as file:
                file.write(header + line)
                file.flush()
                os.fsync(file.fileno())

    def to_run(self) -> Run:
        """Return the entries so far as an unfinished, incomplete run."""
        entries = self.entries
        modified_at = datetime.fromtimestamp(self.modified_time, UTC)
        return Run(
            measurements=[item for entry in entries.values() for item in entry.measurements],
            machine=self.settings["machine"],
            profile=self.settings["profile"],
            complete=False,
            date=modified_at.isoformat(timespec="seconds"),
            commit={"id": None, "dirty": None},
            other_load={test_name: entry.other_load for test_name, entry in entries.items()},
            only=self.settings.get("only", []),
            user_solvers=self.settings["solver"],
            case_filter=self.settings.get("chosen", ""),
            unfinished=True,
            peak_memory=max((entry.peak_memory for entry in entries.values()), default=0) or None,
            test_seconds={name: entry.seconds for name, entry in entries.items() if entry.seconds},
            label=self.settings.get("label") or "",
            path=self.path,
        )

    def _encode_header(self) -> bytes:
        return _encode_line({"format": FORMAT_VERSION, **self.settings})


def _encode_entry(test_name: str, entry: JournalEntry) -> bytes:
    return _encode_line({"case": test_name, **encode_dataclass(entry)})


def _encode_line(fields: dict[str, Any]) -> bytes:
    return json.dumps(fields, allow_nan=False).encode() + b"\n"
