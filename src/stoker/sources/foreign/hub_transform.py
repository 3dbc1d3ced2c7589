"""Recognises the usual functions for `with_transform`, which put each image of a batch through one transform."""

from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

from stoker.core.bytecode import match, outer_value

_MOST_OTHERS = 4


class Mapped(NamedTuple):
    """What a function makes of the columns."""

    column: str  # of the images
    field: str  # that they become
    transform: Any
    gets_rgb: bool
    others: dict[str, str]  # each further field's column


def mapping_of(function: Any, columns: list[str]) -> Mapped | None:
    """None if the function does anything else, or leaves the images among the fields as well."""
    for converts, is_nested in product((True, False), repeat=2):
        argument = '_one.convert("RGB")' if converts else "_one"
        for body in _bodies(f'[_transform({argument}) for _one in _batch["_column"]]'):
            pattern = f"def outer(_transform):\n def f(_batch): {body}" if is_nested else f"def f(_batch): {body}"
            if (names := match(function, pattern)) is None:
                continue
            column, field, transform = names["_column"], names["_field"], outer_value(function, names["_transform"])
            if "return _batch" in body:
                others = {name: name for name in columns if name not in (column, field)}
                is_sound = ("del " in body) == (column != field)
            else:
                others = {names[f"_name{n}"]: names[f"_of{n}"] for n in range(body.count("_name"))}
                is_sound = field not in others and set(others.values()) <= set(columns) - {column}
            is_sound &= callable(transform) and names.get("_made") != names["_batch"]
            return Mapped(column, field, transform, converts, others) if is_sound else None
    return None


def _bodies(made: str) -> Iterator[str]:
    for before, value in (("", made), (f"_made = {made}; ", "_made")):
        yield f'{before}_batch["_field"] = {value}; return _batch'
        yield f'{before}_batch["_field"] = {value}; del _batch["_column"]; return _batch'
        for count in range(_MOST_OTHERS + 1):
            others = "".join(f', "_name{n}": _batch["_of{n}"]' for n in range(count))
            yield f'{before}return {{"_field": {value}{others}}}'
