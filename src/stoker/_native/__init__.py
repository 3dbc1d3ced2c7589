"""The compiled core: kernels, file reads, and the threads that run them. `__init__.pyi` describes it."""

# Not `from stoker._native._core import *`: the import contract cannot see an extension, and would blame `stoker`.
from stoker._native import _core

globals().update({name: value for name, value in vars(_core).items() if not name.startswith("_")})
