"""Coverage-guided fuzzing of the readers that are in Python: readers.py TARGET|all SECONDS.

An input's first byte picks a file of a small dataset, and the rest replaces that file. Whatever it holds, the dataset
must be read or be refused with a StokerError, within ten seconds and 2 GB. Other errors are listed, each kind once, and
their inputs are kept in build/fuzz.
"""

import contextlib
import os
import resource
import subprocess
import sys
import tempfile
import traceback
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["stoker"]):
    import stoker
    from stoker.sources import leveldb_files, tar_members

from datasets_to_fuzz import TARGETS

KEPT = Path(__file__).parents[1] / "build/fuzz"


class AnyChecksum(int):
    """Lets mutations through to the code behind a checksum."""

    def __ne__(self, other):
        return False


def fuzz(name, seconds):
    warnings.simplefilter("ignore")
    os.environ["STOKER_CACHE"] = "off"
    leveldb_files._checksum, tar_members._is_header = lambda _: AnyChecksum(), lambda _: True
    (corpus := KEPT / name).mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="stoker-fuzz-"))
    files, read = TARGETS[name](folder)
    originals, seen = [file.read_bytes() for file in files], set()
    read()
    for number, content in enumerate(originals):
        (corpus / f"seed{number}").write_bytes(bytes([number]) + content)

    def test(data):
        number = data[0] % len(files) if data else 0
        files[number].write_bytes(data[1:])
        try:
            with contextlib.suppress(stoker.StokerError):
                read()
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            ours = [frame for frame in frames if "/stoker/" in frame.filename] or frames
            kind = f"{name}-{type(error).__name__}-{Path(ours[-1].filename).stem}-{ours[-1].lineno}"
            if kind not in seen:
                seen.add(kind)
                (KEPT / f"finding-{kind}").write_bytes(data)
                print(f"FINDING {kind}: {error!r:.200}", flush=True)
        files[number].write_bytes(originals[number])

    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    flags = [f"-max_total_time={seconds}", "-timeout=10", "-len_control=0", f"-artifact_prefix={KEPT}/finding-{name}-"]
    atheris.Setup([sys.argv[0], str(corpus), *flags, "-verbosity=0", "-print_final_stats=1", "-print_funcs=0"], test)
    atheris.Fuzz()


if __name__ == "__main__":
    target, limit = sys.argv[1:]
    if target != "all":
        fuzz(target, limit)
    failed = False
    for each in TARGETS:
        print(each, flush=True)
        failed |= subprocess.run([sys.executable, __file__, each, limit], check=False).returncode != 0
    sys.exit(failed or any(KEPT.glob("finding-*")))
