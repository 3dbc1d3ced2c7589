"""A list of ops made ready to run: each with its key, torchvision's translated, and the mixes set apart."""

import dataclasses
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from stoker.core.draws import Draws, combine, key_of
from stoker.core.errors import BadImageError, ConfigError
from stoker.media.canvas import BOTH_IMAGES, Canvas
from stoker.media.painter import FIRST_OP, TARGETS, Tally
from stoker.media.scene import Scene
from stoker.ops._containers import RandomApply, RandomChoice, Views
from stoker.ops._detection import PadBatch
from stoker.ops._geometry import CenterCrop, RandomCrop, RandomHorizontalFlip, RandomVerticalFlip
from stoker.ops._mixing import Mix
from stoker.ops._torchvision import AS_IT_IS, TO_FLOATS, flatten, gives_tensor, holder_after, kind_of, translate
from stoker.ops._user import Call, Map, attach_targets, take_views
from stoker.ops._values import Normalize, RandomErasing

_CONTAINERS = (RandomApply, RandomChoice, Views)
_ON_FLOATS = (Normalize, RandomErasing, RandomHorizontalFlip, RandomVerticalFlip)


@dataclass(frozen=True)
class Node:
    op: Any
    name: str
    key: int  # from its kind, and its count among ops of that kind
    account: int
    branches: tuple[tuple["Node", ...], ...] = ()
    original: Call | None = None  # the torchvision transform, for an image that turns out to be in floats
    why_unfused: str | None = None
    holder: str | None = None

    def walk(self) -> Iterator["Node"]:
        yield self
        for branch in self.branches:
            for node in branch:
                yield from node.walk()


class OpError(Exception):
    """An op failed on one sample."""

    def __init__(self, op: str, cause: Exception) -> None:
        self.op, self.cause = op, cause


class Recipe:
    def __init__(self, ops: Any) -> None:
        self.ops = ops
        nodes = _Builder().build(ops)
        self.padding: PadBatch | None = nodes[-1].op if nodes and isinstance(nodes[-1].op, PadBatch) else None
        nodes = nodes[:-1] if self.padding else nodes
        self.nodes = [inner for node in nodes for inner in node.walk()]
        if any(
            isinstance(node.op, PadBatch) or (self.padding and isinstance(node.op, Mix | Views)) for node in self.nodes
        ):
            raise ConfigError("PadBatch comes last, once, and does not go with MixUp, CutMix or Views.")
        first_mix = next((i for i, node in enumerate(nodes) if _mixes(node)), len(nodes))
        self.per_sample, self.per_batch = nodes[:first_mix], nodes[first_mix:]
        for node in (inner for outer in self.per_batch for inner in outer.walk()):
            if not isinstance(node.op, Mix | RandomApply | RandomChoice):
                raise ConfigError(
                    f"MixUp and CutMix work on whole batches, so they come last. Put {node.name} before them."
                )
        self.ends_in_floats = _check_order(self.per_sample)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self.ops,)

    def plan(self, canvas: Canvas, key: int, tally: Tally) -> None:
        """Applies the ops on single samples, with the draws of the sample `key`. Raises `OpError`."""
        if canvas.source is None:
            take_views(canvas)
        attach_targets(canvas)
        (_run if canvas.views is None else _run_on_views)(self.per_sample, canvas, key, tally)
        if canvas.field == BOTH_IMAGES:
            if canvas.views is not None or canvas.frames < 2 or canvas.source is None or self.padding or self.per_batch:
                raise ConfigError(
                    'next_image needs one clip a sample, and no op on whole batches. Give next_frame="label".'
                )
            canvas.part_from_next()
        if type(canvas) is Scene:
            start = time.perf_counter() - sum(tally.seconds.values())
            canvas.detach()
            tally.seconds[TARGETS] += time.perf_counter() - sum(tally.seconds.values()) - start

    def mixes(self, key: int, nodes: Sequence[Node] | None = None) -> Iterator[tuple[Node, Draws]]:
        """The ops that the batch `key` gets."""
        for node in self.per_batch if nodes is None else nodes:
            draws = Draws(key, node.key)
            if not node.branches:
                yield node, draws
            elif (choice := node.op._choose(draws)) is not None:
                yield from self.mixes(key, node.branches[choice])


def _run(nodes: tuple[Node, ...], canvas: Canvas, key: int, tally: Tally) -> None:
    for done, node in enumerate(nodes, 1):
        op, draws = node.op, Draws(key, node.key)
        canvas.account = node.account
        try:
            if node.original and (canvas.source is None or (canvas.floats and not _takes_floats(op))):
                _call(node.original, canvas, draws, tally)
            elif node.why_unfused:
                _call(op, canvas, draws, tally)
            elif node.branches:
                _branch(node, canvas, key, tally)
            elif canvas.source is None:
                raise ConfigError('it needs an image, and the field "image" is missing or is no single image')
            else:
                op._plan(canvas, draws)
                if node.holder:
                    canvas.holder = node.holder
        except (OpError, BadImageError, MemoryError):
            raise
        except ConfigError as error:
            raise error if node.branches else ConfigError(f"{node.name}: {error}.") from None
        except Exception as error:
            raise OpError(node.name, error) from None
        if canvas.views is not None:
            _run_on_views(nodes[done:], canvas, key, tally)
            return


