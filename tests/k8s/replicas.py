"""The chart's baileyd, and calls to one replica of it in E2B's protocol."""

import base64
import http.client
import json
import ssl
import struct

import certificates
from cluster import PATIENCE, TOP, eventually, host, write
from harness import REPOSITORY

NAMESPACE, NAME = "service", "bailey-sandboxes"
PODS = f"/api/v1/namespaces/{NAMESPACE}/pods"
VALUES = {"image": {"pullPolicy": "Never"}, "baileyd": {
    "enabled": True, "image": {"tag": "1"}, "tlsSecret": "tls", "drainSeconds": PATIENCE,
    "args": ["--max-sandboxes=2", "--pool-min=0", "--client-timeout=5m"],
    "resources": {"requests": {"cpu": "10m", "memory": "64Mi"}, "limits": {"memory": "1Gi"}}}}


def install(cluster):
    """Only that part of the chart, since a node has room for one node agent. Returns a key."""
    key = host(REPOSITORY / "build/baileyd", "--keys", TOP / "keys", "--new-key", "app").stdout
    private, certificate = certificates.issue("service", certificates.issue("service CA"))
    cluster.request("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
    for name, data in {"baileyd-keys": {"keys": (TOP / "keys").read_text()}, "tls": {
            "tls.crt": certificate.public_bytes(certificates.PEM).decode(),
            "tls.key": certificates.key_text(private).decode()}}.items():
        cluster.request("POST", f"/api/v1/namespaces/{NAMESPACE}/secrets",
                        {"metadata": {"name": name}, "stringData": data})
    objects = host("helm", "template", "bailey", REPOSITORY / "deploy/chart", "--namespace",
                   NAMESPACE, "--values", write(TOP / "service-values", VALUES),
                   "--show-only=templates/baileyd.yaml").stdout
    host("kubectl", "create", "--validate=false", "-f", "-", input=objects)
    return key.strip()


def endpoints(cluster):
    """The addresses to which the one Service sends."""
    found = cluster.get(f"/api/v1/namespaces/{NAMESPACE}/endpoints/{NAME}")
    return {each["ip"] for subset in found.get("subsets", [])
            for each in subset.get("addresses", [])}


class Replica:
    def __init__(self, cluster, number, key):
        self.cluster, self.path, self.key = cluster, f"{PODS}/{NAME}-{number}", key
        self.address = eventually(lambda: self.pod()["status"].get("podIP"))
        eventually(lambda: self.address in endpoints(cluster))

    def pod(self):
        return self.cluster.get(self.path)

    def send(self, method, path, body=None, **headers):
        connection = http.client.HTTPSConnection(self.address, 8080, timeout=PATIENCE,
                                                 context=ssl._create_unverified_context())
        connection.request(method, path, body,
                           {name.replace("_", "-"): value for name, value in headers.items()})
        response = connection.getresponse()
        return response.status, response.read()

    def api(self, method, path, body=None):
        status, text = self.send(method, path, body and json.dumps(body), X_API_Key=self.key)
        return status, text and json.loads(text)

    def create(self):
        status, sandbox = self.api("POST", "/v2/sandboxes", {"templateID": "base", "timeout": 3000})
        assert status == 201, sandbox
        return sandbox

    def shell(self, sandbox, script):
        request = json.dumps({"process": {"cmd": "sh", "args": ["-c", script]}}).encode()
        _, stream = self.send(
            "POST", "/process.Process/Start", struct.pack(">BI", 0, len(request)) + request,
            Content_Type="application/connect+json", E2b_Sandbox_Id=sandbox["sandboxID"],
            X_Access_Token=sandbox["envdAccessToken"])
        output = b""
        while stream:
            end = 5 + int.from_bytes(stream[1:5])
            message, stream = json.loads(stream[5:end]), stream[end:]
            assert "error" not in message, message
            output += base64.b64decode(message.get("event", {}).get("data", {}).get("stdout", ""))
        return output.decode()
