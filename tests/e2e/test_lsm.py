"""What only BPF-LSM holds, and what it holds with no other boundary to help."""

import os
import signal
import time

import pytest

from containers import assert_read_slowly
from harness import wait_until

pytestmark = [pytest.mark.guest, pytest.mark.differs("BPF-LSM")]


def test_the_guest_tests_both_enforcers(root, user):
    assert root.lsm and not user.lsm and user.has("landlock")


def test_a_file_that_appears_later_is_denied_and_each_denial_is_an_event(root):
    with root.probe("--write", ".", "--deny", "**/.env") as box:
        secret, twin = root.file("sub/.env"), root.file("sub/twin")
        calls = [("read",), ("link", "alias"), ("truncate",), ("rename", "moved"), ("unlink",)]
        for call, *others in calls:
            assert box(call, secret, *others) == "EACCES"
        for call, *others in calls[:4]:
            assert box(call, twin, *others) == "ok"
        assert (box("unlink", "moved"), box("create", ".env")) == ("ok", "EACCES")
        outside = root.host("sh", "-ec", "cat sub/.env; mv sub/.env x; ln x sub/.env; : >x; rm x")
        assert (outside.returncode, outside.stdout) == (0, "content\n")
    assert box.denials == [
        *[(name, str(secret), "--deny **/.env")
          for name in ("read", "link", "truncate", "rename", "remove")],
        ("create", str(root.project / ".env"), "--deny **/.env")]
    assert all(event["program"] == "probe" and event["pid"] > 1
               for event in box.events if event["verdict"] == "deny")
    assert f"denied read {secret}" in box.stderr and "partial" not in box.stderr


def test_a_rule_outlasts_the_host_replacing_the_file(root):
    root.file(".env")
    with root.probe("--write", ".", "--deny", ".env") as box:
        assert root.host("sed", "-i", "s/c/C/", ".env").returncode == 0
        assert box("read", ".env") == "EACCES"


def test_nothing_can_be_planted_under_a_protected_name(root):
    root.file("staged/hooks/run")
    with root.probe("-p", root.policy(files={"write": ".", "readonly": "./tool/hooks"})) as box:
        assert box("rename", "staged", "tool") == "EXDEV"
        assert box("symlink", "staged", "tool") == "EACCES"
        assert (box("mkdir", "tool"), box("mkdir", "tool/hooks")) == ("ok", "EACCES")
        assert (box("symlink", "staged", "other"), box("mkdir", "tool/docs")) == ("ok", "ok")
        assert box("rename", "tool", "moved") == box("rename", "staged", "tool/hooks") == "EACCES"


@pytest.mark.parametrize("rule", ["**/config/secrets.yml", "./*/config/secrets.yml",
                                  "./app/config/secrets.yml"])
def test_mv_copies_where_a_move_cannot_be_shown_to_be_safe(root, rule):
    root.file("app/new/main.yml"), root.file("app/planted/secrets.yml")
    done = root.shell("cd app; mv new config && cat config/main.yml; mv -T planted new && "
                      "rm -r config && ! mv new config", "--write", ".", "--deny", rule)
    assert (done.returncode, done.stdout) == (0, "content\n"), done.stderr
    assert [path.parent.name for path in root.project.glob("app/*/secrets.yml")] == ["new"]


def test_a_failed_epoch_write_frees_no_slot_and_changes_no_rule(root):
    hidden, shown = root.file("../hidden"), root.file("shown")
    with root.bound("unarmed", "--read", ".") as box:
        assert (box("read", hidden), box("read", shown)) == ("EACCES", "ok")


def test_what_the_kernel_mounts_for_itself_needs_no_rule(root):
    with root.bound("files", "--write", ".") as box:
        assert box("queue", "/bailey-test") == "ok"
        for flags in 0, os.MFD_HUGETLB:
            assert box("hold-memory", flags) == box("write", "/proc/self/fd/20") == "ok"
            assert box("ftruncate") == box("futimens") == "ok"
    assert box.denials == []
    with root.probe("--write", ".") as box:
        assert box("queue", "/bailey-test") == "ok"


