"""Stands in for `import mxnet as mx` on the input side."""

from stoker.compat.mxnet import io, nd, recordio
from stoker.core.errors import StokerError as MXNetError

__all__ = ["MXNetError", "io", "nd", "recordio"]
