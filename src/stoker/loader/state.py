"""A loader's state: a cursor, and enough about the run to refuse the wrong one."""

import json
from collections.abc import Mapping
from typing import Any

from stoker.core.arguments import integer
from stoker.core.errors import ConfigError, printable
from stoker.order.schedule import Cursor

VERSION = 1

Identity = dict[str, Any]  # samples, fingerprint and order


def dump(cursor: Cursor, seed: int, identity: Identity, group_size: int | None) -> dict[str, Any]:
    groups = {} if group_size is None else {"group_size": group_size}
    return {"version": VERSION, "seed": seed, "epoch": cursor.epoch, "position": cursor.position, **identity, **groups}


def restore(state: Any, identity: Identity, group_size: int | None) -> tuple[Cursor, int]:
    """The cursor and the seed."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise ConfigError(f"This is not what Loader.state_dict() returns: {state!r:.200}")
    if state["version"] != VERSION:
        raise ConfigError(
            f"The state has version {state['version']!r}, and this stoker reads {VERSION}. Upgrade stoker."
        )
    if missing := [key for key in ("seed", "epoch", "position", *identity) if key not in state]:
        raise ConfigError(f"The state is damaged: it has no {missing[0]!r}.")
    saved = {key: state[key] for key in identity}
    if differing := [key for key in identity if saved[key] != identity[key]]:
        saved_text, our_text = (printable(json.dumps(side, default=repr)) for side in (saved, identity))
        raise ConfigError(
            f"The state is from another dataset or order; it differs in {' and '.join(differing)}.\n"
            f"  the state:   {saved_text}\n  this loader: {our_text}\n"
            "To go on with other data, leave the state out and call set_epoch()."
        )
    cursor = Cursor(
        integer("the state's epoch", state["epoch"], 0), integer("the state's position", state["position"], 0)
    )
    if cursor.position and state.get("group_size") != group_size:
        theirs, ours = (
            f"grouped in {size}s" if size else "not grouped" for size in (state.get("group_size"), group_size)
        )
        raise ConfigError(
            f"The state is from the middle of an epoch that was {theirs}, and here it is {ours}. Keep group_by and "
            "batch_size times the world size, or call set_epoch() to start an epoch afresh."
        )
    return cursor, integer("the state's seed", state["seed"])
