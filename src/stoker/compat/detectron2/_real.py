"""Finds the real Detectron2, if there is one."""

import importlib
import importlib.util
from typing import Any


def real(module: str) -> Any:
    """One of its modules, or None. If it is installed and fails to import, that is an error."""
    found = importlib.util.find_spec("detectron2")
    return importlib.import_module(module) if found and found.origin else None
