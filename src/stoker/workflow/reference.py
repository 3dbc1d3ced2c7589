"""A workflow's options and the command's flags: as text, as a page, and as a form that composes the command."""

import dataclasses
import inspect
import json
import shlex
from collections.abc import Iterator, Sequence
from html import escape
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from stoker.core.errors import printable
from stoker.workflow._config import plain, resolve
from stoker.workflow._schema import Option, Schema
from stoker.workflow.request import load_workflow


class Flag(NamedTuple):
    names: tuple[str, ...]
    help: str
    is_switch: bool
    choices: tuple[str, ...]


def as_text(workflow: str) -> str:
    options = Schema(load_workflow(workflow).Config).options.values()
    lines = [
        "The workflow's options, to give as key=value or in a config file:"
        if options
        else "The workflow has no options."
    ]
    for option in options:
        lines.append(f"  {option.key}={_shown(option.default)}  ({option.type_name})")
        lines += [f"      {about}"] if (about := _about(option)) else []
    return "\n".join(map(printable, lines))


def as_page(workflow: str | None, flags: Sequence[Flag]) -> str:
    kind = load_workflow(workflow) if workflow else None
    about = inspect.cleandoc(kind.__doc__ or "") if kind else ""
    options = list(Schema(kind.Config).options.values()) if kind else []
    rows = [(o.key, o.type_name, _shown(o.default), _about(o)) for o in options]
    body = _table("Options", ("Key", "Type", "Default", ""), rows)
    body += _table("Flags", ("Flag", ""), [(", ".join(f.names), " ".join([f.help, *f.choices])) for f in flags])
    return _document(workflow, f"<p>{escape(about)}</p>{body}")


def as_form(workflow: str, file: Path | None, overrides: Sequence[str], flags: Sequence[Flag]) -> str:
    """Its fields start with the values that the config file and the overrides give."""
    schema = Schema(load_workflow(workflow).Config)
    options, values = list(schema.options.values()), resolve(schema, {}, file, overrides)
    command = ["stoker", "run", workflow, *([str(file)] if file else []), *overrides]
    script = resources.files(__package__).joinpath("form.js").read_text()
    start = escape(shlex.join(command))
    rows = "".join(_option_inputs(options, values)), "".join(_flag_inputs(flags))
    return _document(
        workflow,
        f'<header><output id="command" data-start="{start}"></output><button id="copy">Copy</button></header>'
        f"<form><h2>Options</h2><table>{rows[0]}</table><h2>Flags</h2><table>{rows[1]}</table></form>"
        f"<script>{script}</script>",
    )


def _option_inputs(options: Sequence[Option], values: dict[str, Any]) -> Iterator[str]:
    for option in options:
        now = "" if values[option.key] is dataclasses.MISSING else _shown(values[option.key])
        choices = [_shown(value) for value in option.values]
        yield _row(option.key, "option", now, choices, f"{option.type_name}. {_about(option)}")


def _flag_inputs(flags: Sequence[Flag]) -> Iterator[str]:
    for flag in flags:
        yield _row(flag.names[0], "switch" if flag.is_switch else "flag", "", flag.choices, flag.help)


def _row(name: str, kind: str, value: str, choices: Sequence[str], about: str) -> str:
    name = escape(name)
    marks = f'id="field:{name}" name="{name}" data-kind="{kind}" data-was="{escape(value)}"'
    if kind == "switch":
        field = f'<input type="checkbox" {marks}>'
    elif choices:
        listed = (
            f'<option value="{escape(c)}"{" selected" * (c == value)}>{escape(c)}</option>'
            for c in dict.fromkeys([value, *choices])
        )
        field = f"<select {marks}>{''.join(listed)}</select>"
    else:
        field = f'<input {marks} value="{escape(value)}" spellcheck="false">'
    return f'<tr><td><label for="field:{name}">{name}</label></td><td>{field}</td><td>{escape(about)}</td></tr>'


def _shown(value: Any) -> str:
    """As it would be typed."""
    if value is dataclasses.MISSING:
        return "REQUIRED"
    return text if isinstance(text := plain(value), str) else json.dumps(text, ensure_ascii=False)


def _about(option: Option) -> str:
    if not option.search:
        return option.help
    return f"{option.help.rstrip('.')}. Searched {option.search}.".removeprefix(". ")


def _table(heading: str, columns: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    lines = [
        "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row)
        for tag, row in [("th", columns), *(("td", r) for r in rows)]
    ]
    return f"<h2>{heading}</h2><table>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _document(workflow: str | None, body: str) -> str:
    title = f"stoker run {workflow or ''}".strip()
    style = resources.files(__package__).joinpath("page.css").read_text()
    page = (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><title>{escape(title)}</title>'
        f'<meta name="viewport" content="width=device-width"><style>{style}</style></head>'
        f"<body><h1>{escape(title)}</h1>{body}</body></html>\n"
    )
    return page.encode("ascii", "xmlcharrefreplace").decode()
