"""Turns batches into one short line for each field, so that a difference shows where it lies."""

import hashlib
import itertools
import json
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import stoker

RECORDED = Path(__file__).with_name("digests.json")


def recorded(path=RECORDED):
    return json.loads(path.read_text())


def as_text(digests):
    """JSON with a line for each program."""
    return "{\n" + ",\n".join(f"{json.dumps(name)}: {json.dumps(digests[name])}" for name in sorted(digests)) + "\n}\n"


def assert_same(found, expected):
    differences = [
        f"{key}: {found.get(key)}, but recorded as {expected.get(key)}"
        for key in expected | found
        if found.get(key) != expected.get(key)
    ]
    if differences:
        pytest.fail("\n".join(differences), pytrace=False)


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
            columns[name].append(_steady(value) if name.endswith("masks") else value)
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
        return "G", np.array([*_millionths(value.matrix), *value.source_size, *value.size], np.int64).tobytes()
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


def _steady(masks):
    """Masks as they are, and polygons to a millionth of a pixel."""
    if isinstance(masks, list):
        return [_steady(part) for part in masks]
    return _millionths(masks).astype(np.float64) if getattr(masks, "dtype", None) == np.dtype(np.float64) else masks


def _millionths(doubles):
    """Matrices and polygons go through BLAS, whose last bit differs among CPUs. The offset keeps them off a tie."""
    return np.floor(np.asarray(doubles, np.float64) * 1e6 + 0.318309886).astype(np.int64)


def _shape(array):
    return f"<{'x'.join(map(str, array.shape))}>"


def _hash(content):
    return hashlib.sha256(content).hexdigest()[:12]
