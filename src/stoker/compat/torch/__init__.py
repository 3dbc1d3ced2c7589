"""torch's DataLoader, with the same arguments and the very same tensors, in less time."""

from stoker.compat.torch._loader import DataLoader

__all__ = ["DataLoader"]
