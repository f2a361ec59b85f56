"""A Ray cluster of two nodes on this machine, which listens on loopback and contacts nothing else."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# Ray reads these as it is imported.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
os.environ["RAY_USAGE_STATS_REPORT_URL"] = ""  # Ray would otherwise report that the statistics are off.
os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # On any system, this keeps Ray to 127.0.0.1.

import ray
from ray.cluster_utils import Cluster

NODE = {"node_ip_address": "127.0.0.1", "num_cpus": 2, "object_store_memory": 200 << 20}


@contextmanager
def local_cluster() -> Iterator[Any]:
    """Starts the nodes and connects this process to them."""
    with (
        tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as folder,
        _variables(HOME=folder, RAY_TMPDIR=folder),
    ):
        # Without this file Ray asks the clouds' metadata servers where it runs, even with usage statistics off.
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        cluster = Cluster()
        try:
            cluster.add_node(**NODE, include_dashboard=False)
            cluster.add_node(**NODE)
            cluster.connect()
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@contextmanager
def _variables(**values: str) -> Iterator[None]:
    before = dict(os.environ)
    os.environ.update(values)
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)
