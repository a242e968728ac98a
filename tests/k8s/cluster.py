"""A real cluster of one node. It changes the whole machine, so it runs only in the guest."""

import http.client
import json
import os
import ssl
import subprocess
import time
from pathlib import Path

import certificates
from harness import GUEST, REPOSITORY

ROUTE = os.environ.get("BAILEY_TEST_ROUTE")
# That route has containerd 2, and its node is laid out as GKE's are.
CURRENT = ROUTE == "current"
HAS_NRI = ROUTE != "base-spec"
TOP = Path("/var/lib/cluster")
NODE, API, DNS = "192.0.2.1", "10.96.0.1", "10.96.0.10"
HOSTS = {"api.example.test": "192.0.2.10", "open.example.test": "192.0.2.11",
         "unlisted.example.test": "192.0.2.12"}
HOSTS6 = {"open.example.test": "2001:db8::11", "unlisted.example.test": "2001:db8::12"}
METADATA = "169.254.169.254"
RESOLVER = METADATA if CURRENT else DNS
RUNTIMES = Path("/usr/local/lib/bailey-tests/current/bin")  # see scripts/install-deps
# In seconds. It bounds a hang, and says nothing about speed.
PATIENCE = int(os.environ.get("PATIENCE") or 900)
CONTAINERD_CONFIG = Path("/etc/containerd/config.toml")

CONTAINERD = """version = 2
disabled_plugins = [{disabled}]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "localhost/workload:1"
  disable_apparmor = true
  [plugins."io.containerd.grpc.v1.cri".cni]
    bin_dir = "/usr/lib/cni"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
    runtime_type = "io.containerd.runc.v2"
    base_runtime_spec = ""
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc]
    runtime_type = "io.containerd.runc.v2"
    [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runsc.options]
      BinaryName = "/usr/local/bin/runsc-as-runc"
  # Both are runc underneath, so a pod that is not refused does start.
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.kata-qemu]
    runtime_type = "io.containerd.runc.v2"
  [plugins."io.containerd.grpc.v1.cri".containerd.runtimes.secure]
    runtime_type = "io.containerd.other.v2"
[plugins."io.containerd.nri.v1.nri"]
  disable = false
  # Under emulation the runtime itself can stall for the usual two seconds.
  plugin_request_timeout = "20s"
"""

CONTAINERD_2 = """version = 3
imports = [
  'conf.d/*.toml',
]
disabled_plugins = [{disabled}]
[plugins.'io.containerd.cri.v1.images'.pinned_images]
  sandbox = 'localhost/workload:1'
[plugins.'io.containerd.cri.v1.runtime']
  disable_apparmor = true
  [plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runc.options]
    SystemdCgroup = true
[plugins.'io.containerd.nri.v1.nri']
  plugin_request_timeout = '20s'
"""
IMPORTED = """version = 3
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.runsc]
  runtime_type = 'io.containerd.runc.v2'
  options = {BinaryName = '/usr/local/bin/runsc-as-runc', SystemdCgroup = true}
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.kata-qemu]
  runtime_type = 'io.containerd.runc.v2'
  options = {SystemdCgroup = true}
[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.secure]
  runtime_type = 'io.containerd.other.v2'
"""
CONTAINERD_UNIT = f"""[Unit]
DefaultDependencies=no
[Service]
Type=notify
ExecStart=/usr/local/bin/containerd
Delegate=yes
KillMode=process
TimeoutSec={PATIENCE}
StandardOutput=append:{TOP}/containerd.log
"""

SCRIPTS = {
    # Debian has no shim for runsc. runc's waits for the output of `start`, which runsc gives to the
    # container. The mount hides a sysctl by which this runsc mistakes a pod for the host.
    "runsc-as-runc": f"""case " $* " in
        *" start "*) exec unshare -m sh -c 'mount -t tmpfs none /proc/sys/net && exec "$@"' \
            sh {RUNTIMES}/runsc "$@" </dev/null >/dev/null 2>&1 ;;
        esac
        exec {RUNTIMES}/runsc "$@" """,
    "keep-containerd": "while :; do containerd & echo $! >/run/containerd.pid; wait; done",
    "restart-containerd": """old=$(cat /run/containerd.pid); kill $old
        until [ "$(cat /run/containerd.pid)" != $old ] && ctr version; do sleep 1; done 2>&1""",
}

