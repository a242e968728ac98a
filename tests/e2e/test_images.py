"""--image and `bailey image`: a root folder, an OCI layout or an archive, and the cache."""

import contextlib
import gzip
import json
import os
import tarfile

import pytest

from abi import OCI_ARCHITECTURE
from harness import READ_ONLY
from layouts import (OCI, Entry, HardLink, Layout, Link, base_files, docker_archive, layout_of,
                     root_folder, tar_of)
from stores import bytes_in, cache_of, layers_in, running

pytestmark = pytest.mark.usefixtures("stores")


@pytest.mark.core
@pytest.mark.parametrize("name, types", [("image", "oci"), ("image.tar", "docker")])
def test_layers_whiteouts_and_the_environment_apply(caller, name, types):
    first = {"app/gone": b"", "app/kept": b"", "opaque/old": b"", "opt/bin/tool": b"#!/bin/sh\n"}
    second = {"app/.wh.gone": b"", "opaque/.wh..wh..opq": b"", "opaque/new": b"",
              "opt/bin/tool": b"#!/bin/sh\necho $WORD $OURS; ls /app /opaque; ls /usr/bin\n"}
    layout = layout_of(first, second, types=types, env=["PATH=/opt/bin:/bin", "WORD=a=b", "OURS=1"])
    done = caller.run("--image", layout.write(caller, name), "--env", "OURS=2", "tool")
    assert done.stdout.split() == ["a=b", "2", "/app:", "kept", "/opaque:", "new"], done.stderr
    assert "/usr/bin: No such file" in done.stderr


def test_a_root_folder_is_read_only_and_has_grants_inside_it(caller):
    tree = root_folder(caller, {"var/tmp/other": b"image\n", "etc/hosts": Link("/nowhere")})
    before = sorted(tree.rglob("*"))
    script = f"""cat /etc/release /var/tmp/other; ls {caller.programs}/probe; id -un
                 touch /bin/new /etc/new /etc/release made /tmp/private"""
    done = caller.shell(script, "--image", tree, "--write", ".", "--read", caller.programs)
    assert done.stdout.split() == ["base", "image", f"{caller.programs}/probe", "sandbox"]
    assert done.stderr.count(os.strerror(READ_ONLY)) == 3
    assert sorted(tree.rglob("*")) == before and (caller.project / "made").exists()


def test_the_command_is_the_images_or_is_not_found(caller):
    done = caller.run("--image", root_folder(caller), "python3", "-V")
    assert done.returncode == 127 and caller.run("python3", "-V").returncode == 0


def test_rules_mean_the_images_files(caller):
    script = b"#!/bin/sh\necho ran\n"
    tree = root_folder(caller, {"bin/curl": script, "bin/twin": script, "data/a.key": b"key\n",
                                "data/a.txt": b"text\n", "data/b": b"b\n", "alias": Link("/data")})
    policy = caller.policy(image=str(tree), files={"deny": ["/data/*.key", "/alias/b"]},
                           exec={"deny": "curl"})
    done = caller.shell("/bin/curl; /bin/twin; cat /data/a.key /data/b /data/a.txt", "-p", policy)
    assert done.stdout == "ran\ntext\n" and done.stderr.count("Permission denied") == 3
    assert [caller.why("-p", policy, "read", f"/alias/{name}")["verdict"]
            for name in ("a.key", "b", "a.txt")] == ["deny", "deny", "allow"]

    policy = caller.policy(image=str(tree), exec={"system": False, "allow": ["sh", "/bin/twin"]})
    assert caller.shell("/bin/curl; echo $?; /bin/twin", "-p", policy).stdout == "126\nran\n"


def test_tools_in_the_images_home_are_not_hidden(caller):
    layout = layout_of({"srv/me/bin/tool": b"#!/bin/sh\necho >~/a && echo ~\n"},
                       env=["PATH=/srv/me/bin:/bin"]).write(caller, "other")
    done = caller.run("--image", layout, "tool",
                      env={"HOME": "/srv/me", "XDG_CACHE_HOME": str(caller.home)})
    assert done.stdout == "/home/sandbox\n"


@pytest.mark.host
@pytest.mark.once
@pytest.mark.parametrize("name", ["image", "image.tar"])
def test_it_is_unpacked_once_and_again_when_it_changes(caller, name):
    def inode():
        done = caller.run("--image", name, "sh", "-c", "cat /app/word; ls -i /bin/busybox")
        return done.stdout.split()[:2]

    layout_of({"app/word": b"one\n"}).write(caller, name)
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(caller.start(caller.bailey, "run", "--image", name, "true"))
                for _ in range(4)]
        assert [run.wait() for run in runs] == [0] * 4
    first = inode()
    assert first[0] == "one" and inode() == first
    layout_of({"app/word": b"two\n"}).write(caller, name)
    assert inode()[0] == "two"


