"""Makes a worker process import a user's solver from an exported revision.

An editable install points at the working tree, through `sys.path` or through an import hook, and
an ordinary install holds some other version. Either would make both revisions time the same code.
"""

import os
import site
import sys
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import cache
from importlib.machinery import ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from gdperf.errors import InputError
from gdperf.study.harness.user_functions import validate_solver_type
from gdperf.study.solver_specs.snippets import load_user_solver


@dataclass(frozen=True)
class RevisionSolver:
    """A solver's name and revision. A worker that unpickles it gets the solver itself."""

    name: str  # module:name
    repository: Path
    export_directory: Path
    working_directory: Path  # relative to either of those

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_revision_solver, astuple(self)


@cache
def _load_revision_solver(
    name: str, repository: Path, export_directory: Path, working_directory: Path
) -> Any:
    finder = _RevisionFinder(repository, export_directory)
    current_directory = export_directory / working_directory
    roots = [
        directory / layout
        for directory in (current_directory, export_directory)
        for layout in ("", "src")
    ]
    other_paths = [finder.map_path(Path(entry)) or entry for entry in sys.path]
    sys.path[:] = map(str, [*roots, *other_paths])
    sys.meta_path.insert(0, finder)
    current_directory.mkdir(parents=True, exist_ok=True)
    os.chdir(current_directory)

    solver = load_user_solver(name)
    validate_solver_type(name, solver)
    module = sys.modules[name.partition(":")[0]]
    source_path = getattr(module, "__file__", None)
    if not source_path or not Path(source_path).resolve().is_relative_to(export_directory):
        raise InputError(
            f"cannot load the solver {name} from this revision: {module.__name__} was imported "
            "from outside it. If the revision has that module, add its parent to PYTHONPATH"
        )
    return solver


@dataclass(frozen=True)
class _RevisionFinder:
    """Redirects each import that another finder would satisfy from the working tree."""

    repository: Path
    export_directory: Path

    def map_path(self, path: Path) -> Path | None:
        """Return the exported counterpart of a path in the working tree, or None for another."""
        path = path.resolve()
        # The Python environment may be inside the repository, and so may the temporary directory.
        excluded = [*site.getsitepackages(), site.getusersitepackages(), str(self.export_directory)]
        excluded.append(os.path.dirname(os.__file__))
        if any(path.is_relative_to(Path(directory).resolve()) for directory in excluded):
            return None
        if not path.is_relative_to(self.repository):
            return None
        return self.export_directory / path.relative_to(self.repository)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name.partition(".")[0] == "gdperf":  # the worker has already imported part of it
            return None
        finders = [finder for finder in sys.meta_path if not isinstance(finder, _RevisionFinder)]
        spec = next(
            filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
        )
        if spec is None or not spec.has_location or not spec.origin:
            return spec
        if (exported_path := self.map_path(Path(spec.origin))) is None:
            return spec
        if not exported_path.is_file():
            raise ModuleNotFoundError(f"this revision has no module named {name!r}", name=name)
        return spec_from_file_location(name, exported_path)