# Under emulation the kubelet's rounds would take most of the processor.
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"}, "clusterDomain": "cluster.local",
    "clusterDNS": [RESOLVER], "cgroupDriver": "systemd" if CURRENT else "cgroupfs",
    "tlsCertFile": f"{TOP}/cert.pem", "tlsPrivateKeyFile": f"{TOP}/key.pem",
    "makeIPTablesUtilChains": False, "localStorageCapacityIsolation": False, "cpuCFSQuota": False,
    "evictionHard": {"memory.available": "1Mi"}, "imageGCHighThresholdPercent": 100,
    "nodeStatusUpdateFrequency": "30s", "nodeLeaseDurationSeconds": 240, "syncFrequency": "3m",
    "volumeStatsAggPeriod": "1h", "crashLoopBackOff": {"maxContainerRestartPeriod": "20s"},
    "featureGates": {"KubeletCrashLoopBackOffMax": True},
}

COREFILE = f""". {{
    bind {DNS} {METADATA}
    log
    kubernetes cluster.local {{
        kubeconfig {TOP}/kubeconfig admin
    }}
    file {TOP}/zone test
}}
"""


def eventually(condition):
    """Returns its first true result. An assertion or a connection may fail until the deadline."""
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            result = condition()
            assert result, "gave up waiting"
            return result
        except (AssertionError, OSError, http.client.HTTPException):
            if time.monotonic() > deadline:
                raise
        time.sleep(2)


def host(*words, check=True, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, timeout=PATIENCE,
                          **options)
    assert done.returncode == 0 or not check, done
    return done


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def files_in(folder):
    return {path: path.read_text() for path in folder.rglob("*") if path.is_file()}


