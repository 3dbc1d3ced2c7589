"""Starts the tests that need a real Ray cluster, in a network namespace. Those that need none are here."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from servers import Server

import stoker

TESTS = Path(__file__).parents[1]
OFFLINE = [sys.executable, TESTS / "offline.py"]


@pytest.fixture(scope="module")
def offline():
    trial = subprocess.run([*OFFLINE, "true"], capture_output=True, text=True)
    if trial.returncode:
        why = trial.stderr.strip().rpartition("\n")[2]
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs a network namespace: {why}")

    def run(*arguments):
        done = subprocess.run([*OFFLINE, sys.executable, *arguments], capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stdout[-20000:] + done.stderr[-5000:]
        return done.stdout

    return run


@pytest.mark.slow
def test_on_a_real_cluster(offline, tmp_path):
    last = offline("-m", "pytest", "-q", "--tb=short", f"--basetemp={tmp_path}/t", TESTS / "jobs/on_cluster.py")
    assert "skipped" not in last.splitlines()[-1]


@pytest.mark.slow
def test_the_example_feeds_ray_train(offline):
    assert "epoch 1: rank 0 saw 64, and all saw 128 once" in offline(TESTS.parent / "examples/ray_train.py")


@pytest.mark.slow
def test_an_unreachable_cluster_is_named(tmp_path):
    with socket.socket() as closed, socket.create_server(("127.0.0.1", 0)) as mute, Server(tmp_path) as web:
        closed.bind(("127.0.0.1", 0))
        ports = closed.getsockname()[1], mute.getsockname()[1], web.url.rpartition(":")[2]
        for port, why in zip(ports, ("refused", "timed out", "no head"), strict=True):
            code = f"import stoker; stoker.Loader([{{'label': 1}}], cluster='127.0.0.1:{port}').peek()"
            variables = os.environ | {"RAY_USAGE_STATS_ENABLED": "0"}
            last = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=variables).stderr
            assert f"StokerError: The cluster at 127.0.0.1:{port} cannot be reached" in last
            assert why in last


@pytest.mark.parametrize("address", ["", "local", "ray://127.0.0.1:10001", "127.0.0.1", "127.0.0.1:99999", 6379])
def test_an_address_that_would_start_or_proxy_a_cluster_is_refused(address):
    with pytest.raises(stoker.ConfigError, match="HOST:PORT"):
        stoker.Loader([{"label": 1}], cluster=address)


def test_map_without_a_cluster_is_an_epoch():
    loader = stoker.Loader([{"label": i} for i in range(5)], batch_size=2)
    assert (list(loader.map(lambda batch: int(batch["label"].sum()))), loader.epoch) == ([1, 5, 4], 1)
