"""Reads a prototxt into a tree with line numbers. No schema is needed, so the layers of any fork can be passed over."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

from stoker.core.errors import ConfigError, FormatError, printable, warn
from stoker.core.extras import optional
from stoker.sources.text import at_line, guess_encoding, numbered_lines
from stoker.storage.location import Location

text_format = optional("google.protobuf.text_format", "caffe", "A prototxt")

T = TypeVar("T", int, float, bool, str)

_DEEPEST, _LARGEST = 32, 64 << 20
_CLOSERS = {"{": "}", "<": ">"}


@dataclass
class Message:
    file: Location
    line: int
    fields: dict[str, list[Any]] = field(default_factory=dict)  # each value is a Message or a _Scalar

    def __contains__(self, name: str) -> bool:
        return name in self.fields

    def all(self, name: str, kind: type[T]) -> list[T]:
        values = []
        for value in self.fields.get(name, ()):
            try:
                values.append(_PARSERS[kind](value.text))
            except (ValueError, AttributeError):
                wanted = {int: "a whole number of at least 0", float: "a number", bool: "true or false", str: "text"}
                raise at_line(self.file, value.line, f"{name} takes {wanted[kind]}.") from None
        return values

    def get(self, name: str, default: T) -> T:
        """Of the default's type."""
        self._check_single(name)
        return next(iter(self.all(name, type(default))), default)

    def children(self, name: str) -> list["Message"]:
        for value in self.fields.get(name, ()):
            if not isinstance(value, Message):
                raise at_line(self.file, value.line, f"{name} takes fields in braces.")
        return self.fields.get(name, [])

    def child(self, name: str) -> "Message":
        """An empty one if it is absent."""
        self._check_single(name)
        return next(iter(self.children(name)), Message(self.file, self.line))

    def allow(self, what: str, known: Collection[str], ignored: Collection[str] = ()) -> None:
        """Refuses any other field. Those that Caffe itself ignores draw a warning."""
        for name, values in self.fields.items():
            if name in ignored:
                warn(f"{self.file}, line {values[0].line}: {name} in {what} has no effect, as in Caffe.")
            elif name not in known:
                raise self.error(f"{name} in {what} is not supported; there are {', '.join(known)}", values[0].line)

    def error(self, problem: str, line: int | None = None) -> ConfigError:
        return ConfigError(printable(f"{self.file}, line {line or self.line}: {problem}."))

    def _check_single(self, name: str) -> None:
        if len(values := self.fields.get(name, [])) > 1:
            raise at_line(self.file, values[1].line, f"{name} is given twice.")


@dataclass(frozen=True)
class _Scalar:
    text: str
    line: int


def read_prototxt(file: Location) -> Message:
    encoding = guess_encoding(file)
    if encoding is None or file.size > _LARGEST:
        raise FormatError(f"{file} is not a prototxt: it is binary, or above the limit of 64 MiB.")
    lines = dict(numbered_lines(file, encoding))
    try:
        return _Parser(file, [lines.get(number, "") for number in range(1, max(lines, default=0) + 1)]).message("", 0)
    except text_format.ParseError as error:
        raise at_line(file, error.GetLine() or len(lines), str(error).partition(" : ")[2][:200]) from None


class _Parser:
    def __init__(self, file: Location, lines: list[str]) -> None:
        self._file, self._line = file, 0
        self._tokens: Any = text_format.Tokenizer(self._counted(lines))

    def message(self, closer: str, depth: int) -> Message:
        tokens, message = self._tokens, Message(self._file, self._line)
        if depth > _DEEPEST:
            raise at_line(self._file, self._line, f"the braces are nested more than {_DEEPEST} deep.")
        while not (tokens.TryConsume(closer) if closer else tokens.AtEnd()):
            if tokens.AtEnd():
                raise at_line(self._file, message.line, "this brace is never closed.")
            values = message.fields.setdefault(tokens.ConsumeIdentifier(), [])
            tokens.TryConsume(":")
            if tokens.TryConsume("["):
                while not tokens.TryConsume("]"):
                    values.append(self._value(depth))
                    tokens.TryConsume(",")
            else:
                values.append(self._value(depth))
            if not tokens.TryConsume(","):
                tokens.TryConsume(";")
        return message

    def _value(self, depth: int) -> Message | _Scalar:
        tokens, line, token = self._tokens, self._line, self._tokens.token
        if token[:1] in ("'", '"'):
            return _Scalar(tokens.ConsumeString(), line)
        if token not in _CLOSERS and not any(character.isalnum() for character in token):
            raise at_line(self._file, line, f"a value is missing before {token!r}.")
        tokens.NextToken()
        if token not in _CLOSERS:
            return _Scalar(token, line)
        message = self.message(_CLOSERS[token], depth + 1)
        message.line = line
        return message

    def _counted(self, lines: list[str]) -> Any:
        for self._line, text in enumerate(lines, 1):
            yield text


_PARSERS: dict[type, Any] = {
    int: text_format.ParseInteger,
    float: text_format.ParseFloat,
    bool: text_format.ParseBool,
    str: str,
}