@pytest.mark.abi
@pytest.mark.host
@pytest.mark.once
def test_a_tag_and_the_platform_choose_the_image(caller):
    layout = Layout()
    word = {text: layout.manifest([base_files() | {"word": text.encode()}]) for text in "abc"}
    layout.add(word["a"], "localhost/app:old").add(layout.blob(OCI + "index.v1+json", {
        "manifests": [word[text] | {"platform": {"os": "linux", "architecture": machine}}
                      for text, machine in [("b", "s390x"), ("c", OCI_ARCHITECTURE)]]}), "new")
    layout.write(caller, "image.tar")
    runs = [caller.run("--image", f"image.tar{tag}", "cat", "/word")
            for tag in (":old", ":new", "", ":other")]
    assert [done.stdout for done in runs] == ["a", "c", "", ""]
    assert "PATH:TAG" in runs[2].stderr and "with the tag other" in runs[3].stderr


@pytest.mark.host
@pytest.mark.once
def test_a_layer_cannot_write_outside_its_root(caller):
    victim = caller.file("../victim/file")
    climb = "../" * 12 + str(victim.parent)[1:]
    attempts = [{f"{climb}/file": b"x"}, {f"{victim}": b"x"},
                {"out": Link(victim.parent), "out/file": b"x", "out/new": b"x"},
                {"out": Link(climb), "out/.wh.file": b""}, {"../config.json": b"x"},
                {"alias": HardLink(f"{climb}/file")}]
    for number, layer in enumerate(attempts):
        done = caller.run("--image", layout_of(layer).write(caller, str(number)), "cat", "/alias")
        assert done.returncode in (1, 125) and done.stdout == ""
    caller.file("climbs.tar", tar_of({"out": Link(victim.parent), "out/file": b"x"}))
    assert caller.run("--image", "climbs.tar", "true").returncode == 125
    assert list(victim.parent.iterdir()) == [victim]
    assert (victim.read_text(), victim.stat().st_nlink) == ("content\n", 1)


def damage(layout, word):
    """Changes a byte, and not the size, of the blob that holds `word`."""
    (name,) = [name for name, data in layout.files.items() if word in data and "blobs" in name]
    layout.files[name] = layout.files[name].replace(word, word.upper())
    return name


BREAKAGES = {
    "layer": (lambda layout: damage(layout, b"marker"), "layer 2"),
    "config": (lambda layout: damage(layout, b"diff_ids"), "does not match its digest"),
    "manifest": (lambda layout: damage(layout, b"+gzip"), "does not match its digest"),
    "missing": (lambda layout: layout.files.pop(damage(layout, b"marker")), "No such file"),
    "index": (lambda layout: layout.files.update({"index.json": b"{"}), "is not a JSON object"),
    "digest": (lambda layout: layout.add({"digest": "sha256:../../x"}), "not a SHA-256 digest"),
    "old": (lambda layout: layout.files.update({"manifest.json": layout.files.pop("index.json")}),
            "is not a JSON array"),
}


@pytest.mark.host
@pytest.mark.once
@pytest.mark.parametrize("name", ["image", "image.tar"])
@pytest.mark.parametrize("breakage", BREAKAGES)
def test_a_broken_image_is_refused_and_leaves_nothing(caller, breakage, name):
    layout, (spoil, cause) = layout_of({"file": b"marker"}), BREAKAGES[breakage]
    spoil(layout)
    before = set(cache_of(caller).glob("*/*"))
    done = caller.shell("echo ran", "--image", layout.write(caller, name))
    assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr
    assert set(cache_of(caller).glob("*/*")) == before


@pytest.mark.host
@pytest.mark.once
def test_what_is_no_image_is_refused_with_the_cause(caller):
    foreign = layout_of(architecture="s390x").write(caller, "foreign")
    cut = caller.file("cut.tar", tar_of(layout_of().files)[:20000])
    for image, cause in [("python:3.12", "bailey image pull python:3.12"),
                         (caller.file("text"), "tar"),
                         (cut, "Truncated"), (foreign, "linux/s390x"), ("/", "host's own")]:
        done = caller.shell("echo ran", "--image", image)
        assert (done.returncode, done.stdout) == (125, "") and cause in done.stderr, done.stderr