class Cluster:
    def __init__(self):
        assert GUEST and ROUTE, "run these with tests/k8s/run"
        os.environ.update(PATH=f"{os.environ['PATH']}:/mnt/bin", KUBECONFIG=f"{TOP}/kubeconfig",
                          GOGC="400")
        self.tls = self.idle = None
        self.answered_at = 0

    def spawn(self, name, *words):
        """Like a service, it is started again: on a busy machine some give up on a deadline."""
        with open(TOP / f"{name}.log", "w") as log:
            subprocess.Popen(["sh", "-c", 'until "$@"; do sleep 5; done', "sh", name,
                              *map(str, words)], stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def request(self, method, path, body=None, kind="application/json"):
        # The server closes a connection that has been idle for 90 s.
        if time.monotonic() > self.answered_at + 30:
            self.idle = None
        connection, self.idle = self.idle or http.client.HTTPSConnection(
            API, context=self.tls, timeout=PATIENCE), None
        connection.request(method, path, body and json.dumps(body),
                           {"Authorization": "Bearer admin", "Content-Type": kind})
        response = connection.getresponse()
        text, self.idle = response.read().decode(), connection
        self.answered_at = time.monotonic()
        assert response.status < 300, text
        return json.loads(text) if "json" in response.getheader("Content-Type", "") else text

    def get(self, path):
        return self.request("GET", path)

    def patch(self, path, body):
        return self.request("PATCH", path, body, "application/merge-patch+json")

    def prepare_machine(self):
        host("mount", "--make-rshared", "/")
        host("mount", "-t", "bpf", "bpf", "/sys/fs/bpf")
        host("mount", "-t", "tmpfs", "tmpfs", "/usr/local/bin")
        suite = {"current": "testing", "nri": "trixie", "base-spec": "bookworm"}[ROUTE]
        for program in [*Path("/mnt/containerd", suite).iterdir(), *[RUNTIMES / "runc"] * CURRENT]:
            Path("/usr/local/bin", program.name).symlink_to(program)
        Path("/usr/local/bin/containerd-shim-other-v2").symlink_to("containerd-shim-runc-v2")
        for name, text in SCRIPTS.items():
            write(f"/usr/local/bin/{name}", f"#!/bin/sh\n{text}\n").chmod(0o755)
        addresses = NODE, API, DNS, METADATA, *HOSTS.values(), *HOSTS6.values()
        host("ip", "-batch", "-", input="\n".join([
            "link add cluster up type dummy", *(f"address add {each} dev cluster"
                                                for each in addresses)]))
        write("/etc/machine-id", "0" * 32)
        ipam = {"type": "host-local", "routes": [{"dst": "0.0.0.0/0"}, {"dst": "::/0"}],
                "ranges": [[{"subnet": "10.244.0.0/24"}], [{"subnet": "fd00:244::/64"}]]}
        write("/etc/cni/net.d/pods.conflist", {"cniVersion": "1.0.0", "name": "pods", "plugins": [
            {"type": "bridge", "isGateway": True, "ipam": ipam},
            {"type": "portmap", "capabilities": {"portMappings": True}}
        ] if CURRENT else [{"type": "ptp", "ipam": ipam}]})
        unused = [f"snapshotter.v1.{name}" for name in ("aufs", "btrfs", "devmapper", "zfs")]
        write(CONTAINERD_CONFIG, (CONTAINERD_2 if CURRENT else CONTAINERD).format(
            disabled=", ".join(f'"io.containerd.{name}"' for name in unused)))

    def start_containerd(self):
        if not CURRENT:
            return self.spawn("keep-containerd")
        for folder in "/var", "/var/lib/containerd", "/opt":
            Path(folder).mkdir(exist_ok=True)
            host("mount", "--bind", folder, folder)
        host("mount", "-o", "remount,bind,ro", "/opt")
        write(CONTAINERD_CONFIG.with_name("conf.d") / "runtimes.toml", IMPORTED)
        write("/etc/systemd/system/containerd.service", CONTAINERD_UNIT)
        host("systemctl", "start", "containerd")

    def restart_containerd(self):
        host(*["systemctl", "restart", "containerd"] if CURRENT else ["restart-containerd"])

    def write_credentials(self):
        authority = certificates.issue("cluster CA")
        key, certificate = certificates.issue("cluster", authority, ["guest"], addresses=[API])
        write(TOP / "ca.pem", authority[1].public_bytes(certificates.PEM).decode())
        write(TOP / "cert.pem", certificate.public_bytes(certificates.PEM).decode())
        write(TOP / "key.pem", certificates.key_text(key).decode())
        write(TOP / "tokens", "admin,admin,admin,system:masters\n")
        write(TOP / "kubeconfig", {
            "apiVersion": "v1", "kind": "Config", "current-context": "admin",
            "clusters": [{"name": "test", "cluster": {
                "server": f"https://{API}", "certificate-authority": f"{TOP}/ca.pem"}}],
            "users": [{"name": "admin", "user": {"token": "admin"}}],
            "contexts": [{"name": "admin", "context": {"cluster": "test", "user": "admin"}}],
        }).chmod(0o600)
        self.tls = ssl.create_default_context(cafile=TOP / "ca.pem")

    def start_control_plane(self):
        self.spawn("etcd", "--data-dir=/run/etcd", "--heartbeat-interval=1000",
                   "--election-timeout=5000", "--unsafe-no-fsync", "--log-level=error")
        self.spawn("kube-apiserver", "--etcd-servers=http://127.0.0.1:2379",
                   f"--bind-address={API}", "--secure-port=443", f"--advertise-address={NODE}",
                   "--service-cluster-ip-range=10.96.0.0/24", f"--tls-cert-file={TOP}/cert.pem",
                   f"--tls-private-key-file={TOP}/key.pem", f"--token-auth-file={TOP}/tokens",
                   f"--service-account-key-file={TOP}/cert.pem", "--authorization-mode=RBAC",
                   f"--service-account-signing-key-file={TOP}/key.pem", "--allow-privileged",
                   "--service-account-issuer=https://cluster.test", "--watch-cache=false",
                   "--enable-priority-and-fairness=false",
                   "--kubelet-preferred-address-types=InternalIP")

    def start_the_rest(self):
        common = f"--kubeconfig={TOP}/kubeconfig", "--leader-elect=false", "--secure-port=0"
        controllers = ("daemonset deployment replicaset statefulset job garbagecollector "
                       "serviceaccount root-ca-cert-publisher endpoint endpointslice nodelifecycle")
        self.spawn("kube-controller-manager", *common, f"--root-ca-file={TOP}/ca.pem",
                   f"--controllers={controllers.replace(' ', ',')}",
                   "--node-monitor-grace-period=10m")
        self.spawn("kube-scheduler", *common)
        self.spawn("kubelet", common[0], f"--node-ip={NODE}", "--housekeeping-interval=10m",
                   f"--config={write(TOP / 'kubelet', KUBELET)}")
        write(TOP / "zone", "\n".join([
            "test. 60 SOA ns.test. root.test. 1 60 60 60 1",
            *(f"{name}. 60 A {address}" for name, address in HOSTS.items()),
            "_http._tcp.example.test. 60 SRV 0 0 80 open.example.test.", ""]))
        self.spawn("coredns", "-conf", write(TOP / "Corefile", COREFILE))

    def start(self):
        self.write_credentials()
        self.prepare_machine()
        self.start_control_plane()
        self.start_containerd()
        eventually(Path("/run/containerd/containerd.sock").exists)
        for image in sorted(REPOSITORY.glob("build/k8s/*.tar")):
            host("ctr", "-n", "k8s.io", "images", "import", image)
        eventually(lambda: self.get("/readyz"))
        self.start_the_rest()
        eventually(lambda: any(not node["spec"].get("taints")
                               for node in self.get("/api/v1/nodes")["items"]))

    def report(self):
        """What a failure needs beside it."""
        logs = [*TOP.glob("*.log"), *Path("/var/log/pods").glob("*bailey*/*/*.log")]
        return "\n".join(f"--- {log}\n" + "\n".join(
            line[:400] for line in log.read_text(errors="replace").splitlines()[
                -40 if "pods" in log.parts else -6:]) for log in logs)
