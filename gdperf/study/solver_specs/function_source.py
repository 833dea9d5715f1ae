"""Converts a function to a script, with the imports that it uses and its settings as literals."""

import ast
import inspect
import re
from collections.abc import Callable, Mapping
from functools import cache
from textwrap import dedent
from typing import NamedTuple


class FunctionSource(NamedTuple):
    imported_names: list[str]  # the module's imports that the body uses
    import_lines: list[str]
    body: str  # without the final `return`


@cache
def parse_function(function: Callable[..., object]) -> FunctionSource:
    """Parse a module-level function whose only `return` is its last statement."""
    module_lines, _ = inspect.findsource(function)
    nodes = ast.parse("".join(module_lines)).body
    definitions = {node.name: node for node in nodes if isinstance(node, ast.FunctionDef)}
    *statements, return_statement = definitions[function.__name__].body
    body = dedent("".join(module_lines[statements[0].lineno - 1 : return_statement.lineno - 1]))
    used_names = {node.id for node in ast.walk(ast.parse(body)) if isinstance(node, ast.Name)}

    imported_names = []
    aliases_by_prefix: dict[str, list[str]] = {}
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        prefix = "import" if isinstance(node, ast.Import) else f"from {node.module} import"
        for alias in node.names:
            if (name := alias.asname or alias.name.partition(".")[0]) in used_names:
                imported_names.append(name)
                aliases_by_prefix.setdefault(prefix, []).append(ast.unparse(alias))
    import_lines = [f"{prefix} {', '.join(names)}" for prefix, names in aliases_by_prefix.items()]
    return FunctionSource(imported_names, import_lines, body.rstrip())


def render_script(function: Callable[..., object], settings: Mapping[str, object]) -> str:
    """Return a script that does what `function(X, y, **settings)` does, given X and y.

    A parameter that has a default and is not in `settings` is omitted. The body may use one only as
    `parameter or FALLBACK`, or in a keyword argument that then equals the callee's default.
    """
    _, import_lines, body = parse_function(function)
    for name in inspect.getfullargspec(function).kwonlydefaults or {}:
        if name not in settings:
            usage = f"{name} or " if f"{name} or " in body else rf" \w+={name}\b[^,]*,"
            body = re.sub(usage, "", body)
    for name, value in settings.items():
        literal = format(value, ".1e" if name == "tol" else "")  # a tolerance has two digits
        body = re.sub(rf"\b{name}\b(?!=)", literal, body)
    return "\n".join([*import_lines, body])
