"""A Ray cluster of several nodes on this machine, which contacts nothing but loopback."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path


@contextlib.contextmanager
def local_cluster(nodes=2, head_cpus=0):
    """Yields Ray's `Cluster`. By default the head only consumes, as a GPU node would."""
    if "ray" in sys.modules:
        raise RuntimeError("Ray reads some of these settings when it is imported, so import it later.")
    with tempfile.TemporaryDirectory(prefix="ray", dir="/tmp", ignore_cleanup_errors=True) as home:
        # Without this file the head asks three clouds' metadata services where it is, with usage statistics off too.
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(
            HOME=home,
            RAY_TMPDIR=home,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",  # or it probes a public address to find its own
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9",
            GLOO_SOCKET_IFNAME="lo",
        )
        import ray  # noqa: PLC0415
        from ray.cluster_utils import Cluster  # noqa: PLC0415

        cluster = Cluster()
        try:
            add_node(cluster, head_cpus, include_dashboard=False)
            for _ in range(nodes):
                add_node(cluster)
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()  # these nodes alone


def add_node(cluster, cpus=1, **options):
    return cluster.add_node(
        num_cpus=cpus,
        num_gpus=0,
        resources={"TPU": 0},
        node_ip_address="127.0.0.1",
        object_store_memory=2**29,
        **options,
    )
