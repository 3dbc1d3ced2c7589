"""Stands in for `import mxnet as mx` on the input side."""

from stoker.compat.mxnet import io, nd, recordio
from stoker.core.errors import StokerError as MXNetError

__all__ = ["MXNetError", "cpu", "io", "nd", "recordio"]


def cpu(device_id: int = 0) -> str:
    """The one context that arrays have here."""
    return "cpu"
