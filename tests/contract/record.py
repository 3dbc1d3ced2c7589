"""Records the programs that have no digest yet: `make record-batches`. It never changes a digest that is there."""

import contextlib
import os
import sys
import tempfile
import warnings
from pathlib import Path

from contract import data
from contract.digests import RECORDED, as_text, digest_of, recorded
from contract.programs import PROGRAMS


def main():
    warnings.simplefilter("ignore")
    digests, failed = recorded(), []
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["STOKER_CACHE"] = os.path.join(folder, "cache")
        data.write_all(Path(folder))
        for name in [name for name in PROGRAMS if name not in digests]:
            try:
                digests[name] = digest_of(PROGRAMS[name])
            except Exception as error:
                failed.append(f"{name}: {error!r}")
    RECORDED.write_text(as_text(digests))
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
