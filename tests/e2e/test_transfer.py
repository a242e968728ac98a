"""--in and --out."""

import os

import pytest


def tree(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if not path.is_dir())


@pytest.mark.core
def test_files_go_in_and_results_come_out(caller):
    caller.file("in/data/rows.csv", "1\n2\n")
    caller.link("in/latest", "data/rows.csv")
    done = caller.shell("pwd; tac latest >result; echo 3 >>data/rows.csv; exit 3",
                        "--in", "in", "--out", "deep/out")
    assert (done.returncode, done.stdout) == (3, "/workspace\n")
    out = caller.project / "deep/out"
    assert tree(out) == ["data/rows.csv", "result"]
    assert (out / "result").read_text() == "2\n1\n" and (out / "result").stat().st_uid == caller.uid
    assert (caller.project / "in/data/rows.csv").read_text() == "1\n2\n"


def test_one_file_goes_in_under_its_name(caller):
    assert caller.run("--in", caller.file("a/b.txt"), "cat", "b.txt").stdout == "content\n"
    done = caller.shell("echo ran", "--in", "absent")
    assert (done.returncode, done.stdout) == (125, "") and "absent" in done.stderr


def test_denied_files_are_not_copied_in(caller):
    for name in (".env", "sub/.env", "key", "twin"):
        caller.file(name)
    done = caller.shell("find . -type f", "--in", ".", "--deny", "**/.env", "--deny", "key")
    assert done.stdout == "./twin\n" and "denied copy" in done.stderr


def test_only_regular_files_come_out_and_follow_no_link(caller):
    victim = caller.file("../victim")
    caller.link("out/plain", victim)
    script = f"""ln -s {victim} link; mkfifo pipe; echo new >plain
                 mkdir shut; echo >shut/file; chmod 0 shut/file shut ."""
    assert caller.shell(script, "--out", "out").returncode == 0
    assert tree(caller.project / "out") == ["plain", "shut/file"]
    assert victim.read_text() == "content\n"


def test_a_symlink_in_the_destination_is_not_a_folder(caller):
    elsewhere = caller.folder("../elsewhere")
    caller.link("out/sub", elsewhere)
    done = caller.shell("mkdir sub; echo >sub/file; echo >twin", "--out", "out")
    assert done.returncode == 125 and "out/sub" in done.stderr
    assert tree(elsewhere) == [] and (caller.project / "out/twin").exists()


def test_out_respects_a_repository_and_protected_files(caller):
    config, kept = caller.file(".git/config"), caller.file("Makefile")
    done = caller.shell("mkdir .git; echo x | tee .git/config Makefile twin", "--out", ".",
                        "-p", caller.policy(files={"readonly": "Makefile"}))
    assert done.returncode == 0
    assert config.read_text() == kept.read_text() == "content\n"
    assert (caller.project / "twin").read_text() == "x\n"


def test_a_small_workspace_cannot_fill_the_hosts_disk(caller):
    policy = caller.policy(limits={"disk": "1M"})
    assert caller.shell("truncate -s 10G sparse", "-p", policy, "--out", "out").returncode == 0
    status = os.stat(caller.project / "out/sparse")
    assert status.st_size == 10 << 30 and status.st_blocks < 64
    done = caller.shell("head -c 600K /dev/zero >a; ln a b", "-p", policy, "--out", "out")
    assert done.returncode == 125 and "limits.disk" in done.stderr


def test_results_come_out_after_a_timeout(caller):
    done = caller.shell("echo >early; sleep 999", "--timeout", "3s", "--out", "out")
    assert done.returncode == 124 and tree(caller.project / "out") == ["early"]


def test_symlinks_come_out_only_when_asked_for(caller):
    for folder, flags in (("plain", []), ("whole", ["--keep-symlinks"])):
        assert caller.shell("ln -s /nowhere link", "--out", folder, *flags).returncode == 0
    assert os.listdir(caller.project / "plain") == []
    assert os.readlink(caller.project / "whole/link") == "/nowhere"
