"""Draws a workflow's loaders: their sources, their ops in fused stages, and their batches' shapes."""

import itertools
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from stoker.core.errors import ConfigError, StokerError, printable
from stoker.loader.loader import stages_of
from stoker.workflow._results import write_text

_PICTURES = (".svg", ".png", ".pdf")


def check_graph_file(path: Path) -> None:
    if path.suffix.lower() not in (".dot", ".gv", *_PICTURES):
        raise ConfigError(printable(f"{path} must end in .dot, .svg, .png or .pdf."))
    if path.suffix.lower() in _PICTURES and not shutil.which("dot"):
        raise ConfigError(printable(f"{path} needs Graphviz's dot, which is not installed. A .dot file does not."))


def write_graph(path: Path, workflow: Any, loaders: list[Any]) -> None:
    names = {id(value): name for name, value in (vars(workflow) | workflow._kept.current()).items()}
    lines = ["digraph workflow {", '  node [shape=box, fontname="sans-serif"]; graph [fontname="sans-serif"];']
    lines.append(f"  workflow [shape=ellipse, label={_label(type(workflow).__name__)}];")
    for number, loader in enumerate(loaders):
        lines += _loader_lines(f"n{number}_", names.get(id(loader), f"loader {number + 1}"), loader)
    text = "\n".join([*lines, "}\n"])
    if path.suffix.lower() not in _PICTURES:
        write_text(path, text)
        return
    made = subprocess.run(["dot", f"-T{path.suffix[1:].lower()}"], input=text.encode(), capture_output=True)
    if made.returncode:
        raise StokerError(printable(f"Graphviz could not draw {path}: {made.stderr.decode(errors='replace')}"))
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(made.stdout)


def _loader_lines(prefix: str, name: str, loader: Any) -> Iterator[str]:
    source, order, *_ = loader.explain().splitlines()
    chain = [f"{prefix}source"]
    own_name = [repr(loader.dataset)] if type(loader.dataset).__module__.partition(".")[0] == "stoker" else []
    yield f"  {chain[0]} [shape=cylinder, label={_label(source, *own_name, *order.split('; '))}];"
    for stage, (where, members) in enumerate(itertools.groupby(stages_of(loader), lambda op: op[0])):
        yield f"  subgraph cluster_{prefix}{stage} {{ label={_label(where)}; style=rounded; labeljust=l;"
        for _, text in members:
            chain.append(f"{prefix}{len(chain)}")
            yield f"    {chain[-1]} [label={_label(*text)}];"
        yield "  }"
    try:
        fields = [f"{spec.name}: {spec.dtype} {list(spec.shape)} {spec.layout or ''}" for spec in loader.spec.values()]
    except StokerError as error:
        fields = [f"The shapes are unknown: {error}"]
    yield f"  {prefix}batch [shape=note, label={_label(name, *fields)}];"
    yield f"  {' -> '.join(chain)} -> {prefix}batch -> workflow;"


def _label(*lines: str) -> str:
    """Graphviz gives a meaning to backslashes and to HTML's entities."""
    escaped = (printable(line[:160]).replace("\\", "\\\\").replace('"', '\\"').replace("&", "&amp;") for line in lines)
    return '"' + "\\n".join(escaped) + '"'
