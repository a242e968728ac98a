"""Help, manual pages, completions in the real shells, and what only a terminal gets."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest

from harness import PATIENCE, REPOSITORY

pytestmark = [pytest.mark.host, pytest.mark.once]
BUILD = REPOSITORY / "build"
TYPED = [
    ("bailey pol", "policy"), ("bailey policy lea", "learn"), ("bailey run --hi", "--hide"),
    ("bailey run --level hi", "high"), ("bailey policy init --use pyt", "python"),
    ("bailey policy why conn", "connect"), ("bailey policy check -p Makef", "Makefile"),
    ("baileyd --pool-mi", "--pool-min"), ("bailey snapshot li", "list"),
    ("bailey snapshot --js", "--json"),
]


def test_every_verb_has_help_an_example_that_parses_and_a_page(user):
    verbs = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  ", user.verb("--help").stdout, re.M)
    assert {"run", "policy learn", "unpin"} <= set(verbs)
    for verb in map(str.split, verbs):
        text = user.verb(*verb, "--help").stdout
        assert user.verb("help", *verb).stdout == text
        example = shlex.split(text.split("Example: bailey ")[1])
        assert example[:len(verb)] == verb
        assert user.verb(*verb, "--help", *example[len(verb):]).stdout == text
        page = (BUILD / f"man/bailey-{'-'.join(verb)}.1").read_text().replace("\\-", "-")
        assert all(f"\\fB{option}\\fR" in page for option in re.findall(r"^  (--\S+)", text, re.M))
    assert "did you mean 'policy learn'" in user.verb("policy", "lern").stderr
    assert "policy diff" in user.verb("policy", "--help").stdout


def test_the_pages_are_sound():
    done = subprocess.run(["mandoc", "-Tlint", "-Wwarning", *BUILD.glob("man/*")],
                          capture_output=True, text=True)
    # A date would make two builds differ.
    assert not [line for line in done.stdout.splitlines() if " date" not in line]
    shown = subprocess.check_output(["mandoc", "-Tascii", BUILD / "man/baileyd.8"])
    assert b"idle sandboxes in any pool" in shown


def read_until(master, pattern):
    text = ""
    while not re.search(pattern, text):
        assert select.select([master], [], [], PATIENCE)[0], text
        text += os.read(master, 4096).decode()
    return text


@pytest.mark.parametrize("shell, setup", [
    (["bash", "--norc"], "for f in build/completions/*.bash; do . $f; done"),
    (["zsh", "-f"], "fpath=($PWD/build/completions $fpath); autoload compinit; compinit -u -D"),
], ids=["bash", "zsh"])
def test_tab_completes(tmp_path, shell, setup):
    master, terminal = pty.openpty()
    with subprocess.Popen(["setsid", "--ctty", *shell], cwd=REPOSITORY, stdin=terminal,
                          stdout=terminal, stderr=terminal,
                          env={"PATH": "/usr/bin", "HOME": tmp_path, "TERM": "dumb"}) as process:
        try:
            stand_ins = 'bailey() { echo "<<$*>>"; }; baileyd() { bailey "$@"; }; '
            os.write(master, f"{stand_ins}{setup}; PS1=$((6 * 7))'> '\n".encode())
            read_until(master, "42> ")
            for line, word in TYPED:
                os.write(master, f"{line}\t\n".encode())
                assert f"{word}>>" in read_until(master, r"(?s)>>.*42> ")
        finally:
            process.kill()
            os.close(master), os.close(terminal)


@pytest.mark.parametrize("line, word", TYPED)
def test_fish_completes(tmp_path, line, word):
    script = f"for f in build/completions/*.fish; source $f; end; complete -C '{line}'"
    offered = subprocess.check_output(["fish", "-Nc", script], cwd=REPOSITORY, text=True,
                                      env={"PATH": "/usr/bin", "HOME": tmp_path})
    assert [each.split("\t")[0] for each in offered.splitlines()][:1] == [word]


def on_terminal(user, *words, **options):
    master, terminal = pty.openpty()
    user.verb(*words, stdout=terminal, stderr=terminal, **options)
    os.write(terminal, b"the end")
    text = read_until(master, "the end")
    os.close(master), os.close(terminal)
    return text


def test_colour_is_only_for_a_terminal_that_wants_it(user):
    words = ("policy", "why", "read", "/opt")
    assert "\033[31mdeny\033[0m" in on_terminal(user, *words)
    for env in ({"NO_COLOR": "1"}, {"TERM": "dumb"}):
        assert on_terminal(user, *words, env=env).startswith("deny: ")
    assert user.verb(*words).stdout.startswith("deny: ")
    assert "\033" not in on_terminal(user, *words, "--json")


@pytest.mark.parametrize("words, shown", [
    (["policy", "learn", "--from", "file"], "lines read"),
    (["policy", "learn", "--", "true"], "looking for credentials"),
    (["run", "--image", "file", "true"], "reading the archive"),
])
def test_progress_is_only_for_a_terminal_and_is_wiped(user, words, shown):
    user.file("file")
    assert re.search(f"{shown}[^\n]*\r\033\\[K", on_terminal(user, *words))
    assert shown not in user.verb(*words).stderr
