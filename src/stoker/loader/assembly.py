"""One batch in the making. Threads each fill some of its rows, and the last to end puts it together."""

import contextlib
import itertools
import threading
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stoker.core.batch import Trail
from stoker.core.errors import ConfigError, SampleError, name_sample
from stoker.core.sample import Sample, locator
from stoker.loader.alike import Alike
from stoker.loader.collate import blank_like, mismatch
from stoker.loader.padding import pad_into, padded_form, padded_labels
from stoker.loader.workshop import Workshop
from stoker.media.canvas import Canvas
from stoker.media.painter import Painter, Place, Tally
from stoker.media.stack import Form, Stack, form_of
from stoker.ops import PadBatch
from stoker.order.schedule import Row, Schedule, Step
from stoker.storage.pending import fetch_one


class Done(NamedTuple):
    """A row that is ready."""

    index: int  # type: ignore[assignment]
    name: str | None
    fields: Sample
    forms: tuple[Form, ...]  # one for each view
    trails: list[Trail]
    own: list[Stack] | None  # where its images lie, if not in the batch's stacks


@dataclass
class Rows:
    """All the rows of a batch. There are no stacks if the user collates, or if the samples have no image."""

    done: list[Done]
    stacks: list[Stack]
    valid: NDArray[np.bool_]

    def name(self, slot: int) -> str:
        return name_sample(self.done[slot].index, self.done[slot].name)