def _run_on_views(nodes: tuple[Node, ...], canvas: Canvas, key: int, tally: Tally) -> None:
    views = canvas.views or []
    for number, view in enumerate(views):
        _run(nodes, view, combine(key, number), tally)
    canvas.views = [leaf for view in views for leaf in view.views or [view]]


def _branch(node: Node, canvas: Canvas, key: int, tally: Tally) -> None:
    if not isinstance(node.op, Views):
        if (choice := node.op._choose(Draws(key, node.key))) is not None:
            _run(node.branches[choice], canvas, key, tally)
        return
    if any(inner.why_unfused for inner in node.walk()):
        canvas.restart(canvas.pixels())  # or each view's own code would decode the file again
    views = [canvas.fork() for _ in node.branches]
    for view, branch in zip(views, node.branches, strict=True):
        _run(branch, view, key, tally)
    canvas.views = [leaf for view in views for leaf in view.views or [view]]


def _call(op: Map | Call, canvas: Canvas, draws: Draws, tally: Tally) -> None:
    """Runs the user's code, and charges it the time that the decoding it sets off does not account for."""
    account, before = canvas.account, time.perf_counter() - sum(tally.seconds.values())
    op._plan(canvas, draws)
    tally.seconds[account] += time.perf_counter() - sum(tally.seconds.values()) - before


class _Builder:
    def __init__(self) -> None:
        self._counts = Counter[str]()
        self._on_tensor = self._in_floats = False  # as far as can be told before the ops run

    def build(self, ops: Any) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for item in flatten(ops):
            node = self._node(item)
            last = nodes[-1] if nodes else None
            if last and last.op is TO_FLOATS and isinstance(node.op, Normalize) and node.op is not TO_FLOATS:
                nodes.pop()  # Normalize divides by 255 itself
                if node.original and last.original:
                    node = dataclasses.replace(node, original=Call(_Both(last.original.fn, node.original.fn)))
                node = dataclasses.replace(node, holder=last.holder)
            elif last and isinstance(last.op, Call) and isinstance(node.op, Call):
                nodes[-1] = dataclasses.replace(last, op=dataclasses.replace(last.op, hands_on=True))
            nodes.append(node)
        return tuple(nodes)

    def _node(self, item: Any) -> Node:
        op, name, original, why_unfused = item, type(item).__name__, None, None
        if isinstance(item, type):
            raise ConfigError(f"{item.__name__} is a class. Make an op of it: {item.__name__}(...).")
        if isinstance(item, Map):
            name, why_unfused = f"Map({_name_of(item.fn)})", "it is your own code"
        elif not (hasattr(item, "_plan") or isinstance(item, (Mix, PadBatch, *_CONTAINERS))):
            if not callable(item):
                raise ConfigError(
                    f"{item!r} is not an op. Give ops from stoker.ops, torchvision transforms or functions."
                )
            try:
                op, original = translate(item, self._on_tensor), Call(item)
                if self._in_floats and hasattr(op, "_plan") and not _takes_floats(op):
                    raise ConfigError("the image is in floats by then. Move it before the step that makes them")
            except ConfigError as error:
                op, name, why_unfused = Call(item), _name_of(item), str(error).rstrip(".")
            self._on_tensor = gives_tensor(item, self._on_tensor)
        self._in_floats = isinstance(op, Normalize) or (self._in_floats and (self._on_tensor or not why_unfused))

        kind = type(op).__name__
        key, account = key_of(f"op {kind}", self._counts[kind]), FIRST_OP + self._counts.total()
        self._counts[kind] += 1
        if not isinstance(op, _CONTAINERS):
            return Node(op, name, key, account, (), original, why_unfused, holder_after(item))
        before, branches = (self._on_tensor, self._in_floats), []
        for branch in op._branches():
            self._on_tensor, self._in_floats = before
            branches.append(self.build(branch))
        return Node(op, name, key, account, tuple(branches))


@dataclass(frozen=True)
class _Both:
    first: Any
    second: Any

    def __call__(self, image: Any) -> Any:
        return self.second(self.first(image))


def _name_of(fn: Any) -> str:
    return kind_of(fn) or str(getattr(fn, "__name__", type(fn).__name__))


def _mixes(node: Node) -> bool:
    return any(isinstance(inner.op, Mix) for inner in node.walk())


def _takes_floats(op: Any) -> bool:
    return op is AS_IT_IS or isinstance(op, _ON_FLOATS)


def _check_order(nodes: Sequence[Node], floats: bool = False) -> bool:
    """Refuses an op on 8-bit pixels after Normalize. Returns whether the image is surely in floats at the end."""
    for node in nodes:
        if node.branches:
            ends = [_check_order(branch, floats) for branch in node.branches]
            floats = all(ends) and (floats or not isinstance(node.op, RandomApply))
        elif node.why_unfused:
            floats = False
        elif isinstance(node.op, Normalize):
            floats = True
        elif floats and not (node.original or _takes_floats(node.op) or isinstance(node.op, CenterCrop | RandomCrop)):
            raise ConfigError(f"{node.name} works on 8-bit pixels. Put it before Normalize.")
    return floats
