"""`stoker mean`."""

from stoker import ops
from stoker.cli.options import PLAIN, Count, Data, Json, Opening, Threads, at_most
from stoker.cli.printing import progress_bar, show_json, show_rows
from stoker.core.errors import warn
from stoker.loader import sweep


def mean(
    data: Data,
    /,
    *,
    size: Count | None = None,
    samples: Count | None = None,
    threads: Threads = None,
    as_json: Json = False,
    opening: Opening = PLAIN,
) -> None:
    """Give each channel's mean and std over all pixels, on the 0 to 1 scale that Normalize takes.

    Args:
        size: First resize the short side to this and crop the central square, so that all images count alike.
        samples: Use at most this many, chosen at random.
    """
    source = at_most(opening.open(data), samples)
    recipe = [ops.Resize(size), ops.CenterCrop(size)] if size else []
    with progress_bar("Reading", len(source)) as advance:
        means, deviations, findings = sweep.channel_moments(source, recipe, threads, advance)
    if findings.errors:
        warn(f"{len(findings.errors):,} bad samples are left out. The first is {findings.errors[0]}")
    if as_json:
        show_json({"mean": means, "std": deviations, "samples": len(source) - len(findings.errors)})
    else:
        show_rows(
            [(name, [round(value, 4) for value in values]) for name, values in (("mean", means), ("std", deviations))]
        )
