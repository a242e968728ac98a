"""Writes small OCI image layouts, sound or not."""

import gzip
import hashlib
import io
import json
import shutil
import subprocess
import tarfile
from pathlib import Path
from typing import NamedTuple

from abi import OCI_ARCHITECTURE

OCI = "application/vnd.oci.image."
TYPES = {
    "oci": (OCI + "manifest.v1+json", OCI + "config.v1+json", OCI + "layer.v1.tar+gzip"),
    "zstd": (OCI + "manifest.v1+json", OCI + "config.v1+json", OCI + "layer.v1.tar+zstd"),
    "docker": ("application/vnd.docker.distribution.manifest.v2+json",
               "application/vnd.docker.container.image.v1+json",
               "application/vnd.docker.image.rootfs.diff.tar.gzip"),
}


class Link(str):
    kind = tarfile.SYMTYPE


class HardLink(str):
    kind = tarfile.LNKTYPE


class Entry(NamedTuple):
    """A file, or with no content a folder, that has a mode or an owner of its own."""

    content: bytes | None = None
    mode: int = 0o755
    uid: int = 0
    gid: int = 0


TOOLS = """sh cat ls env touch true id rm mv ln cp mkdir rmdir chmod chown stat dd df find sort grep
           md5sum sleep su mount ip mknod mkfifo truncate readlink wc seq kill tar""".split()


def base_files():
    """A system that is nothing like the host's: busybox, and no /usr/bin."""
    return {"bin/busybox": Path(shutil.which("busybox")).read_bytes(), "etc/release": b"base\n",
            **{f"bin/{tool}": Link("/bin/busybox") for tool in TOOLS}}


def tar_of(files):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(name)
            entry.mode = 0o755
            if isinstance(content, str):
                entry.type, entry.linkname, content = content.kind, str(content), b""
            elif isinstance(content, Entry):
                content, entry.mode, entry.uid, entry.gid = content
                entry.type, content = (tarfile.DIRTYPE, b"") if content is None else (
                    tarfile.REGTYPE, content)
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return data.getvalue()


def digest(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


def compress(tar, kind):
    if kind.endswith("zstd"):
        return subprocess.run(["zstd", "-c"], input=tar, capture_output=True, check=True).stdout
    return gzip.compress(tar, 0, mtime=0)


class Layout:
    def __init__(self):
        self.files = {"oci-layout": b'{"imageLayoutVersion": "1.0.0"}'}
        self.entries = []

    def blob(self, kind, content):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.files["blobs/" + digest(data).replace(":", "/")] = data
        return {"mediaType": kind, "digest": digest(data), "size": len(data)}

    def manifest(self, layers, env=("PATH=/bin",), types="oci", architecture=OCI_ARCHITECTURE,
                 **start):
        manifest, config, layer = TYPES[types]
        tars = [files if isinstance(files, bytes) else tar_of(files) for files in layers]
        return self.blob(manifest, {
            "schemaVersion": 2,
            "config": self.blob(config, {
                "os": "linux", "architecture": architecture,
                "config": {"Env": list(env), **start},
                "rootfs": {"type": "layers", "diff_ids": list(map(digest, tars))}}),
            "layers": [self.blob(layer, compress(tar, layer)) for tar in tars]})

    def add(self, entry, tag=None):
        names = {"annotations": {"org.opencontainers.image.ref.name": tag}} if tag else {}
        self.entries.append(entry | names)
        self.files["index.json"] = json.dumps(
            {"schemaVersion": 2, "manifests": self.entries}).encode()
        return self

    def write(self, caller, name):
        if name.endswith(".tar"):
            return caller.file(name, tar_of(self.files))
        for path, data in self.files.items():
            caller.file(f"{name}/{path}", data)
        return caller.folder(name)


def layout_of(*layers, **options):
    layout = Layout()
    return layout.add(layout.manifest([base_files(), *layers], **options))


def docker_archive(*layers, tags=("app:1",)):
    """As `docker save` wrote it before version 25, where a repeated layer is a symlink."""
    tars = [tar_of(files) for files in (base_files(), *layers)]
    paths = [f"{number}/layer.tar" for number in range(len(tars))]
    config = {"os": "linux", "config": {"Env": ["PATH=/bin"]},
              "rootfs": {"diff_ids": list(map(digest, tars))}}
    manifest = [{"Config": "config.json", "RepoTags": [tag], "Layers": paths} for tag in tags]
    return tar_of({
        **{path: tar if tars.index(tar) == number else Link(f"../{paths[tars.index(tar)]}")
           for number, (path, tar) in enumerate(zip(paths, tars))},
        "config.json": json.dumps(config).encode(), "manifest.json": json.dumps(manifest).encode()})


def root_folder(caller, files=()):
    for name, content in (base_files() | dict(files)).items():
        if isinstance(content, Link):
            caller.link(f"../tree/{name}", content)
        else:
            caller.file(f"../tree/{name}", content, 0o755)
    return caller.top / "tree"
