"""`stoker index`."""

from stoker.cli.options import PLAIN, Data, Opening, Threads
from stoker.cli.printing import byte_size, progress_bar, show_errors, show_rows
from stoker.core.caches import cache_folder
from stoker.core.errors import ConfigError
from stoker.storage.metadata import holds_videos
from stoker.tools import statistics
from stoker.tools.scan import Scan


def index(data: Data, /, *, threads: Threads = None, opening: Opening = PLAIN) -> None:
    """Fill the seek cache ahead, so that the first epoch is as fast as the later ones."""
    folder = cache_folder()
    if folder is None:
        raise ConfigError("STOKER_CACHE is off, so there is no cache to fill.")
    source = opening.open(data)
    with progress_bar("Indexing", len(source)) as advance:
        findings = statistics.check(
            source, Scan(threads, None, advance), every_frame=getattr(source, "format", "") in ("frames", "lrcn")
        )
    timings, errors = findings.timings, findings.errors
    show_errors(errors)
    if holds_videos(source):
        show_rows([("indexed", f"{len(source) - len(errors):,} videos"), ("bad", f"{len(errors):,}")])
        return
    others = len(source) - len(errors) - timings.cache_added - timings.cache_hits
    show_rows(
        [
            ("indexed now", f"{timings.cache_added:,}"),
            ("indexed before", f"{timings.cache_hits:,}"),
            ("not indexed", f"{others:,} (small, or not baseline JPEG)"),
            ("bad", f"{len(errors):,}"),
            ("cache", f"{byte_size(sum(file.size for file in folder.files('seek')))} in {folder.path}"),
        ]
    )
    if findings.cache_trouble:
        raise ConfigError(f"The seek cache could not be filled: {findings.cache_trouble}.")
