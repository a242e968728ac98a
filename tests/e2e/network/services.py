"""Real servers for a world: nginx with git and two package indexes, sshd, a proxy and Vault."""

import base64
import hashlib
import io
import json
import secrets
import shutil
import subprocess
import sysconfig
import tarfile
import zipfile

import pytest

from harness import wait_until

TOKEN = "sk-real-" + secrets.token_hex(16)
BASIC = base64.b64encode(f"user:{TOKEN}".encode()).decode()

NGINX = """
daemon off;
master_process off;
user root;
pid {folder}/nginx.pid;
events {{ worker_connections 4096; }}
http {{
    log_format seen escape=json '{{"server":"nginx","host":"$host","path":"$request_uri",'
        '"protocol":"$server_protocol","authorization":"$http_authorization",'
        '"connection":$connection}}';
    access_log {folder}/seen.jsonl seen;
    client_body_temp_path {folder}/temporary;
    proxy_temp_path {folder}/temporary;
    fastcgi_temp_path {folder}/temporary;
    uwsgi_temp_path {folder}/temporary;
    scgi_temp_path {folder}/temporary;
    client_max_body_size 0;
    server {{
        listen 192.0.2.10:80;
        listen 192.0.2.10:443 ssl http2;
        listen [2001:db8::10]:80;
        listen [2001:db8::10]:443 ssl http2;
        ssl_certificate {folder}/good.pem;
        ssl_certificate_key {folder}/good.pem;
        ssl_protocols TLSv1.2 TLSv1.3;
        root {folder}/www;
        location = /hello {{ return 200 "hello from $host\\n"; }}
        location ~ ^/(git|public)(/.*) {{
            set $gate "$1 $http_authorization";
            set $repository $2;
            add_header WWW-Authenticate 'Basic realm="git"' always;
            if ($gate !~ "^(public |git Basic {basic_pattern}$)") {{ return 401; }}
            include /etc/nginx/fastcgi_params;
            fastcgi_param SCRIPT_FILENAME /usr/lib/git-core/git-http-backend;
            fastcgi_param GIT_PROJECT_ROOT {folder}/git;
            fastcgi_param GIT_HTTP_EXPORT_ALL "";
            fastcgi_param PATH_INFO $repository;
            fastcgi_pass 127.0.0.1:9000;
        }}
        location /simple/ {{
            if ($http_authorization != "Basic {basic}") {{ return 401; }}
            default_type text/html;
        }}
        location /open/ {{
            default_type text/html;
        }}
        location /npm/ {{
            if ($http_authorization != "Bearer {token}") {{ return 401; }}
            default_type application/json;
        }}
        location / {{
            proxy_pass http://192.0.2.11;
            proxy_http_version 1.1;
            proxy_set_header Host $host;
            proxy_buffering off;
            proxy_request_buffering off;
        }}
    }}
}}
"""

NATIVE_MODULE = """
#include <Python.h>
static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "native"};
PyMODINIT_FUNC PyInit_native(void)
{
    PyObject *module = PyModule_Create(&definition);
    PyModule_AddIntConstant(module, "answer", 42);
    return module;
}
"""


def make_repository(world, name):
    path = world.folder / "git" / name
    script = """git init -q --bare -b main "$1" && cd "$1" && git config http.receivepack true
        tree=$(printf '100644 blob %s\\tREADME\\n' $(echo hello | git hash-object -w --stdin) |
            git mktree)
        git update-ref refs/heads/main \\
            $(git -c user.name=test -c user.email=test@example.test commit-tree -m first $tree)"""
    world.call("sh", "-ec", script, "sh", path)
    return path


def make_wheel(folder):
    folder.mkdir(parents=True)
    include = sysconfig.get_path("include")
    compile_it = ["cc", "-shared", "-fPIC", f"-I{include}", "-xc", "-", "-o", folder / "native.so"]
    subprocess.run(compile_it, input=NATIVE_MODULE.encode(), check=True)
    tag = "py3-none-" + sysconfig.get_platform().replace("-", "_")
    name = f"native-1.0-{tag}.whl"
    with zipfile.ZipFile(folder / name, "w") as wheel:
        wheel.write(folder / "native.so", "native.so")
        for file, text in {
            "METADATA": "Metadata-Version: 2.1\nName: native\nVersion: 1.0\n",
            "WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {tag}\n",
            "RECORD": "",
        }.items():
            wheel.writestr(f"native-1.0.dist-info/{file}", text)
    digest = hashlib.sha256((folder / name).read_bytes()).hexdigest()
    link = f'<a href="{name}#sha256={digest}">{name}</a>'
    (folder / "index.html").write_text(f"<!DOCTYPE html>{link}")


