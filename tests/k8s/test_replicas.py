"""The chart's replicas of baileyd."""

from pathlib import Path

import pytest

import replicas
from cluster import eventually


@pytest.mark.current
def test_a_sandbox_of_one_replica_is_used_through_the_other_until_it_has_drained(cluster):
    key = replicas.install(cluster)
    first, second = (replicas.Replica(cluster, number, key) for number in range(2))
    sandbox = first.create()
    path = f"/sandboxes/{sandbox['sandboxID']}"
    assert sandbox["sandboxID"].endswith("r0")
    eventually(lambda: second.api("GET", path)[0] == 200)
    assert second.shell(sandbox, "echo made >file; cat /etc/bailey/keys/keys; pwd") == (
        "/home/user\n")
    assert first.shell(sandbox, "cat file") == "made\n"
    assert second.send("GET", path, X_API_Key="e2b_" + "0" * 40)[0] == 401
    (cgroup,) = Path("/sys/fs/cgroup").glob(f"**/bailey-{sandbox['sandboxID'][:12]}")
    assert first.pod()["metadata"]["uid"].replace("-", "_") in str(cgroup)

    # A full replica passes a create on.
    other = first.create()
    assert eventually(first.create)["sandboxID"].endswith("r1")
    assert len(second.api("GET", "/v2/sandboxes")[1]) == 3
    assert second.api("DELETE", f"/sandboxes/{other['sandboxID']}")[0] == 204

    old = first.pod()["metadata"]["uid"]
    cluster.request("DELETE", first.path)
    eventually(lambda: "stops when none is left" in cluster.get(f"{first.path}/log"))
    eventually(lambda: replicas.endpoints(cluster) == {second.address})
    assert first.create()["sandboxID"].endswith("r1")
    assert second.shell(sandbox, "cat file") == "made\n"
    assert second.api("DELETE", path)[0] == 204
    eventually(lambda: first.pod()["metadata"]["uid"] != old)
    assert not cgroup.exists()
    cluster.request("DELETE",
                    f"/apis/apps/v1/namespaces/{replicas.NAMESPACE}/statefulsets/{replicas.NAME}")
    cluster.request("DELETE", f"{replicas.PODS}?gracePeriodSeconds=1")
    eventually(lambda: not cluster.get(replicas.PODS)["items"])
