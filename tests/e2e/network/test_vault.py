"""Secrets from a real Vault, read with a token that has only the manual's policy."""

import re
import signal

import pytest

import services
from box import Box
from harness import wait_until
from manual import blocks
from services import TOKEN
from test_sources import SEND, policy

pytestmark = [pytest.mark.host, pytest.mark.extra]

MANUALS = blocks("docs/credentials.md", "hcl")[0].replace("rabbitmq/", "queue/")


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


def scoped(vault, rules=MANUALS, **options):
    """The variables for a new token that has these rules, and not Vault's default policy."""
    vault.call("PUT", "sys/policies/acl/scoped", policy=rules)
    options = {"policies": ["scoped"], "no_default_policy": True, **options}
    token = vault.call("POST", "auth/token/create", **options)["auth"]["client_token"]
    return vault.env | {"VAULT_TOKEN": token}


def without(word):
    rules, count = re.subn(r'path "[^"]*%s[^"]*" {.*?\n}' % word, "", MANUALS, flags=re.S)
    assert count > 0
    return rules


def grant(path, capability):
    return f'\npath "{path}" {{ capabilities = ["{capability}"] }}'


@pytest.fixture
def lasting(vault):
    """Leases then outlast the test, unless they are revoked."""
    vault.call("POST", "queue/config/lease", ttl=600, max_ttl=600)
    yield
    vault.call("PUT", "sys/leases/revoke-force/queue")
    vault.call("POST", "queue/config/lease", ttl=4, max_ttl=600)


def test_vault_kv_by_either_spelling_of_its_path(box, vault, seen):
    sources = policy(A="vault:secret/team/app#token", B="vault:secret/data/team/app#token")
    env = scoped(vault)
    done = box.sh(f"{SEND}; env", policy=sources, env=env)
    headers = seen("web")[0]["headers"]
    assert headers["x-a"] == headers["x-b"] == TOKEN
    assert TOKEN not in done.everything and env["VAULT_TOKEN"] not in done.everything


@pytest.mark.parametrize("others", [
    {"metadata": {"owner": "a"}},
    {"metadata": {"version": 1}, "data": {"token": "the inner one"}},
], ids=["metadata", "both"])
def test_kv_version_1_is_read_as_it_is_whatever_its_fields(world, root, vault, seen, others):
    vault.call("POST", "sys/mounts/old", type="kv", options={"version": "1"})
    vault.call("POST", "old/data/app", token=TOKEN, **others)
    env = scoped(vault, grant("old/data/app", "read"))
    Box(world, root).sh(SEND, policy=policy(A="vault:old/data/app#token"), env=env)
    assert seen("web")[0]["headers"]["x-a"] == TOKEN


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


def test_a_lease_is_taken_once_renewed_with_its_token_and_revoked_at_the_end(box, vault, seen):
    script = f"{SEND}; echo sent; read nothing || true"
    with box.live(script, policy=DYNAMIC, env=scoped(vault, ttl="4s"), shell=True) as live:
        assert live.read() == "sent"
        (lease,) = leases(vault)
        renewals = {None}

        def outlived_the_first_terms():
            about = vault.call("PUT", "sys/leases/lookup", lease_id=lease)["data"]
            renewals.add(about["last_renewal"])
            return len(renewals) == 5

        wait_until(outlived_the_first_terms)
    assert not leases(vault) and "ault" not in live.done.stderr
    created, used, deleted = seen("web")
    assert created["path"] == deleted["path"] == "/api/users/" + used["headers"]["x-a"]
    assert used["headers"]["x-b"] in created["body"] and deleted["method"] == "DELETE"


def test_a_lease_is_revoked_when_bailey_is_killed_or_a_later_source_fails(box, vault, lasting):
    env = scoped(vault)
    with box.live("echo up; read nothing", policy=DYNAMIC, env=env, shell=True, status=-9) as live:
        assert live.read() == "up" and leases(vault)
        live.process.send_signal(signal.SIGKILL)
    wait_until(lambda: not leases(vault))
    failing = policy(A="vault:queue/creds/worker#username", B="env:MISSING")
    box.sh("true", policy=failing, env=env, status=125)
    assert not leases(vault)


def test_a_token_that_could_not_revoke_is_refused_before_it_takes_a_lease(box, vault, seen):
    other_role = without("revoke") + grant("sys/leases/revoke/queue/creds/other/*", "update")
    done = box.sh("echo ran", policy=DYNAMIC, env=scoped(vault, other_role), status=125)
    assert 'needs "update" on sys/leases/revoke/queue/creds/worker/*' in done.stderr
    assert not done.stdout and not leases(vault) and not seen("web")


def test_a_token_that_may_name_any_lease_in_the_body_will_do_too(box, vault, lasting, seen):
    env = scoped(vault, without("leases") + grant("sys/leases/revoke", "update"))
    box.sh("true", policy=DYNAMIC, env=env)
    assert not leases(vault) and [note["method"] for note in seen("web")] == ["PUT", "DELETE"]


@pytest.mark.parametrize("action", ["renew", "revoke"])
def test_the_manuals_policy_reaches_no_other_roles_lease(world, vault, action):
    url = f"{vault.env['VAULT_ADDR']}/v1/sys/leases/{action}/queue/creds/worker/any"
    curl = ("curl", "-sXPUT", "-H", f"X-Vault-Token: {scoped(vault)['VAULT_TOKEN']}", url, "-d")
    assert "permission denied" in world.call(*curl, '{"lease_id": "queue/creds/other/a"}')
    assert "permission denied" not in world.call(*curl, "{}")


def test_a_revocation_that_the_backend_fails_is_queued(world, root, vault, lasting):
    (world.folder / "down").touch()
    try:
        done = Box(world, root).sh("true", policy=DYNAMIC, env=scoped(vault), status=125)
        assert "Vault has queued that revocation" in done.stderr
        (lease,) = leases(vault)
        assert vault.call("PUT", "sys/leases/lookup", lease_id=lease)["data"]["ttl"] <= 0
    finally:
        (world.folder / "down").unlink()


def test_the_saved_token_is_used_and_hidden_and_a_failed_revocation_is_an_error(box, vault):
    token = vault.call("POST", "auth/token/create")["auth"]["client_token"]
    box.caller.file("../home/.vault-token", token + "\n")
    options = {"policy": DYNAMIC, "env": {"VAULT_ADDR": vault.env["VAULT_ADDR"]}, "shell": True}
    script = "cat ~/.vault-token || echo hidden; read nothing || true"
    with box.live(script, "--read", "~", status=125, **options) as live:
        assert live.read() == "hidden" and leases(vault)
        vault.call("POST", "auth/token/revoke", token=token)
    assert "cannot revoke the lease" in live.done.stderr and token not in live.done.everything
    assert "queued" not in live.done.stderr
    assert live.done.receipt["teardown"]["clean"] is False
    wait_until(lambda: not leases(vault))
