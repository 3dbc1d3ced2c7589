"""Where a loader's time went, and what to do about it."""

from dataclasses import dataclass, field
from typing import Any

from stoker import _native
from stoker.core.cores import default_threads
from stoker.loader.engine import Delivery
from stoker.loader.settings import Settings
from stoker.plan.timings import COLLATE, DECODE, PLAN, READ, STORE, TARGETS, Timings

_STARVED = 0.05  # the share of a loop's time spent waiting, from which it matters


class Stats(dict[str, Any]):
    """Plain JSON data that prints as a report."""

    def __str__(self) -> str:
        total = sum(self["ms_per_image"].values()) or 1
        lines = [f"{self['images']:,} images in {self['batches']:,} batches, on {self['threads']} threads"]
        lines += [f"  {name:<28} {ms:8.3f} ms {ms / total:5.0%}" for name, ms in self["ms_per_image"].items()]
        lines.append(
            f"The loop waited {self['seconds']['waiting']:.2f} s for data, {self['waiting_share']:.0%} of its time."
        )
        return "\n".join([*lines, *self["advice"]])


@dataclass
class Record:
    """Of the batches delivered."""

    timings: Timings = field(default_factory=Timings)
    images: int = 0
    batches: int = 0
    startup: float = 0.0  # the wait for batches that nothing could have made ahead
    waiting: float = 0.0
    consuming: float = 0.0

    def add(self, delivery: Delivery, can_prefetch: bool) -> None:
        self.timings.add(delivery.timings)
        self.images += len(delivery.step.request.indices)
        self.batches += 1
        if delivery.was_ahead or not can_prefetch:
            self.waiting += delivery.waited
        else:
            self.startup += delivery.waited

    def report(self, settings: Settings, errors: int) -> Stats:
        spent, timings = self.timings.seconds.copy(), self.timings
        stages = {"read": spent[READ], "plan": spent[PLAN], "decode": spent[DECODE]}
        user_code = 0.0
        for node in settings.recipe.nodes:
            if spent[node.account] > 0 and not node.ends_item:
                name = node.name if node.name not in stages else f"{node.name} #{len(stages)}"
                stages[name] = spent[node.account]
                user_code += spent[node.account] if node.why_unfused else 0
        stages |= {"targets": spent[TARGETS]} if spent[TARGETS] else {}
        stages |= {"store": spent[STORE], "collate": spent[COLLATE]}
        share = self.waiting / ((self.waiting + self.consuming) or 1)
        stats = Stats(
            images=self.images,
            batches=self.batches,
            threads=settings.threads,
            seconds={**stages, "startup": self.startup, "waiting": self.waiting, "consumer": self.consuming},
            ms_per_image={name: 1e3 * seconds / (self.images or 1) for name, seconds in stages.items()},
            waiting_share=share,
            starved=share > _STARVED,
            seek_cache={"hits": timings.cache_hits, "misses": timings.cache_misses},
            decoded_by_pillow=timings.by_pillow,
            errors=errors,
            kernels=_native.instruction_set(),
        )
        stats["advice"] = self._advice(settings, stages, user_code) if stats["starved"] else self._all_clear()
        return stats

    def _all_clear(self) -> list[str]:
        return ["The loader keeps ahead of the loop, so there is nothing to change."] if self.batches > 1 else []

    def _advice(self, settings: Settings, stages: dict[str, float], user_code: float) -> list[str]:
        total, timings, advice = sum(stages.values()) or 1, self.timings, []
        if settings.cluster:
            advice.append(
                f"At most {settings.prefetch * max(settings.threads, 1)} of the cluster's cores work for this loader. "
                "If it has more, raise prefetch or threads."
            )
        elif settings.threads < (cores := default_threads()):
            advice.append(f"Raise threads from {settings.threads} to {cores}, the cores that this rank may use.")
        if settings.prefetch == 0:
            advice.append("Raise prefetch from 0, so that batches are made while the loop works.")
        in_processes = ' If it is pure Python, leave out executor="threads".' if settings.executor == "threads" else ""
        if user_code > 0.3 * total:
            advice.append(f"Unfused code takes {user_code / total:.0%} of the time; explain() names it.{in_processes}")
        if stages["read"] > 0.3 * total:
            advice.append(
                f"Reading takes {stages['read'] / total:.0%} of the time. On slow storage, raise prefetch. "
                f"If the source decodes images itself, have it return paths or bytes.{in_processes}"
            )
        if timings.by_pillow > 0.1 * self.images:
            advice.append(
                f"{timings.by_pillow:,} images needed Pillow. Baseline JPEG files load several times as fast."
            )
        if timings.cache_misses > timings.cache_hits:
            advice.append(
                "Most JPEGs were not in the seek cache. That is normal in a first epoch, and `stoker index` fills it "
                "ahead. If it lasts, see with `stoker cache` whether the cache is off or full."
            )
        return advice or ["The loader's threads are fully used, so only more cores will make it faster."]