def test_a_task_cannot_write_an_image_or_the_cache(user):
    user.environment.pop("XDG_CACHE_HOME", None)
    tree = root_folder(user)
    assert user.run("--image", layout_of().write(user, "image"), "true").returncode == 0
    script = f"for d in {tree}/bin {cache_of(user)} ~/.cache; do touch $d/new && echo $d; done"
    assert user.shell(script, "--image", tree, "--write", "..").stdout == f"{user.home}/.cache\n"


@pytest.mark.guest
@pytest.mark.once
@pytest.mark.extra
def test_what_podman_saves_runs(root):
    root.file("root.tar", tar_of(base_files()))
    done = root.host("sh", "-ec", f"""
        podman="podman --root {root.top}/store --storage-driver vfs --events-backend none"
        mkdir -p /etc/containers
        echo '{{"default": [{{"type": "insecureAcceptAnything"}}]}}' >/etc/containers/policy.json
        $podman import -c 'ENV PATH=/bin' -c 'ENV WORD=saved' root.tar app:1
        $podman save --format oci-archive -o oci.tar app:1
        $podman save -o docker.tar app:1""")
    assert done.returncode == 0, done.stderr
    for image in ("oci.tar:1", "docker.tar", "docker.tar:app:1"):
        assert root.shell("echo $WORD; cat /etc/release", "--image", image).stdout == \
            "saved\nbase\n"


@pytest.mark.host
@pytest.mark.once
def test_each_form_of_one_image_gives_the_same_files_and_is_stored_once(caller):
    one, other = {"word": b"one\n"}, {"word": b"other\n", "more": b"more\n"}
    forms = [layout_of(one, other, one, types="zstd").write(caller, "zstd"),
             caller.file("old.tar", docker_archive(one, other, one)),
             caller.file("old.tgz", gzip.compress(docker_archive(one, other, one))),
             caller.file("two.tar", docker_archive(one, other, one, tags=["a:1", "b:1"])).name
             + ":b:1",
             layout_of(one, other, one, types="docker").write(caller, "new.tar")]
    before = layers_in(cache_of(caller))
    for image in forms:
        done = caller.run("--image", image, "cat", "/word", "/more")
        assert done.stdout == "one\nmore\n", done.stderr
    assert len(layers_in(cache_of(caller)) - before) <= 4
    assert "PATH:TAG" in caller.run("--image", "two.tar", "true").stderr


@pytest.mark.host
@pytest.mark.once
def test_an_index_with_variants_and_attestations_gives_the_plainest_image(user):
    layout = Layout()

    def entry(word, **platform):
        return layout.manifest([base_files() | {"word": word.encode()}]) | {
            "platform": {"os": "linux", "architecture": OCI_ARCHITECTURE} | platform}

    attestation = {"annotations": {"vnd.docker.reference.type": "attestation-manifest"}}
    listed = [entry("v3", variant="v3"), entry("note") | attestation, entry("v2", variant="v2"),
              entry("none", os="unknown", architecture="unknown"), entry("again", variant="v2")]
    layout.add(layout.blob(OCI + "index.v1+json", {"manifests": listed}))
    layout.add(entry("x") | attestation)
    assert user.run("--image", layout.write(user, "image"), "cat", "/word").stdout == "v2"


def cache_on_overlay(user):
    """A container's root is such a filesystem. It cannot be another overlay's upper folder."""
    folders = [user.folder(f"../{name}") for name in ("lower", "upper", "work", "cache")]
    options = "lowerdir={},upperdir={},workdir={}".format(*folders)
    return ["unshare", "--mount", "sh", "-ec", f"""mount -t overlay -o {options} none {folders[3]}
            export XDG_CACHE_HOME={folders[3]}
            exec setpriv --reuid {user.uid} --regid {user.uid} --clear-groups "$@" """, "sh"]


@pytest.mark.host
@pytest.mark.once
@pytest.mark.parametrize("cache", ["disk", "overlay"])
def test_a_layer_means_what_it_does_on_top_of_those_below(root, user, cache):
    decomposed = "e\u0301"
    first = {"usr/lib": Entry(mode=0o750), "lib": Link("usr/lib"), "usr/lib/old": b"old",
             "becomes-file/inner": b"", "becomes-folder": b"", "late/old": b"",
             "closed": Entry(mode=0), "closed/file": Entry(b"shut", 0o400, 5, 5)}
    second = {"lib/new": b"", "twin": HardLink("usr/lib/old"), "becomes-file": b"file",
              "becomes-folder": Entry(), "late/new": b"", "late/.wh..wh..opq": b"",
              "own": b"own", ".wh.own": b"", f"names/{decomposed}": b"",
              "setuid": Entry(b"", 0o6755)}
    script = """cd /; ls usr/lib late; echo names/*; stat -c %a usr/lib setuid
                stat -c %F lib becomes-*
                cat twin own"""
    done = root.host(*(cache_on_overlay(user) if cache == "overlay" else
                       ["setpriv", "--reuid", user.uid, "--regid", user.uid, "--clear-groups"]),
                     user.bailey, "run", "--image", layout_of(first, second).write(user, "image"),
                     "sh", "-c", script, env=user.environment, cwd=user.project)
    assert done.stdout.replace("\n", " ") == (
        f"late: new  usr/lib: new old names/{decomposed} 750 755 symbolic link regular file "
        "directory oldown"), done.stderr


