"""Reads a Python layer's `param_str` as JSON, a Python dict or a YAML fragment. Nothing is evaluated."""

import ast
import contextlib
import json
import re
from typing import Any

from stoker.core.errors import ConfigError, printable
from stoker.core.extras import optional

_LONGEST = 10_000


def parse_settings(text: str) -> dict[str, Any]:
    if len(text) > _LONGEST:
        raise ConfigError(f"param_str is above the limit of {_LONGEST:,} characters.")
    text, yaml = text.strip(), optional("yaml", "caffe", "A param_str")
    braced = text if text.startswith("{") else f"{{{text}}}"
    faults = (ValueError, SyntaxError, TypeError, RecursionError, yaml.YAMLError)
    for parse, form in (
        (json.loads, braced),
        (ast.literal_eval, braced),
        (yaml.safe_load, text),
        (yaml.safe_load, braced),
    ):
        with contextlib.suppress(*faults):
            settings = parse(form)
            # In braces YAML takes any word for a key, which would hide a slip such as `a=1`.
            if isinstance(settings, dict) and all(isinstance(k, str) and re.fullmatch(r"\w+", k) for k in settings):
                return settings
    raise ConfigError(printable(f"param_str {text!r:.300} is neither JSON, a Python dict nor YAML with plain keys."))
