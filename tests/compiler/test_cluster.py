"""Training on two real Dask workers: on more data than they can hold, and with one killed."""

import sys

import pytest

from benchmarks import cluster

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")


@pytest.fixture(scope="module")
def client():
    with cluster.cluster() as client:
        yield client


def test_data_four_times_the_workers_memory(client):
    limits = client.run(lambda dask_worker: dask_worker.memory_manager.memory_limit).values()
    run = cluster.beyond_memory(client, steps=1)
    assert run["bytes"] >= 4 * sum(limits)
    assert run["error"] < cluster.TOLERANCE
    assert not run["restarted"]
    assert max(run["peaks"]) < min(limits)


def test_a_worker_killed_in_the_middle_of_a_step(client):
    client.wait_for_workers(cluster.WORKERS, timeout=60)
    run = cluster.worker_killed(client, steps=4, chunks=8)
    assert run["lost"] == {run["victim"]}
    assert run["visits"] > 4  # the chunk that it died on was made again
    assert run["change"] == 0
    assert run["error"] < cluster.TOLERANCE
