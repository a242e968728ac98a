"""Where a secret's value comes from, and what happens when it cannot be had."""

import signal

import pytest

import services
from box import Box
from services import TOKEN
from harness import wait_until

pytestmark = pytest.mark.host

SEND = 'curl -sSf -o /dev/null -H "X-A: $A" -H "X-B: ${B-}" https://app.example.test/'


def policy(**sources):
    entries = {name: {"from": at, "to": ["app.example.test"]} for name, at in sources.items()}
    return {"secrets": entries}


@pytest.fixture(scope="module")
def vault(world):
    vault = services.Vault(world)
    vault.call("POST", "secret/data/team/app", data={"token": TOKEN, "count": 3})
    vault.call("POST", "sys/mounts/queue", type="rabbitmq")
    backend = {"connection_uri": "http://127.0.0.1", "username": "a", "password": "b"}
    vault.call("POST", "queue/config/connection", verify_connection=False, **backend)
    vault.call("POST", "queue/config/lease", ttl=4, max_ttl=600)
    vault.call("POST", "queue/roles/worker", tags="worker")
    yield vault
    vault.process.terminate()


def leases(vault):
    listed = vault.call("LIST", "sys/leases/lookup/queue/creds/worker")
    return [f"queue/creds/worker/{key}" for key in listed.get("data", {}).get("keys", [])]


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


def test_vault_kv_by_either_spelling_of_its_path(box, vault, seen):
    sources = policy(A="vault:secret/team/app#token", B="vault:secret/data/team/app#token")
    done = box.sh(f"{SEND}; env", policy=sources, env=vault.env)
    headers = seen("web")[0]["headers"]
    assert headers["x-a"] == headers["x-b"] == TOKEN
    assert TOKEN not in done.everything and vault.env["VAULT_TOKEN"] not in done.everything


@pytest.mark.parametrize(
    "reference, env, cause",
    [
        ("secret/none#token", {}, "404"),
        ("secret/team/app#none", {}, "no text field 'none'"),
        ("secret/team/app#token", {"VAULT_TOKEN": "wrong"}, "permission denied"),
        ("secret/team/app#token", {"VAULT_ADDR": "http://127.0.0.1:1"}, "Connection refused"),
        ("a#b", {"VAULT_ADDR": "https://expired.example.test"}, "has expired"),
        ("a#b", {"VAULT_ADDR": "https://wrong.example.test"}, "hostname mismatch"),
        ("a#b", {"VAULT_ADDR": "https://app.example.test"}, "no text field 'b'"),
    ],
)
def test_a_vault_that_fails_stops_the_run_with_its_cause(box, vault, reference, env, cause):
    done = box.sh("true", policy=policy(A=f"vault:{reference}"), env=vault.env | env, status=125)
    assert cause in done.stderr


DYNAMIC = policy(A="vault:queue/creds/worker#username", B="vault:queue/creds/worker#password")


def test_a_lease_is_taken_once_renewed_while_it_runs_and_revoked_at_the_end(box, vault, seen):
    script = f"{SEND}; echo sent; read nothing || true"
    with box.live(script, policy=DYNAMIC, env=vault.env, shell=True) as live:
        assert live.read() == "sent"
        (lease,) = leases(vault)
        renewals = {None}

        def renewed_twice():
            about = vault.call("PUT", "sys/leases/lookup", lease_id=lease)["data"]
            renewals.add(about["last_renewal"])
            return len(renewals) == 3

        wait_until(renewed_twice)
    assert not leases(vault)
    created, used, deleted = seen("web")
    assert created["path"] == deleted["path"] == "/api/users/" + used["headers"]["x-a"]
    assert used["headers"]["x-b"] in created["body"] and deleted["method"] == "DELETE"


def test_a_lease_is_revoked_when_bailey_is_killed_or_a_later_source_fails(box, vault):
    vault.call("POST", "queue/config/lease", ttl=600, max_ttl=600)
    try:
        script = "echo up; read nothing"
        with box.live(script, policy=DYNAMIC, env=vault.env, shell=True, status=-9) as live:
            assert live.read() == "up" and leases(vault)
            live.process.send_signal(signal.SIGKILL)
        wait_until(lambda: not leases(vault))
        failing = policy(A="vault:queue/creds/worker#username", B="env:MISSING")
        box.sh("true", policy=failing, env=vault.env, status=125)
        assert not leases(vault)
    finally:
        vault.call("POST", "queue/config/lease", ttl=4, max_ttl=600)


def test_the_saved_token_is_used_and_hidden_and_a_failed_revocation_is_an_error(box, vault):
    token = vault.call("POST", "auth/token/create")["auth"]["client_token"]
    box.caller.file("../home/.vault-token", token + "\n")
    options = {"policy": DYNAMIC, "env": {"VAULT_ADDR": vault.env["VAULT_ADDR"]}, "shell": True}
    script = "cat ~/.vault-token || echo hidden; read nothing || true"
    with box.live(script, "--read", "~", status=125, **options) as live:
        assert live.read() == "hidden" and leases(vault)
        vault.call("POST", "auth/token/revoke", token=token)
    assert "cannot revoke the lease" in live.done.stderr and token not in live.done.everything
    assert live.done.receipt["teardown"]["clean"] is False
    wait_until(lambda: not leases(vault))
