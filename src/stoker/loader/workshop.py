"""What all the batches of one loader share: its settings, and the means of making samples."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stoker.core.errors import ConfigError
from stoker.core.sample import Source
from stoker.device.buffers import BufferPool
from stoker.loader.preparer import Executor, Preparer
from stoker.loader.processes import Processes
from stoker.media.painter import Painter
from stoker.media.seek_cache import SeekCache, seek_cache
from stoker.media.stack import Form
from stoker.ops._recipe import Recipe

_SPARE_ROWS = 64


@dataclass(frozen=True)
class Settings:
    source: Source
    recipe: Recipe
    on_error: str
    max_errors: int
    threads: int
    prefetch: int
    executor: str
    layout: str
    dtype: str | None
    collate: Callable[[list[Any]], Any] | None
    output: str
    device: str | None
    fields: tuple[str, ...] | None
    array_device: Any = None  # where batches go as Arrays
    cluster: str | None = None
    draft: bool = False
    # On a cluster's worker: whether the consumer will normalise, and whether it will call the user's `collate`.
    defers: bool = False
    collates: bool = False

    def check(self) -> None:
        """Refuses settings that do not go together."""
        if self.device and self.output != "torch":
            raise ConfigError(f'device={self.device!r} needs output="torch".')
        if self.array_device and (self.output != "numpy" or self.collate):
            raise ConfigError("An OpenCL device gets Arrays, so it does not go with output= or collate=.")
        if self.dtype == "bfloat16" and self.output == "numpy":
            raise ConfigError('NumPy has no bfloat16. Give output="torch" or "jax", or dtype="float16".')
        if self.dtype == "uint8" and self.recipe.ends_in_floats:
            raise ConfigError("dtype is uint8, and Normalize makes floats. Leave out one of the two.")
        if self.collate is not None and not callable(self.collate):
            raise ConfigError(f"collate must be a function of a list of samples, not {self.collate!r}.")
        if self.on_error == "mask" and self.recipe.per_batch:
            raise ConfigError('MixUp and CutMix would blend masked rows into valid ones. Give on_error="replace".')
        if self.collate and self.recipe.padding:
            raise ConfigError("PadBatch makes the batch, so it does not go with collate=.")
        if self.collate and self.recipe.per_batch:
            raise ConfigError("MixUp and CutMix work on a stacked batch, so they do not go with collate=.")

    @property
    def rows_apart(self) -> bool:
        """Whether images may differ in size, so that each is first made in memory of its own."""
        return bool(self.collate or self.collates or self.recipe.padding)

    def final_dtype(self, form: Form) -> str:
        if self.dtype == "uint8" and form.floats:
            raise ConfigError("dtype is uint8, and the images are in floats by the end of the ops.")
        return self.dtype or ("float32" if form.floats else "uint8")

    def working_dtype(self, form: Form) -> str:
        """What the workers store. It differs from the final type where ops or a device's work are still to come."""
        final = self.final_dtype(form)
        if self.defers or (self.device and not self.collate):
            return "uint8" if form.scaling or not form.floats else "float32"
        return "float32" if self.recipe.per_batch else final


@dataclass(frozen=True)
class Workshop:
    settings: Settings
    executor: Executor
    cache: SeekCache | None
    pool: BufferPool
    row_pool: BufferPool

    def painter(self) -> Painter:
        return Painter(self.cache, self.settings.draft)


def open_workshop(settings: Settings, spares: int, fresh: Callable[[int], Any] | None = None) -> Workshop:
    return Workshop(settings, _executor(settings), seek_cache(), BufferPool(spares, fresh), BufferPool(_SPARE_ROWS))


def _executor(settings: Settings) -> Executor:
    if settings.executor == "threads":
        return Preparer(settings.source, settings.recipe)
    return Processes(settings.source, settings.recipe, settings.draft)
