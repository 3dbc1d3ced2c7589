"""A workflow's final config: its class's defaults, then a snapshot's values, then a file's, then overrides."""

import contextlib
import dataclasses
import difflib
import enum
import json
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from stoker.core.errors import ConfigError, printable, warn
from stoker.core.extras import optional
from stoker.workflow._config_files import Bare, Key, parse_yaml, read_config
from stoker.workflow._schema import Option, Schema

Values = dict[str, Any]  # by dotted key


def resolve(schema: Schema, stored: Mapping[str, Any], file: Path | None, overrides: Sequence[str]) -> Values:
    """`stored` is what `changed` gave in another process."""
    values = {key: option.default for key, option in schema.options.items()}
    for key, value in stored.items():
        if key not in values:
            warn(f"The stored config has {key}, and the workflow no longer does.")
        elif value != plain(values[key]):
            values[key] = _typed(schema.options[key], value, "the stored config")
    if file is not None:
        seen = set()
        for key, value, place in _leaves(schema, read_config(file), "", str(file)):
            if key in seen:
                raise ConfigError(printable(f"{place}: {key} is set twice."))
            seen.add(key)
            _set(schema, values, key, value, place)
    for text in overrides:
        key, equals, value = text.partition("=")
        if not equals:
            raise ConfigError(printable(f"{text!r} is no key=value. A config file comes first, and only one."))
        _set(schema, values, key.strip(), _override(schema.options.get(key.strip()), value), "the command line")
    return values


def check_complete(values: Values) -> None:
    if missing := [key for key, value in values.items() if value is dataclasses.MISSING]:
        raise ConfigError(f"{missing[0]} has no default. Give {missing[0]}=VALUE.")


def plain(value: Any) -> Any:
    """As JSON holds it."""
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [plain(item) for item in (value if isinstance(value, Sequence) else sorted(value, key=repr))]
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if callable(value) and hasattr(value, "__qualname__"):
        return f"{value.__module__}.{value.__qualname__}"
    return plain(value.tolist()) if hasattr(value, "tolist") else str(value)


def as_yaml(values: Mapping[str, Any], unicode: bool = True) -> str:
    """A config file that gives these values."""
    tree: dict[str, Any] = {}
    for key, value in values.items():
        *groups, name = key.split(".")
        branch = tree
        for group in groups:
            branch = branch.setdefault(group, {})
        branch[name] = plain(value)
    yaml = optional("yaml", "workflow", "A workflow")

    def text(dumper: Any, value: str) -> Any:
        return dumper.represent_scalar("tag:yaml.org,2002:str", value, None if Bare(value).guess() == value else "'")

    dumper: Any = type("Dumper", (yaml.SafeDumper,), {})
    dumper.add_representer(str, text)
    return str(yaml.dump(tree, Dumper=dumper, sort_keys=False, allow_unicode=unicode))


def _leaves(schema: Schema, tree: Mapping[str, Any], prefix: str, file: str) -> Iterator[tuple[str, Any, str]]:
    for name, value in tree.items():
        if schema.is_group(key := prefix + name) and (isinstance(value, Mapping) or value == Bare("")):
            yield from _leaves(schema, value or {}, f"{key}.", file)
        else:
            yield key, value, f"{file}, line {name.line}" if isinstance(name, Key) else file


def _override(option: Option | None, text: str) -> Any:
    """Text is itself, unless it is meant for a list or a mapping."""
    if option and (option.hint in (str, Path) or not _may_be_several(option.hint)):
        return text if option.hint in (str, Path) else Bare(text)
    if text.startswith("(") and text.endswith(")"):
        text = f"[{text[1:-1]}]"
    with contextlib.suppress(ValueError, RecursionError):
        if text.startswith(("[", "{", '"', "'")):
            return parse_yaml(text)
        if option and typing.get_origin(option.hint) in (list, tuple, set, Sequence):
            return parse_yaml(f"[{text}]")
    return Bare(text)


def _may_be_several(hint: Any) -> bool:
    kind = typing.get_origin(hint) or hint
    is_container = isinstance(kind, type) and issubclass(kind, Mapping | Sequence | set) and kind is not str
    return (
        hint is Any
        or is_container
        or dataclasses.is_dataclass(kind)
        or any(map(_may_be_several, typing.get_args(hint)))
    )


def _set(schema: Schema, values: Values, key: str, value: Any, place: str) -> None:
    holder, _, name = key.rpartition(".")
    if key in values:
        values[key] = (
            values[key]
            if value == plain(values[key]) and not isinstance(value, int | float)
            else _typed(schema.options[key], value, place)
        )
    elif isinstance(values.get(holder), Mapping):
        values[holder] = _typed(schema.options[holder], plain(values[holder]) | {name: value}, place)
    elif schema.is_group(key):
        inside = [option for option in values if option.startswith(f"{key}.")]
        raise ConfigError(printable(f"{place}: {key} is a group of options, such as {', '.join(inside[:3])}."))
    else:
        names = {part.rsplit(".", back)[0] for part in values for back in range(part.count(".") + 1)}
        nearest = max(sorted(names), key=lambda known: _likeness(key[:200].lower(), known.lower()), default=None)
        hint = f"Did you mean {nearest}?" if nearest else "The workflow has no options."
        raise ConfigError(printable(f"{place}: there is no option {key!r:.200}. {hint}"))


def _likeness(given: str, known: str) -> float:
    whole, last = (difflib.SequenceMatcher(None, given, name).ratio() for name in (known, known.rpartition(".")[2]))
    return max(whole, last - 0.01)


def _typed(option: Option, value: Any, place: str) -> Any:
    pydantic = optional("pydantic", "workflow", "A workflow")
    if isinstance(option.hint, enum.EnumMeta) and isinstance(value, str) and value in option.hint.__members__:
        return option.hint.__members__[value]
    adapter = pydantic.TypeAdapter(option.hint, config={"extra": "forbid", "arbitrary_types_allowed": True})
    try:
        try:
            return adapter.validate_json(json.dumps(_mapped(value, Bare.guess), default=str), strict=True)
        except pydantic.ValidationError:
            if _is_text(value) and value != Bare(""):
                return adapter.validate_python(_mapped(value, str))
            raise
    except pydantic.ValidationError as error:
        [problem, *_], words = error.errors(), list(map(str, map(plain, option.values)))
    near = [word for word in words if isinstance(value, str) and _likeness(value[:200].lower(), word.lower()) >= 0.6]
    near.sort(key=lambda word: -_likeness(value[:200].lower(), word.lower()))
    detail = f" Did you mean {near[0]}?" if near else ""
    if isinstance(value, list | dict) and problem["loc"]:
        detail = f" At {'.'.join(map(str, problem['loc']))}: {problem['msg']}."
    raise ConfigError(printable(f"{place}: {option.key} must be {option.type_name}, not {value!r:.200}.{detail}"))


def _mapped(value: Any, function: Callable[[Bare], Any]) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _mapped(item, function) for key, item in value.items()}
    if isinstance(value, list):
        return [_mapped(item, function) for item in value]
    return function(value) if isinstance(value, Bare) else value


def _is_text(value: Any) -> bool:
    """Whether some of it has no type of its own."""
    found: list[Bare] = []
    _mapped(value, found.append)
    return bool(found)