class Assembly:
    def __init__(self, workshop: Workshop, schedule: Schedule, step: Step) -> None:
        self._workshop, self._settings, self._schedule = workshop, workshop.settings, schedule
        self.step = step
        self.tally = Tally()
        self._done: list[Done | None] = [None] * len(step.rows)
        self._errors: dict[int, list[SampleError]] = {}
        self._lock = threading.Lock()
        self._forms: tuple[Form, ...] | None = None  # of whichever row was planned first
        self._stacks: list[Stack] = []

    def fill(self, start: int, stop: int) -> bool:
        """Returns whether it read over a network."""
        painter, settings = self._workshop.painter(), self._settings
        faults: dict[int, SampleError] = {}
        while start < stop:
            end = min(start + self._workshop.executor.rows_at_once, stop)
            faults |= self._make(dict(enumerate(self.step.rows[start:end], start)), painter)
            start = end
        bad: set[int | None] = set()
        for slot, error in sorted(faults.items()):
            errors = self._errors[slot] = [error]
            bad.add(error.index)
            if settings.on_error != "replace":
                continue
            for row in self._schedule.stand_ins(self.step.rows[slot]):
                if len(bad) > settings.max_errors or not (again := self._make({slot: row}, painter)):
                    break
                errors.append(again[slot])
                bad.add(row.index)
        with self._lock:
            self.tally.add(painter.tally)
        return painter.tally.from_afar

    @property
    def errors(self) -> list[SampleError]:
        """In the order of the rows, whichever thread met them first."""
        return [error for slot in sorted(self._errors) for error in self._errors[slot]]

    @property
    def faults(self) -> list[tuple[Row, SampleError]]:
        """The errors, each with the row that was tried."""
        rows = self.step.rows
        return [(rows[slot]._replace(index=e.index or 0), e) for slot, own in sorted(self._errors.items()) for e in own]

    def fails(self, row: Row) -> dict[int, SampleError]:
        """Makes a row into the first slot, and returns its fault if it has one."""
        return self._make({0: row}, self._workshop.painter())

    def finish(self) -> Rows | None:
        """None if a bad sample leaves a row empty. `errors` then says why."""
        good = [row for row in self._done if row]
        if len(good) < len(self._done) and self._settings.on_error != "mask":
            return None
        template = good[0] if good else self.first_good(self._schedule.stand_ins(self.step.rows[0]))
        valid = np.array([row is not None for row in self._done])
        valid[len(valid) - self.step.pad :] = False
        done = [row or self._blank(slot, template) for slot, row in enumerate(self._done)]
        if self._settings.collate or self._settings.collates:
            return Rows(done, [], valid)

        if self._settings.recipe.padding:
            return self._padded(self._settings.recipe.padding, done, valid)
        forms = self._common_forms(good or [template], [row.forms for row in good or [template]])
        stacks = self._stacks if self._forms == forms else self._new_stacks(forms, len(done))
        for slot, row in enumerate(done):
            if row.own or stacks is not self._stacks:
                for stack, painted in zip(stacks, row.own or self._stacks, strict=False):
                    stack.take(slot, painted, 0 if row.own else slot)
        return Rows(done, stacks, valid)

    def _padded(self, op: PadBatch, done: list[Done], valid: NDArray[np.bool_]) -> Rows:
        if any(len(row.forms) != 1 for row in done):
            raise ConfigError("PadBatch needs samples with one image.")
        form = padded_form(op, [row.forms[0] for row in done])
        grown: list[tuple[Form, ...]] = [(row.forms[0]._replace(width=form.width, height=form.height),) for row in done]
        [stack] = self._new_stacks(self._common_forms(done, grown), len(done))
        for slot, row in enumerate(done):
            assert row.own is not None
            pad_into(op, stack, slot, row.own.pop())
            row.fields["image_size"] = np.array([row.forms[0].height, row.forms[0].width])
            if isinstance(labels := row.fields.get("segmentation"), np.ndarray):
                row.fields["segmentation"] = padded_labels(labels, form)
        return Rows(done, [stack], valid)

    @staticmethod
    def _common_forms(rows: list[Done], forms: list[tuple[Form, ...]]) -> tuple[Form, ...]:
        if all(one == forms[0] for one in forms):
            return forms[0]
        # An op after Normalize that only some rows get leaves those in floats, and the others still to be scaled.
        unscaled = [tuple(form._replace(scaling=None) for form in one) for one in forms]
        if len(set(unscaled)) > 1:
            raise mismatch([name_sample(row.index, row.name) for row in rows], unscaled)
        return unscaled[0]

    def first_good(self, rows: Iterable[Row]) -> Done:
        """A sample to take shapes from. It is made apart, and leaves no mark on this batch."""
        faults: dict[int, SampleError] = {}
        for row in itertools.islice(rows, self._settings.max_errors + 1):
            trial = Assembly(self._workshop, self._schedule, Step(self.step.start, self.step.start, [row], 0))
            faults = trial.fails(row)
            if done := trial._done[0]:
                return done
        faults[0].add_note("No good sample was found to take the batch's shape from.")
        raise faults[0]

    def _make(self, rows: dict[int, Row], painter: Painter) -> dict[int, SampleError]:
        """Makes rows into the given slots, and returns the faults by slot."""
        faults: dict[int, SampleError] = {}
        slots: list[int] = []
        places: list[Sequence[Place]] = []
        prepared = self._workshop.executor.prepare_in_bulk(list(rows.values()), painter)
        if isinstance(prepared, Alike):
            self._paint_alike(rows, prepared, painter)
            return faults
        for (slot, row), canvas in zip(rows.items(), prepared, strict=True):
            if isinstance(canvas, SampleError):
                faults[slot] = canvas
            else:
                slots.append(slot)
                places.append(self._place(slot, row, canvas))
        for number, fault in painter.paint(places).items():
            slot = slots[number]
            faults[slot] = SampleError(rows[slot].index, places[number][0][0].name, fault.op, fault)
            self._done[slot] = None
        return faults

    def _paint_alike(self, rows: dict[int, Row], alike: Alike, painter: Painter) -> None:
        forms, jobs = (form_of(alike.first),), []
        fits = self._fit_stacks(forms)
        for (slot, row), image, fields, (steps, trails) in zip(rows.items(), *alike[1:], strict=True):
            own = None if fits else self._own_stacks(forms)
            self._done[slot] = tuple.__new__(Done, (row.index, image.name, fields, forms, trails, own))
            jobs.append((image.content, steps, (own or self._stacks)[0].target, slot if fits else 0))
        painter.paint_arrays(jobs, alike.first.gray)

    def _place(self, slot: int, row: Row, canvas: Canvas) -> list[Place]:
        if canvas.views is None and canvas.source is not None and (form_of(canvas),) == self._forms:  # as a rule
            done = row.index, canvas.name, canvas.fields, self._forms, [canvas.full_trail()], None
            self._done[slot] = tuple.__new__(Done, done)
            return [(canvas, self._stacks[0], slot)]
        views = canvas.views or ([] if canvas.source is None else [canvas])
        forms = tuple([form_of(view) for view in views])
        # A row that does not fit may yet be the right one: the first could turn out to be a bad file.
        own = None if self._fit_stacks(forms) else self._own_stacks(forms)
        trails = [view.full_trail() for view in views]
        self._done[slot] = Done(row.index, canvas.name, canvas.fields, forms, trails, own)
        return [
            (view, stack, slot if own is None else 0) for view, stack in zip(views, own or self._stacks, strict=False)
        ]

    def _fit_stacks(self, forms: tuple[Form, ...]) -> bool:
        """Whether these go into the batch's stacks, which are made for the first row that asks."""
        if self._forms is None and not self._settings.rows_apart:
            with self._lock:
                if self._forms is None:
                    self._stacks = self._new_stacks(forms, len(self._done))
                    self._forms = forms
        return forms == self._forms

    def _blank(self, slot: int, template: Done) -> Done:
        index, known = self.step.rows[slot].index, Sample()
        try:
            known = fetch_one(locator(self._settings.source), index)
        except Exception:  # a dataset that decodes for itself gives nothing, but may list its labels
            with contextlib.suppress(Exception):
                known = {"label": vars(self._settings.source)["targets"][index]}
        own = self._own_stacks(template.forms)
        for stack in own:
            stack.clear(0)
        return Done(index, self._errors[slot][0].path, blank_like(template.fields, known), template.forms, [], own)

    def _new_stacks(self, forms: tuple[Form, ...], count: int) -> list[Stack]:
        settings, allocate = self._settings, self._workshop.pool.allocate
        return [Stack(count, form, settings.layout, settings.working_dtype(form), allocate) for form in forms]

    def _own_stacks(self, forms: tuple[Form, ...]) -> list[Stack]:
        settings, allocate = self._settings, self._workshop.row_pool.allocate
        return [Stack(1, form, settings.layout, settings.working_dtype(form), allocate) for form in forms]
