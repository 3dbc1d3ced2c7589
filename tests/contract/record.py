"""Records the programs that have no digest yet: `make record-batches`. It never changes a digest that is there."""

import contextlib
import json
import os
import sys
import tempfile
import warnings
from pathlib import Path

from contract import data
from contract.digests import RECORDED, digest_of, recorded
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
    lines = (f"{json.dumps(name)}: {json.dumps(digests[name])}" for name in sorted(digests))
    RECORDED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
    sys.exit("\n".join(failed) or None)


if __name__ == "__main__":
    main()
