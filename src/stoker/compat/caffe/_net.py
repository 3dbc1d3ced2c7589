"""A net of which only the input side runs."""

import os
from collections.abc import Iterable, Sequence
from typing import Any, Self

from stoker.compat.caffe._blob import Blob, Layer
from stoker.compat.caffe._data_layers import InputLayer
from stoker.compat.caffe._prototxt import Message, read_prototxt
from stoker.compat.caffe._python_layers import load_layer
from stoker.compat.caffe._syntax import LayerSpec, State, layers_of, phase_in
from stoker.core.arguments import integer, one_of
from stoker.core.errors import warn
from stoker.loader.loader import Loader
from stoker.plan.draws import key_of
from stoker.sources.formats import naming_faults
from stoker.storage.patterns import Finder

_CONSTANTS = ("DummyData", "Parameter")  # they have no bottom, and yet read no data

_seed = 0


def set_random_seed(seed: int) -> None:
    """Decides the crops, mirrors, shuffles and skips of the nets made from now on. It is 0 at first."""
    global _seed
    _seed = integer("seed", seed)


class Net:
    """Runs the Data, ImageData and Python layers of a prototxt, and passes over all that depends on any other layer.

    It takes `(prototxt, phase)`, or `(prototxt, weights, phase)`, whose weights it has no use for. `threads` and
    `shard` are the `Loader`'s.
    """

    def __init__(
        self,
        network_file: str | os.PathLike[str],
        phase: Any,
        level: int | None = None,
        stages: Sequence[str] | None = None,
        weights: str | None = None,
        *,
        threads: int | None = None,
        shard: tuple[int, int] | str | None = None,
    ) -> None:
        if isinstance(phase, str | os.PathLike) and level is not None:
            weights, phase, level = str(phase), level, None
        if weights:
            warn(f"{weights} is not loaded: only the input layers run.")
        with naming_faults(network_file):
            net = read_prototxt(Finder().one(network_file))
        self.phase: int = one_of("phase", phase, (0, 1))
        self.blobs: dict[str, Blob] = {}
        self.inputs: list[str] = []
        self.layers: list[Any] = []
        self._specs: list[LayerSpec] = []
        self._build(
            net,
            State(
                phase,
                net.child("state").get("level", 0) if level is None else level,
                [*net.child("state").all("stage", str), *(stages or ())],
            ),
            threads,
            shard,
        )
        if not self.blobs:
            raise net.error(f"the net has no input layer in the phase {('TRAIN', 'TEST')[phase]}")

    @property
    def outputs(self) -> list[str]:
        """The blobs that no layer that runs takes in."""
        last: dict[str, bool] = dict.fromkeys(self.inputs, True)
        for spec in self._specs:
            last |= dict.fromkeys(spec.bottoms, False) | dict.fromkeys(spec.tops, True)
        return [name for name, is_output in last.items() if is_output]

    @property
    def layer_dict(self) -> dict[str, Any]:
        return {spec.name: layer for spec, layer in zip(self._specs, self.layers, strict=True)}

    def forward(self, blobs: Iterable[str] | None = None, **inputs: Any) -> dict[str, Any]:
        """Makes the next batch. Returns the outputs, and any other `blobs` that are named."""
        for name, value in inputs.items():
            self.blobs[one_of("an input", name, self.inputs)].data[...] = value
        for layer, bottom, top in self._wiring():
            layer.reshape(bottom, top)
            layer.forward(bottom, top)
        return {name: self.blobs[name].data for name in (*self.outputs, *(blobs or ()))}

    def backward(self) -> None:
        """Calls each Python layer's `backward`, the last first."""
        for layer, bottom, top in reversed(self._wiring()):
            layer.backward(top, [True] * len(bottom), bottom)

    def reshape(self) -> None:
        for layer, bottom, top in self._wiring():
            layer.reshape(bottom, top)

    def close(self) -> None:
        """Stops the threads, as dropping the net does."""
        for layer in self.layers:
            if isinstance(loader := getattr(layer, "loader", None), Loader):
                loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _build(self, net: Message, state: State, threads: int | None, shard: Any) -> None:
        dims = net.all("input_dim", int)
        shapes = [shape.all("dim", int) for shape in net.children("input_shape")]
        self._declare(net, net.all("input", str), shapes or [dims[at : at + 4] for at in range(0, len(dims), 4)])
        known = set(self.blobs)  # the blobs that hold what they would in Caffe at this point
        for number, spec in enumerate(layers_of(net, state)):
            phase = phase_in(spec.message, state.phase)
            seed = key_of("caffe", _seed, phase, number) >> 11  # small enough for any reader of JSON
            if spec.type == "Input":
                shapes = [shape.all("dim", int) for shape in spec.message.child("input_param").children("shape")]
                self._declare(spec.message, spec.tops, shapes * len(spec.tops) if len(shapes) == 1 else shapes)
            elif spec.type in ("Data", "ImageData"):
                self._add(spec, InputLayer(spec, phase, seed, {"threads": threads, "shard": shard}))
            elif spec.type == "Python" and known.issuperset(spec.bottoms):
                layer = load_layer(spec, phase)
                if isinstance(layer, Layer):
                    layer._top_names, layer._loader_options = (
                        spec.tops,
                        {"seed": seed, "threads": threads, "shard": shard},
                    )
                self._add(spec, layer)
            elif spec.bottoms or spec.type in _CONSTANTS:
                for name in known.intersection(spec.tops):
                    place = f"{net.file}, line {spec.message.line}"
                    warn(f"{place}: {name!r} lacks the change that this {spec.type} layer makes.")
                known -= set(spec.tops)
                continue
            else:
                raise spec.message.error(f"the input layer type {spec.type!r} is not supported")
            known |= set(spec.tops)

    def _declare(self, message: Message, names: list[str], shapes: list[list[int]]) -> None:
        if len(names) != len(shapes):
            raise message.error(f"there are {len(names)} inputs and {len(shapes)} shapes")
        for name, shape in zip(names, shapes, strict=True):
            self.blobs.setdefault(name, Blob()).reshape(*shape)
        self.inputs += names

    def _add(self, spec: LayerSpec, layer: Layer) -> None:
        if taken := [name for name in spec.tops if name in self.blobs and name not in spec.bottoms]:
            raise spec.message.error(f"the top {taken[0]!r} is made by an earlier layer too")
        self.blobs |= {name: Blob() for name in spec.tops if name not in self.blobs}
        self._specs.append(spec)
        self.layers.append(layer)
        _, bottom, top = self._wiring()[-1]
        layer.setup(bottom, top)
        layer.reshape(bottom, top)

    def _wiring(self) -> list[tuple[Any, list[Blob], list[Blob]]]:
        return [
            (layer, [self.blobs[name] for name in spec.bottoms], [self.blobs[name] for name in spec.tops])
            for spec, layer in zip(self._specs, self.layers, strict=True)
        ]
