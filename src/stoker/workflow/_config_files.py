"""Reads YAML, TOML and JSON as plain data. Nothing is evaluated, and no key is silently overwritten."""

import itertools
import json
import re
import tomllib
from pathlib import Path
from typing import Any

from stoker.core.errors import ConfigError, printable
from stoker.core.extras import optional
from stoker.sources.formats import naming_faults
from stoker.sources.text import guess_encoding
from stoker.storage.location import Location

_LARGEST, _MOST_VALUES = 4 << 20, 200_000
_TAGS = {f"tag:yaml.org,2002:{name}" for name in "str int float bool null seq map merge timestamp value".split()}


class Bare(str):
    """YAML's or the command line's text without quotes. Its option's type decides what it is: `no`, `010`, `1e-3`."""

    __slots__ = ()

    def guess(self) -> Any:
        """As YAML 1.2 reads it."""
        if self.lower() in (words := {"": None, "~": None, "null": None, "none": None, "true": True, "false": False}):
            return words[self.lower()]
        if re.fullmatch(r"[-+]?[0-9]{1,100}", self):
            return int(self)
        if re.fullmatch(r"[-+]?\.inf|\.nan", self.lower()):
            return float(self.replace(".", ""))
        return float(self) if re.fullmatch(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?", self) else str(self)


class Key(str):
    line: int


def read_config(path: Path) -> dict[str, Any]:
    with naming_faults(path), open(path, "rb") as file:
        content = file.read(_LARGEST + 1)
        encoding = guess_encoding(Location(str(path))) if path.is_file() else None
    if len(content) > _LARGEST:
        raise ConfigError(printable(f"{path} is above the limit of 4 MiB."))
    kind = path.suffix.lower()
    try:
        if kind not in (".yaml", ".yml", ".toml", ".json"):
            raise ValueError("a config is a .yaml, .toml or .json file")
        text = content.decode(encoding or "utf-8").lstrip("\ufeff").rstrip("\x1a")
        if kind == ".json":
            values = json.loads(text, object_pairs_hook=_without_repeats)
        else:
            values = (
                tomllib.loads(text.replace("\r\n", "\n").replace("\r", "\n")) if kind == ".toml" else parse_yaml(text)
            )
    except UnicodeError as error:
        line = content[: getattr(error, "start", 0)].count(b"\n") + 1
        raise ConfigError(printable(f"{path}, line {line}: the text is not UTF-8. Save it as that.")) from None
    except (ValueError, RecursionError) as error:
        cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
        raise ConfigError(printable(f"{path}: {cause}.")) from None
    if values != "" and not isinstance(values, dict):
        raise ConfigError(printable(f"{path} must map keys to values, and it holds {values!r:.100}."))
    return values or {}


def parse_yaml(text: str) -> Any:
    """Raises `ValueError`."""
    yaml, count = optional("yaml", "workflow", "A workflow"), itertools.count()

    def plain(node: Any) -> Any:
        line = node.start_mark.line + 1
        if next(count) > _MOST_VALUES:
            raise ValueError(f"with its aliases it is above the limit of {_MOST_VALUES:,} values")
        if node.tag not in _TAGS:
            raise ValueError(f"line {line}: the tag {node.tag} is not plain data")
        if node.id != "mapping":
            return list(map(plain, node.value)) if node.id == "sequence" else (str if node.style else Bare)(node.value)
        merged, pairs = dict[str, Any](), list[tuple[str, Any]]()
        for name, value in node.value:
            if name.id != "scalar":
                raise ValueError(f"line {line}: a key must be a word")
            if name.value != "<<":
                pairs.append((key := Key(name.value), plain(value)))
                key.line = name.start_mark.line + 1
                continue
            for part in reversed(value.value if value.id == "sequence" else [value]):
                merged |= dict(plain(part))
        return merged | _without_repeats(pairs)

    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise ValueError(f"line {mark.line + 1}: {error.problem}" if mark else str(error).splitlines()[0]) from None
    return Bare("") if root is None else plain(root)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = {}
    for key, value in pairs:
        if key in values:
            raise ValueError(f"{f'line {key.line}: ' if isinstance(key, Key) else ''}the key {key!r} is there twice")
        values[key] = value
    return values
