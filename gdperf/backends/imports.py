"""Access to libraries that are slow to import, and matter only if the caller has imported them."""

import importlib
import sys
from types import ModuleType


def get_imported_module(name: str) -> ModuleType | None:
    """Return the module if its import has started, and otherwise None.

    `sys.modules` holds a module from the start of its import. `import_module` waits until another
    thread has finished that import, so the result is fully initialized.
    """
    return None if sys.modules.get(name) is None else importlib.import_module(name)
