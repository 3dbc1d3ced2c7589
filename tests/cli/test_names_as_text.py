"""A dataset's names reach terminals and pages as text, whatever they hold."""

import subprocess
import sys

import pytest
from pictures import jpeg

import stoker
from stoker import ops

NAME = "\x1b]0;title\x07\x9b2J\u202e[bold]<script>x"


@pytest.fixture
def hostile(tmp_path):
    (folder := tmp_path / f"set{NAME}" / NAME).mkdir(parents=True)
    (folder / f"good{NAME}.jpg").write_bytes(jpeg(40, 40))
    (folder / f"worse{NAME}.jpg").write_bytes(NAME.encode())
    return folder.parent


@pytest.mark.parametrize("command", ["info", "check", "mean", "preview", "index", "bench", "convert"])
def test_in_every_command(hostile, command, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    rest = [f"{NAME}.tar", "--skip-bad"] * (command == "convert")
    done = subprocess.run(
        [sys.executable, "-m", "stoker", command, hostile, *rest], capture_output=True, text=True, cwd=hostile.parent
    )
    output = done.stdout + done.stderr
    assert "[bold]<script>" in output
    assert not any(part in output for part in ("\x1b]", "\x07", "\x9b", "\u202e", "Traceback"))


def test_in_reports_and_notebooks(hostile):
    source = stoker.open(hostile)
    loader = stoker.Loader(source, [ops.CenterCrop(8)], batch_size=2, on_error="mask")
    with pytest.warns(UserWarning, match="script") as warned:
        batch = next(iter(loader))
    texts = [repr(source), loader.explain(), str(loader.errors[0]), str(warned[0].message), repr(batch)]
    assert all(line.isprintable() for text in texts for line in text.splitlines())
    assert [name for name in dir(batch) if name.startswith("_repr_")] == ["_repr_png_"]  # pixels, and no markup
