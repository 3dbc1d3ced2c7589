"""Lets a function take a `cfg` in place of its arguments."""

import functools
import inspect
from collections.abc import Callable
from typing import Any


def configurable(from_config: Callable[..., dict[str, Any]] | None = None) -> Callable[[Any], Any]:
    """With no function, it is for an `__init__`, whose class has `from_config`.

    Keywords that `from_config` does not take override what it returns.
    """

    def decorate(function: Callable[..., Any]) -> Any:
        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Any:
            own, given = (arguments[:0], arguments) if from_config else (arguments[:1], arguments[1:])
            if "cfg" not in keywords and not (given and _is_config(given[0])):
                return function(*arguments, **keywords)
            translate = from_config or own[0].from_config
            known = inspect.signature(translate).parameters
            takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in known.values())
            extra = {name: keywords.pop(name) for name in list(keywords) if name not in known and not takes_all}
            return function(*own, **(translate(*given, **keywords) | extra))

        return call

    return decorate


def _is_config(value: Any) -> bool:
    return any(hasattr(value, section) for section in ("INPUT", "DATASETS", "DATALOADER"))
