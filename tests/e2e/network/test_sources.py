"""Where a secret's value comes from, and what happens when it cannot be had."""

import pytest

from box import Box
from services import TOKEN

pytestmark = pytest.mark.host

SEND = 'curl -sSf -o /dev/null -H "X-A: $A" -H "X-B: ${B-}" https://app.example.test/'


def policy(**sources):
    entries = {name: {"from": at, "to": ["app.example.test"]} for name, at in sources.items()}
    return {"secrets": entries}


def test_a_file_and_a_command_give_their_value_without_its_newline(box, seen):
    (box.folder / "token").write_text(f"\ufeff{TOKEN}\r\n")
    done = box.sh(SEND, policy=policy(A="file:token", B="command:id -u; : $TOKEN"))
    headers = seen("web")[0]["headers"]
    assert (headers["x-a"], headers["x-b"]) == (TOKEN, str(box.caller.uid))
    assert TOKEN not in done.everything


def test_under_sudo_sources_have_only_the_real_users_rights(world, root, seen):
    box, sudo = Box(world, root), {"SUDO_UID": "65534", "SUDO_GID": "65534", "SUDO_USER": "nobody"}
    root.file("roots", TOKEN, 0o600)
    send = ("--", "sh", "-c", SEND)
    box.call("run", "-p", root.policy(**policy(A="command:id -u")), *send, env=sudo)
    assert seen("web")[0]["headers"]["x-a"] == "65534"
    roots = root.policy(**policy(A="file:roots"))
    assert "Permission denied" in box.call("run", "-p", roots, *send, env=sudo, status=125)


def test_a_secrets_file_is_unreadable_even_inside_a_grant(box):
    (box.folder / "token").write_text(TOKEN)
    (box.folder / "neighbour").write_text("readable\n")
    script = "cat neighbour; cat token || echo refused"
    done = box.sh(script, "--read", ".", policy=policy(A="file:token"))
    assert done.lines == ["readable", "refused"]


def test_a_secrets_variable_cannot_also_be_passed_in(box):
    done = box.sh("env", "--env", "TOKEN", policy=policy(A="env:TOKEN"), status=125)
    assert "TOKEN" in done.stderr and TOKEN not in done.everything


@pytest.mark.parametrize(
    "source, cause",
    [
        ("env:MISSING", "the variable MISSING is not set"),
        ("env:EMPTY", "its value is empty"),
        ("file:missing", "No such file"),
        ("command:echo $TOKEN; exit 3", "exited with status 3"),
        ("command:echo $TOKEN; echo more", "line break"),
        ("command:head -c 20000 /dev/zero", "longer than 16 KiB"),
        ("vault:secret/app#token", "VAULT_ADDR is not set"),
        (TOKEN, "never holds the value"),
    ],
    ids=lambda text: "value" if text == TOKEN else text,
)
def test_a_source_that_fails_stops_the_run_with_its_cause(box, source, cause):
    done = box.sh("echo ran", policy=policy(A=source), env={"EMPTY": ""}, status=125)
    assert cause in done.stderr and not done.stdout and TOKEN not in done.everything
