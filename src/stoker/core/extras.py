"""Imports what only some features need."""

import importlib
from typing import Any

from stoker.core.errors import ConfigError


def optional(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f'{purpose} needs {module}, from the extra "{extra}": pip install "stoker[{extra}]"'
        ) from error
