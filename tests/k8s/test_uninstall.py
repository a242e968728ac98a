"""What is left without the chart. No test can follow it."""

import urllib.request
from pathlib import Path

from cluster import RESOLVER, eventually
from rollout import FREE, TRY, containerd_files, helm, programs_in_kernel
from workloads import Pod


def test_uninstalling_removes_every_hook_pin_and_file(world):
    nginx = world.cluster.get("/api/v1/namespaces/site/pods")["items"][0]["status"]
    assert [(each["ready"], each["restartCount"]) for each in nginx["containerStatuses"]] == [
        (True, 0)]
    assert urllib.request.urlopen(f"http://{nginx['podIP']}/").read() == b"welcome"
    assert programs_in_kernel()
    helm("uninstall")
    assert not world.agent.pods()
    left = [path for folder in ("/run", "/var/lib", "/sys/fs/bpf", "/sys/fs/cgroup",
                                "/etc", "/opt") for path in Path(folder).glob("*bailey*")]
    assert left == [] and containerd_files() == world.config
    eventually(lambda: not programs_in_kernel())
    assert world.worker.run(TRY) == FREE
    assert f"{RESOLVER}:53" in world.worker.run("nslookup unlisted.example.test.")
    assert world.worker.curl("http://unlisted.example.test/") == "unlisted.example.test"
    assert Pod(world.cluster, "tenant", "after", declares=False).ready().run(TRY) == FREE
