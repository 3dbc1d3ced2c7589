"""Real runs under torchrun and Lightning, on loopback."""

import json
import os
import socket
import sys

import pytest
from commands import JOBS
from pictures import output_of


def launch(script, *arguments, ranks):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}", "--master-addr=127.0.0.1"]
    torchrun += [f"--master-port={port}", "--local-addr=127.0.0.1"]
    command = [sys.executable, *(torchrun if ranks > 1 else []), JOBS / script, *arguments]
    return output_of(list(map(str, command)), env=os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"})


@pytest.mark.slow
def test_two_gloo_ranks_resume_and_evaluate_each_sample_once(photos, tmp_path):
    result = json.loads(launch("distributed.py", photos, tmp_path, ranks=2))
    assert result["resumed"] == result["unbroken"] != result["untrained"]
    assert result["evaluated"] == list(range(23))


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.slow
def test_lightning_resumes_from_every_kind_of_checkpoint(photos, tmp_path, ranks):
    launch("lightning_fit.py", photos, tmp_path, ranks=ranks)
    reports = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(ranks)]
    for epoch in range(3):
        seen = [i for report in reports for step in report["unbroken"]["steps"][4 * epoch :][:4] for i in step]
        assert sorted(seen) == list(range(24))
    for report in reports:
        unbroken = report.pop("unbroken")
        assert unbroken["steps"][:4] != unbroken["steps"][4:8]
        assert len(report) == 5
        for done, resumed in report.values():
            assert resumed == {"steps": unbroken["steps"][done:], "weights": unbroken["weights"]}
