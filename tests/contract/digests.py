"""Turns batches into one short line for each field, so that a difference shows where it lies."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np

import stoker

RECORDED = Path(__file__).with_name("digests.json")


def recorded(path=RECORDED):
    return json.loads(path.read_text())


def digest_of(program):
    """Runs a program: a loader for two epochs, and anything else that yields batches to its end."""
    made = program()
    if not isinstance(made, stoker.Loader):
        return digest(made)
    with made as loader:
        found = digest(itertools.chain(loader, loader))
        return found | {"errors": [f"{error.index} {error.op}" for error in loader.errors]}


def digest(batches):
    """For each field: its type and shape in the first batch, a hash of those in all, and a hash of the values."""
    columns, orders = defaultdict(list), []
    for batch in batches:
        fields = _fields_of(batch)
        orders.append(" ".join(fields))
        if isinstance(batch, stoker.Batch):
            fields |= {".index": batch.index, ".valid": batch.valid, ".pad": batch.pad, ".geometry": batch.geometry}
        for name, value in fields.items():
            columns[name].append(value)
    # Every batch is held until here, so a buffer that was reused too early shows too.
    found = {"batches": len(orders), "fields": " | ".join(dict.fromkeys(orders))}
    for name, values in columns.items():
        outlines, contents = zip(*map(_describe, values), strict=True)
        first = outlines[0] if len(outlines[0]) < 50 else outlines[0][:40] + "..."
        found[name] = f"{first} shapes:{_hash(' '.join(outlines).encode())[:6]} bytes:{_hash(b''.join(contents))}"
    return found


def _fields_of(batch):
    if isinstance(batch, Mapping):
        return dict(batch)
    return {f"[{i}]": value for i, value in enumerate(batch)} if isinstance(batch, tuple) else {"batch": batch}


def _describe(value):
    """A value's types and shapes as text, and its contents as bytes."""
    if isinstance(value, stoker.Geometry):
        # The matrix goes through LAPACK, whose last bit differs among CPUs. The offset keeps short fractions off a tie.
        matrix = np.floor(np.array(value.matrix, np.float64) * 1e6 + 0.318309886).astype(np.int64)
        return "G", np.array([*matrix, *value.source_size, *value.size], np.int64).tobytes()
    if isinstance(value, Mapping):
        outline, content = _describe(list(value.values()))
        return f"{{{','.join(value)}}}{outline}", content
    if isinstance(value, list | tuple):
        parts = [_describe(item) for item in value]
        outline = ",".join(outline for outline, _ in parts)
        return f"[{outline}]" if isinstance(value, list) else f"({outline})", b"|".join(part for _, part in parts)
    if type(value).__module__ == "torch":
        import torch

        plain = value.view(torch.int16) if value.dtype == torch.bfloat16 else value
        return f"{value.dtype}{_shape(value)}", plain.numpy().tobytes()
    if isinstance(value, np.ndarray | np.generic):
        assert value.dtype != object
        return f"{value.dtype}{_shape(value)}", value.tobytes()
    assert value is None or isinstance(value, str | bytes | int | float), type(value)
    return type(value).__name__, repr(value).encode()


def _shape(array):
    return f"<{'x'.join(map(str, array.shape))}>"


def _hash(content):
    return hashlib.sha256(content).hexdigest()[:12]