@pytest.mark.host
@pytest.mark.once
def test_a_small_change_takes_little_room_and_many_layers_work(user):
    large = {"large": os.urandom(8 << 20)}
    assert user.run("--image", layout_of(large).write(user, "one"), "true").returncode == 0
    before = bytes_in(cache_of(user))
    assert user.run("--image", layout_of(large, {"a": b"ab"}).write(user, "two"), "cat",
                    "/a").stdout == "ab"
    assert bytes_in(cache_of(user)) - before < 64 << 10
    deep = layout_of(*({"top": b"%d" % number, f"all/{number}": b""} for number in range(127)))
    assert user.shell("cat /top; ls /all | wc -l", "--image", deep.write(user, "deep")).stdout == \
        "126127\n"


@pytest.mark.host
@pytest.mark.once
@pytest.mark.parametrize("name", ["image", "image.tar"])
def test_an_image_past_a_limit_is_refused_and_leaves_nothing(user, name):
    files = {f"many/{number}": b"" for number in range(100)}
    image = layout_of({"large": bytes(4 << 20)}, files, types="zstd").write(user, name)
    for variable, value in [("BAILEY_IMAGE_SIZE", "4M"), ("BAILEY_IMAGE_FILES", "100"),
                            ("BAILEY_IMAGE_SIZE", "lots")]:
        done = user.run("--image", image, "true", env={variable: value})
        assert done.returncode == 125 and variable in done.stderr, done.stderr
        assert layers_in(cache_of(user)) == set()
    limits = {"BAILEY_IMAGE_SIZE": "8M", "BAILEY_IMAGE_FILES": "200"}
    assert user.run("--image", image, "true", env=limits).returncode == 0


@pytest.mark.host
@pytest.mark.once
def test_a_file_that_claims_to_be_huge_is_refused_by_its_header(user):
    entry = tarfile.TarInfo("huge")
    entry.size = 1 << 40
    done = user.run("--image", layout_of(entry.tobuf() + bytes(4096)).write(user, "image"), "true")
    assert done.returncode == 125 and "too large" in done.stderr


def listed(caller):
    done = caller.verb("image", "list", "--json")
    return {each["name"].rpartition("/")[2]: each["in_use"] for each in json.loads(done.stdout)}


@pytest.mark.host
@pytest.mark.once
def test_the_cache_keeps_within_its_bound_and_never_loses_what_is_in_use(user):
    def use(name, *flags):
        return user.run("--image", name, *flags, "cat", "/word", env={"BAILEY_IMAGE_CACHE": "20M"})

    for name in "abcde":
        layout_of({"word": name.encode(), "fill": os.urandom(4 << 20)}).write(user, name)
    with running(user, "--image", "b") as sandbox:
        assert user.verb("snapshot", sandbox, "kept").returncode == 0
    with running(user, "--image", "a") as sandbox:
        assert [use(name).stdout for name in "cdce"] == list("cdce")
        assert listed(user) == {"a": True, "b": True, "c": False, "e": False}
        assert bytes_in(cache_of(user)) < 20 << 20
        assert "Freed 8.0M" in user.verb("image", "prune").stdout
        assert "stay" in user.verb("image", "rm", user.project / "a", user.project / "b").stderr
        assert listed(user) == {} and user.verb("image", "rm", "a").returncode == 125
        assert user.verb("exec", sandbox, "cat", "/word").stdout == "a"
    assert user.run("--from", "kept", "cat", "/word").stdout == "b"
    assert user.verb("snapshot", "rm", "kept").returncode == 0
    assert user.verb("image", "prune").returncode == 0 and layers_in(cache_of(user)) == set()


@pytest.mark.host
@pytest.mark.once
def test_what_the_first_release_unpacked_is_left_for_its_sandboxes(user):
    old = user.file(f"../home/.cache/bailey/images/{'a' * 64}/root/file")
    assert user.run("--image", layout_of().write(user, "image"), "true").returncode == 0
    assert user.verb("image", "prune", "--all").returncode == 0 and old.exists()