def make_npm_package(folder):
    (folder / "@scope").mkdir(parents=True)
    about = {"name": "@scope/pkg", "version": "1.0.0"}
    with tarfile.open(folder / "pkg.tgz", "w:gz") as archive:
        for file, text in {"package.json": json.dumps(about), "index.js": "exports.n = 42"}.items():
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    digest = base64.b64encode(hashlib.sha512((folder / "pkg.tgz").read_bytes()).digest()).decode()
    dist = {"tarball": "https://api.example.test/npm/pkg.tgz", "integrity": f"sha512-{digest}"}
    index = {**about, "dist-tags": {"latest": "1.0.0"}}
    index["versions"] = {"1.0.0": {**about, "dist": dist}}
    (folder / "@scope/pkg").write_text(json.dumps(index))


def start_nginx(world):
    folder = world.folder
    make_repository(world, "public.git")
    make_wheel(folder / "www/simple/native")
    make_npm_package(folder / "www/npm")
    pattern = BASIC.replace("+", "[+]")
    (folder / "nginx.conf").write_text(
        NGINX.format(folder=folder, token=TOKEN, basic=BASIC, basic_pattern=pattern)
    )
    world.serve(9000, "fcgiwrap", "-s", "tcp:127.0.0.1:9000")
    nginx = world.start("nginx", "-e", folder / "nginx.log", "-c", folder / "nginx.conf")
    wait_until(lambda: (folder / "nginx.pid").exists() or nginx.poll())


def start_sshd(world):
    """Returns the folder that holds a client's key, which anyone may read."""
    folder = world.folder / "ssh"
    folder.mkdir()
    for key in (world.folder / "host_key", folder / "key"):
        world.call("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
    (folder / "key").chmod(0o644)
    world.call("mkdir", "/run/sshd")
    settings = {
        "ListenAddress": "192.0.2.10",
        "HostKey": world.folder / "host_key",
        "AuthorizedKeysFile": folder / "key.pub",
        "ForceCommand": "echo hello from sshd",
        "DisableForwarding": "yes",
        "PasswordAuthentication": "no",
        "StrictModes": "no",
        "PidFile": "none",
    }
    options = [f"-o{name}={value}" for name, value in settings.items()]
    world.serve(22, "/usr/sbin/sshd", "-D", "-f", "/dev/null", *options)
    return folder


def start_proxy(world, more_settings=""):
    """Returns the proxy's log."""
    log = world.folder / "proxy.log"
    settings = f'Port 3128\nListen 127.0.0.1\nBasicAuth name pass-word\nLogFile "{log}"\n'
    (world.folder / "proxy.conf").write_text(settings + more_settings + "LogLevel Connect\n")
    world.serve(3128, "tinyproxy", "-d", "-c", world.folder / "proxy.conf")
    return log


class Vault:
    """A real Vault in development mode, on the world's loopback."""

    def __init__(self, world):
        program = shutil.which("vault")
        if not program:
            pytest.skip("there is no vault on PATH; scripts/install-deps extra fetches it")
        self.world = world
        self.env = {"VAULT_ADDR": "http://127.0.0.1:8200", "VAULT_TOKEN": secrets.token_hex(8)}
        options = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={self.env['VAULT_TOKEN']}"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        home = {"HOME": str(world.folder)}
        self.process = world.serve(8200, program, "server", *options, env=home, **quiet)
        wait_until(lambda: "data" in self.call("POST", "secret/data/up", data={"a": "b"}))

    def call(self, method, path, **body):
        header = f"X-Vault-Token: {self.env['VAULT_TOKEN']}"
        url = f"{self.env['VAULT_ADDR']}/v1/{path}"
        text = self.world.call("curl", "-sX", method, "-H", header, "-d", json.dumps(body), url)
        return json.loads(text or "{}")
