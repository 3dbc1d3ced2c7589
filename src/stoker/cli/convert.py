"""`stoker convert`."""

import re
import signal
import sys
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from stoker.cli.options import PLAIN, Cluster, Count, Data, Opening, Threads
from stoker.cli.printing import progress_bar, show_errors
from stoker.core.errors import ConfigError, printable
from stoker.storage.metadata import holds_videos
from stoker.storage.patterns import Finder
from stoker.storage.remote import is_url
from stoker.tools.convert.conversion import Conversion
from stoker.tools.convert.destination import Destination
from stoker.tools.scan import Scan


def convert(
    data: Data,
    destination: Path,
    /,
    *,
    to: Literal["lmdb", "leveldb", "recordio", "tar", "folder"] | None = None,
    resize: str | None = None,
    encode: Literal["jpeg", "png", "raw"] | None = None,
    quality: Annotated[int, Parameter(validator=validators.Number(gte=1, lte=100))] | None = None,
    shuffle: bool = False,
    seed: int = 0,
    shard_size: Count | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    threads: Threads = None,
    cluster: Cluster = None,
    opening: Opening = PLAIN,
) -> None:
    """Write a dataset in another format. By default each image keeps its bytes.

    Args:
        destination: The file or folder to make.
        to: Its format. By default its name decides: *lmdb, *leveldb, *.rec or *.tar.
        resize: The short side, or HEIGHTxWIDTH.
        encode: Encode the images anew. raw is for LMDB and LevelDB.
        quality: Of JPEGs that are encoded anew; 95 by default.
        shuffle: Write the samples in a random order.
        seed: Decides that order.
        shard_size: For tar: make a folder of shards with this many samples each.
        skip_bad: List bad samples and leave them out. Otherwise the first one stops the conversion.
        overwrite: Replace a dataset of the same format at the destination.
    """
    if resize is not None and not re.fullmatch(r"\d+(x\d+)?", resize):
        raise ConfigError(f"--resize takes a number or HEIGHTxWIDTH, not {resize!r}.")
    target = Destination.checked(destination, to, shard_size, overwrite)
    source = opening.open(data)
    if holds_videos(source):
        raise ConfigError(printable(f"{data} holds videos, and only images can be converted."))
    for place in [] if is_url(data) else Finder().all(data):
        target.check_apart(place.path)
    size = None if resize is None else tuple(map(int, resize.split("x")))
    conversion = Conversion(source, size, encode, quality, seed if shuffle else None, skip_bad)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))  # so that the draft is removed
    with progress_bar("Converting", len(source)) as advance:
        errors = conversion.write(target, Scan(threads, cluster, advance))
    show_errors(errors)
    left_out = f", and left out {len(errors):,} bad ones" if errors else ""
    print(printable(f"Wrote {len(source) - len(errors):,} samples to {destination}{left_out}."))
