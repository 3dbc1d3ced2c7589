"""The global random generators: Python's, NumPy's, and torch's if the workflow imports it."""

import importlib.abc
import importlib.util
import random
import sys
from typing import Any

import numpy as np


def seed_all(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed if seed < 1 << 32 else divmod(seed, 1 << 32))  # noqa: NPY002
    _with_torch(lambda torch: torch.manual_seed(seed))


def capture() -> dict[str, Any]:
    states = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().numpy()
        if torch.cuda.is_initialized():
            states["cuda"] = torch.cuda.get_rng_state().numpy()
    return states


def restore(states: dict[str, Any]) -> None:
    def into(torch: Any) -> None:
        torch.set_rng_state(torch.from_numpy(states["torch"]))
        if "cuda" in states and torch.cuda.is_available():
            torch.cuda.set_rng_state(torch.from_numpy(states["cuda"]))

    if "torch" in states:
        into(importlib.import_module("torch"))
    random.setstate(states["python"])
    np.random.set_state(states["numpy"])  # noqa: NPY002


def _with_torch(action: Any) -> None:
    """Now, or as soon as it is imported: it takes seconds to import, and a workflow may do that late or never."""
    sys.meta_path[:] = [finder for finder in sys.meta_path if not isinstance(finder, _AfterTorch)]
    if "torch" in sys.modules:
        action(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch(action))


class _AfterTorch(importlib.abc.MetaPathFinder):
    def __init__(self, action: Any) -> None:
        self._action = action

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        others = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec: Any = next(filter(None, others), None) if name == "torch" else None
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_act(module: Any) -> None:
                execute(module)
                self._action(module)

            spec.loader.exec_module = execute_and_act
        return spec