def test_an_exec_pattern_covers_programs_built_later(root):
    with root.probe("--write", ".", "--exec", "./**/*.bin") as box:
        assert box("exec", root.program("x/a.bin")) == "ok"
        assert box("exec", root.program("x/a.out")) == "EACCES"
        assert box("rename", "x/a.out", "x/b.bin") == "EXDEV"
    assert ("allow", str(root.project / "x/a.bin")) in [
        (event["verdict"], event["target"]) for event in box.events if event["kind"] == "exec"]


def test_a_setuid_file_cannot_be_rewritten(root):
    with root.probe("--write", ".") as box:
        assert box("write", root.file("setuid", mode=0o4755)) == "EACCES"
        assert box("write", root.file("plain", mode=0o755)) == "ok"


def test_a_path_too_deep_to_walk_is_denied(root):
    root.host("mkdir", "-p", "/".join(["d"] * 1030))
    with root.probe("--write", ".") as box:
        assert box("create", "/".join(["d"] * 1000 + ["file"])) == "ok"
        assert box("create", "/".join(["d"] * 1030 + ["file"])) == "EACCES"
    assert [rule for _, _, rule in box.denials] == ["too-deep"]


@pytest.mark.parametrize("pattern, name, twin", [
    ("**/.env", ".env", ".envy"), ("**/*.pem", "k.pem", "k.pum"),
    ("**/*.pem", "longer-than-a-word.pem", "longer-than-a-word.pe"),
    ("**/*.pem", "k" * 100 + ".pem", "k" * 100), ("**/x/**/key", "x/1/2/3/4/5/6/7/8/key", "key")])
def test_a_pattern_finds_a_name_at_any_distance_from_the_file(root, pattern, name, twin):
    """The distances lie around the walk's window of names, and its word of sifted ones."""
    places = [("d/" * above, "/d" * below + "/file")
              for above in (0, 9) for below in (0, 6, 7, 8, 15, 62, 63, 64, 70)]
    with root.probe("--write", ".", "--deny", pattern) as box:
        for above, below in places:
            denied, allowed = (root.file(above + each + below) for each in (name, twin))
            assert (box("read", denied), box("read", allowed)) == ("EACCES", "ok"), (above, below)


def test_rules_hold_on_an_overlay(root, user):
    for name in ("lower/.env", "lower/twin"):
        user.file(name)
    user.folder("upper"), user.folder("work")
    merged = user.folder("merged")
    assert root.host("mount", "-t", "overlay", "none", merged, "-o",
                     "lowerdir=lower,upperdir=upper,workdir=work", cwd=user.project).returncode == 0
    root.top.chmod(0o777)
    try:
        with root.probe("--write", merged, "--deny", "**/.env",
                        env={"SUDO_UID": str(user.uid), "SUDO_GID": str(user.uid)},
                        cwd=merged) as box:
            for call in ("read", "write", "touch", "unlink"):
                assert (box(call, ".env"), box(call, "twin")) == ("EACCES", "ok")
    finally:
        root.host("umount", merged)


def test_the_programs_alone_hold_grants_against_root(root):
    readable, writable, hidden = root.file("in/f"), root.file("out/f"), root.file("../hidden")
    with root.bound("files", "--read", "in", "--write", "out") as box:
        assert [box("read", path) for path in (hidden, readable)] == ["EACCES", "ok"]
        for call in ("write", "empty", "truncate", "chmod", "chown", "touch", "xattr", "acl",
                     "unlink"):
            assert (box(call, readable), box(call, writable)) == ("EACCES", "ok"), call
        for call in ("create", "mkfifo", "mkdir", "rmdir"):
            name = call.replace("rm", "mk")
            root.folder("in/mkdir") if call == "rmdir" else None
            assert (box(call, f"in/{name}"), box(call, f"out/{name}")) == ("EACCES", "ok"), call
        assert box("link", readable, "out/alias") == "EACCES"
        assert (box("exec", root.program("out/t")), box("exec", "/bin/true")) == ("EACCES", "ok")


