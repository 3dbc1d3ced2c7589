"""Short ways to run the `stoker` command, as users run it."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

JOBS = Path(__file__).with_name("jobs")
WALK = JOBS / "walk.py"


def run(*arguments, status=0):
    result = subprocess.run([sys.executable, "-m", "stoker", *map(str, arguments)], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr
    return result.stdout if status == 0 else result.stdout + result.stderr


def command(*arguments, workflow=WALK, plots=False):
    return [sys.executable, "-m", "stoker", "run", workflow, *map(str, arguments), *([] if plots else ["--no-plots"])]


def walk(*arguments, status=0, workflow=WALK, plots=False, **variables):
    done = subprocess.run(
        command(*arguments, workflow=workflow, plots=plots), capture_output=True, text=True, env=os.environ | variables
    )
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def result(folder):
    return json.loads(Path(folder, "result.json").read_text())


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)
