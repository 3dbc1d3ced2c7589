"""Pickles the user's objects for other processes, and says which part cannot be."""

import functools
import inspect
import io
import pickle
import traceback
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle

from stoker.core.errors import BadImageError, ConfigError, SampleError, StokerError, printable, sample_error
from stoker.core.stored import Stored, as_it_is

_DEEPEST = 30

Namer = Callable[[Any], Any]  # gives a name for what is only to be referred to, and else None


class WorkerPickler(cloudpickle.Pickler):  # type: ignore[misc]
    """For another process of this run. A source goes with its index, where a stored one would be opened again."""

    def reducer_override(self, value: Any) -> Any:
        is_ours = issubclass(kind := type(value), Stored) and kind.__reduce__ is Stored.__reduce__
        return as_it_is(value) if is_ours else super().reducer_override(value)


def dumps(value: Any, name: str) -> bytes:
    """Lambdas and classes of the main script go too. `name` stands for the value in an error."""
    try:
        return _for_worker(value)
    except Exception as error:
        path, part = _culprit(value, name, lambda _: None)
        raise ConfigError(
            printable(
                f"{path}, of type {type(part).__name__}, cannot be pickled for another process ({error}). Create it "
                "at first use, or leave it out in __getstate__."
            )
        ) from error


def portable(error: BaseException, where: str = "In a worker process") -> BaseException:
    """The error with its traceback as a note, or a stand-in if it does not survive pickling."""
    note = f"{where}:\n" + "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(_for_worker(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    if not isinstance(error, BadImageError | StokerError):
        error.add_note(note)
    return error


def portable_fault(error: SampleError) -> SampleError:
    return sample_error(error.index, error.path, error.op, portable(error.cause))


def pickler_to(file: Any, namer: Namer) -> Any:
    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        persistent_id = staticmethod(namer)

    return Pickler(file, protocol=5)


def find_unpicklable(value: Any, name: str, namer: Namer) -> tuple[str, Any, Exception] | None:
    """The path to the part that cannot be pickled, that part, and the reason."""
    try:
        pickler_to(_Nowhere(), namer).dump(value)
    except Exception as error:
        return *_culprit(value, name, namer), error
    return None


def _for_worker(value: Any) -> bytes:
    WorkerPickler(file := io.BytesIO(), 5).dump(value)
    return file.getvalue()


def _culprit(value: Any, path: str, namer: Namer) -> tuple[str, Any]:
    """Goes down into whichever part fails, for as long as one does."""
    above = [value]
    while len(above) < _DEEPEST:
        failing = ((step, part) for step, part in _parts(value) if _fails(part, above, namer))
        if (found := next(failing, None)) is None:
            break
        path, value = path + found[0], found[1]
        above.append(value)
    return path, value


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping):
        yield from ((f"[{key!r}]", item) for key, item in value.items())
    elif isinstance(value, list | tuple | set | frozenset):
        yield from ((f"[{i}]", item) for i, item in enumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((f".{name}", getattr(value, name)) for name in ("func", "args", "keywords"))
    elif inspect.ismethod(value):
        yield ".__self__", value.__self__
    elif inspect.isfunction(value):
        used = inspect.getclosurevars(value)
        yield from ((f" (which uses {name})", item) for name, item in {**used.nonlocals, **used.globals}.items())
        yield ".__defaults__", value.__defaults__
    if not (inspect.ismodule(value) or inspect.isroutine(value)):
        names = [*getattr(value, "__dict__", ()), *getattr(type(value), "__slots__", ())]
        yield from ((f".{name}", getattr(value, name, None)) for name in names if not name.startswith("__"))
        if not inspect.isclass(value):
            yield ".__class__", type(value)


def _fails(part: Any, above: list[Any], namer: Namer) -> bool:
    """References back to what holds the part are passed over, or they would make every part look guilty."""
    try:
        pickler_to(_Nowhere(), lambda value: "above" if any(value is a for a in above) else namer(value)).dump(part)
    except Exception:
        return True
    return False


class _Nowhere:
    def write(self, data: bytes) -> None:
        pass