def test_the_programs_alone_forbid_mount_bpf_and_reaching_outwards(root):
    with root.start("sleep", "100") as neighbour:
        calls = [("mount", root.folder("point")), ("umount", "point"), ("bpf",),
                 ("signal", neighbour.pid), ("trace", neighbour.pid)]
        with root.bound("net") as unbound:
            assert [unbound(*call) for call in calls] == ["ok"] * 5
        calls[1] = ("umount", "/dev/shm")
        with root.bound("files", "--write", ".") as box:
            assert [box(*call) for call in calls] == ["EPERM"] * 5
            assert (box("signal", "child"), box("trace", "child")) == ("ok", "ok")
    assert [(name, rule) for name, _, rule in box.denials] == [
        (name, "confinement") for name in ("mount", "mount", "bpf", "signal", "trace")]


def test_a_cgroup_below_the_bound_one_is_covered(root):
    hidden = root.file("../hidden")
    with root.bound("files", "--write", ".") as box:
        pid = open(f"/proc/{box.process.pid}/task/{box.process.pid}/children").read().strip()
        own = "/sys/fs/cgroup" + open(f"/proc/{pid}/cgroup").read().strip().removeprefix("0::")
        os.mkdir(f"{own}/below")
        for cgroup, answer in [(f"{own}/below", "EACCES"), ("/sys/fs/cgroup", "ok")]:
            with open(f"{cgroup}/cgroup.procs", "w") as procs:
                procs.write(pid)
            assert box("read", hidden) == answer
        os.rmdir(f"{own}/below")


def test_a_flood_of_denials_is_counted_even_where_events_are_lost(root):
    root.file(".env")
    flood = "read\t.env\n" * 3000
    with root.probe("--write", ".", "--deny", ".env") as box:
        box.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: ") T " in open(f"/proc/{box.process.pid}/stat").read())
        box.process.stdin.write(flood)
        box.process.stdin.flush()
        assert {box.process.stdout.readline() for _ in range(3000)} == {"EACCES\n"}
        box.process.send_signal(signal.SIGCONT)
    assert box.report["events_lost"] > 0
    assert box.report["events_lost"] + len(box.denials) == 3000
    assert "events were lost" in box.stderr


def test_a_flood_is_read_no_faster_than_the_manual_says(root):
    """The bound grows with the time taken, so a slow machine cannot fail it."""
    root.file(".env")
    started = time.monotonic()
    with root.probe("--write", ".", "--deny", ".env") as box:
        assert box("flood", ".env", 3) == "EACCES"
    assert_read_slowly(box, time.monotonic() - started)


def test_text_from_the_sandbox_is_escaped(root):
    done, receipt = root.receipt("--write", ".", "--deny", "**/*.key", "--", "sh", "-c",
                                 r"""exec 2>/dev/null; : >"$(printf '\033[2J\n\377é.key')" """)
    assert receipt["denials"][0]["target"].endswith(r"/\x1b[2J\x0a\xffé.key")
    assert "\x1b" not in done.stderr and len(done.stderr.splitlines()) == 1


def test_audit_mode_reports_the_policys_rules_and_keeps_the_baselines(root):
    secret, kept, tool = root.file(".env"), root.file("Makefile"), root.program("tool")
    outside = root.file("../shown/file")
    root.host("git", "init", "-q")
    files = {"write": ".", "read": "../shown", "readonly": "Makefile",
             "deny": ["**/.env", ".git/hooks"]}
    calls = [("read", secret), ("write", kept), ("exec", tool)]
    with root.probe("-p", root.policy(files=files)) as box:
        assert [box(*call) for call in calls] == ["EACCES"] * 3
    with root.probe("-p", root.policy(mode="audit", files=files)) as box:
        assert [box(*call) for call in calls] == ["ok"] * 3
        assert (box("write", outside), box("create", ".git/hooks/new")) == ("EROFS", "EROFS")
    excused = {(event["operation"], event["target"]) for event in box.events
               if event["verdict"] == "would-deny"}
    assert excused >= {(call, str(path)) for call, path in calls}
    assert f"would deny read {secret}" in box.stderr
