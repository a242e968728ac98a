"""Keys, tokens and rights: each refusal beside what is allowed."""

import hashlib
import json
import shutil

import pytest

from harness import ORDINARY_UID, wait_until
from manual import blocks
from python_clients import load
from served import (ADDRESS, Box, Service, Tenant, input_data, input_start, is_confined,
                    read_envelope)

pytestmark = [pytest.mark.host, pytest.mark.once]
SECRET = "sk-lent-0123456789"


def test_a_key_is_printed_once_and_only_its_hash_is_kept(service):
    service.keys.write_text("# Ours\nuser root")
    key, other = service.caller("ci", "quota=3").key, service.caller("other").key
    digest, second = (hashlib.sha256(each.encode()).hexdigest() for each in (key, other))
    assert service.keys.read_text() == (
        f"# Ours\nuser root\nkey ci sha256:{digest} quota=3\nkey other sha256:{second}\n")
    service.edit_keys("--revoke-key", "ci")
    kept = service.keys.read_text()
    assert kept == f"# Ours\nuser root\nkey other sha256:{second}\n"
    for flags, cause in {("--revoke-key", "ci"): "no key of ci", ("--new-key", "a b"): "name has",
                         ("--new-key", "a", "--rights", "quota=x"): "quota needs a number",
                         ("--new-key", "a", "--rights", "\nuser *"): "one line",
                         ("--new-key", "a", "--rights", "root"): "the rights are"}.items():
        done = service.edit_keys(*flags, status=125)
        assert cause in done.stderr and not done.stdout and service.keys.read_text() == kept


def test_what_would_be_unsafe_or_broken_does_not_start(service):
    def refusal(*flags):
        done = service.owner.host(*service.command("--warm=", *flags))
        assert done.returncode == 125
        return done.stderr

    local, keys = ("--http", "127.0.0.1:8000"), ("--keys", service.keys)
    assert "needs --keys" in refusal(*local) and "--new-key" in refusal(*local, *keys)
    tenant, pems = service.caller("a"), service.world.folder
    for address in "0.0.0.0:8000", f"{ADDRESS}:8000", "[::]:8000":
        assert "--behind-proxy" in refusal("--http", address, *keys)
    assert "not that certificate's key" in refusal(
        *local, *keys, "--tls-cert", pems / "good.pem", "--tls-key", pems / "wrong.pem")
    assert "not among" in refusal(*local, *keys, "--replicas", "a:1,b:1", "--replica", "c")
    service.keys.chmod(0o666)
    assert "writable by its owner alone" in refusal(*local, *keys)
    service.keys.chmod(0o600)
    service.address = ADDRESS, 8000
    service.serve("--behind-proxy")
    assert tenant.ids() == set()


def test_a_wrong_key_and_another_tenant_get_nothing(service):
    owner, other = service.caller("owner"), service.caller("other")
    service.serve()
    box, theirs = owner.create().run_server(), other.create()
    snapshot = owner.api("POST", f"{box.path}/snapshots", {"name": "mine"})[1]["snapshotID"]
    calls = [("GET", ""), ("GET", "/metrics"), ("POST", "/timeout"), ("POST", "/refreshes"),
             ("PUT", "/network"), ("POST", "/fork"), ("POST", "/snapshots"), ("POST", "/pause"),
             ("POST", "/resume"), ("POST", "/connect")]

    def statuses(tenant):
        return {tenant.api(method, box.path + end, {"timeout": 99} if "time" in end else None)[0]
                for method, end in calls}

    wrong = Tenant(service, owner.key[:-1] + "x")
    assert statuses(wrong) == {401} and statuses(other) == {404}
    assert statuses(Tenant(service, box.about["envdAccessToken"])) == {401}
    assert other.api("DELETE", box.path)[0] == other.api("GET", box.path[:-1])[0] == 404
    assert other.ids() == {theirs.id} and other.api("GET", "/snapshots")[1] == []
    assert "404" in other.refusal(snapshot) and "404" in other.refusal("mine")
    assert other.api("DELETE", f"/templates/{snapshot}")[0] == 404

    def reach(**headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return (service.http("GET", "/files?path=server.py", None,
                             {"E2b-Sandbox-Id": box.id, **headers})[0],
                box.port(3000, headers=headers)[0])

    token = box.about["envdAccessToken"]
    assert reach() == reach(X_API_Key=wrong.key) == (401, 401)
    assert reach(X_Access_Token=token[:-1] + "x") == (401, 401)
    assert reach(X_Access_Token=owner.create().about["envdAccessToken"]) == (401, 401)
    # It looks just as one that does not exist.
    assert reach(X_API_Key=other.key) == (502, 502)
    assert reach(X_Access_Token=theirs.about["envdAccessToken"]) == (502, 502)
    assert reach(X_API_Key=owner.key) == reach(X_Access_Token=token) == (200, 200)
    assert reach(X_Access_Token=box.about["trafficAccessToken"]) == (403, 200)
    assert statuses(owner) == {200, 201, 204} and owner.create(snapshot).sh("ls server.py")
    assert service.metric("bailey_requests_refused_total", reason="key") > len(calls)


def test_a_traffic_token_runs_nothing(service):
    box = service.caller("a")
    service.serve()
    box = box.create()
    visitor = {"X-Access-Token": box.about["trafficAccessToken"]}
    assert box.sh("echo ran", visitor).startswith("permission_denied")
    assert box.port(49999, "/execute", visitor, "POST", {"code": "open('ran', 'w')"})[0] == 403
    assert box.port(49999, "/contexts", visitor)[0] == 200 and box.sh("ls") == ""


def test_a_connection_has_the_rights_of_each_request_and_no_privilege(service):
    first, second = service.caller("first"), service.caller("second")
    service.serve()
    box, connection = first.create(), service.connection()
    assert [tenant.api("GET", box.path, connection=connection)[0]
            for tenant in (first, second, first)] == [200, 404, 200]
    wait_until(lambda: len(service.frontends("bailey-visitor")) == 1)
    assert is_confined(service.frontends("bailey-visitor")[0])
    assert service.http("GET", box.path, connection=connection)[0] == 401


def test_revoking_ends_a_key_with_its_tokens_and_streams_and_no_other(service):
    old, other = service.caller("app"), service.caller("other")
    service.serve()
    box, theirs = old.create(), other.create()
    stream, going_on = box.start("sleep 900"), theirs.start("until ls go; do sleep 0.1; done")
    assert "start" in read_envelope(stream)["event"] and read_envelope(going_on)
    service.edit_keys("--revoke-key", "app")
    assert old.api("GET", box.path)[0] == box.envd("GET", "/health")[0] == 401
    assert read_envelope(stream)["error"]["code"] == "unavailable"
    theirs.sh("touch go")
    assert b'"exitCode":0' in going_on.read()
    # The name keeps its sandboxes for its next key, which does not revive the tokens.
    assert service.caller("app").ids() == {box.id} and box.envd("GET", "/health")[0] == 401


def test_revoking_ends_a_stream_of_input(service):
    def messages():
        yield input_start(output) + input_data(b"before\n")
        assert "data" in read_envelope(output)["event"]
        service.edit_keys("--revoke-key", "app")
        assert "error" in read_envelope(output)
        yield input_data(b"after\n")

    tenant = service.caller("app")
    service.serve()
    box = tenant.create()
    output = box.start("tee got", stdin=True)
    assert "revoked" in box.feed(messages())
    again = Box(service, service.caller("app").api("GET", box.path)[1])
    assert again.sh("cat got") == "before\n"


def test_a_broken_file_lets_in_only_root_until_it_is_mended(service, user):
    tenant = service.caller("a")
    service.serve()
    good = service.keys.read_bytes()
    service.keys.write_bytes(good + b"key b " + tenant.key.encode())
    assert tenant.api("GET", "/sandboxes")[0] == 401
    assert "rights" in service.call("create", by=user, status=125).stderr and service.create()
    assert "keys:2:" in service.log.read_text() and tenant.key not in service.log.read_text()
    service.keys.write_bytes(b"\xef\xbb\xbf\r\n" + good.replace(b" ", b"\t ").strip() + b" \r\n")
    assert tenant.create() and service.create(by=user)


def test_each_caller_has_their_policies_and_quota(service, user):
    service.install("data", env={"FROM": "data"})
    service.install("private")
    usual, special = service.caller("usual"), service.caller("special", "policies=data quota=1")
    with service.keys.open("a") as keys:
        keys.write(f"user * policies=private\nuser {ORDINARY_UID} policies=data,low quota=1\n")
    service.serve()
    assert usual.create().about["templateID"] == "base" and usual.create("low")
    assert usual.refusal("data").startswith("403 you may not use the policy data")
    assert usual.refusal("none").startswith("404") and usual.refusal("/").startswith("404")
    assert special.refusal("medium").startswith("403")
    box = special.create()
    assert box.sh("echo $FROM") == "data\n" and special.refusal("data").startswith("429")
    assert "may not use" in service.call("create", "-p", "private", by=user, status=125).stderr
    assert service.create("-p", "data", by=user)
    assert "quota of 1" in service.call("create", "-p", "low", by=user, status=125).stderr
    assert len(service.ids(by=user)) == 1
    assert {each.get("owner_name") for each in service.ps()} == {"usual", "special", None}
    service.keys.write_text(service.keys.read_text().replace("=data quota=1", "=low"))
    assert special.api("POST", f"{box.path}/fork")[1][0]["error"]["code"] == 403


def test_an_installed_base_is_the_default_and_a_broken_one_is_not_passed_over(service):
    tenant = service.caller("a")
    service.install("base", env={"FROM": "base"})
    service.serve()
    assert tenant.create().sh("echo $FROM") == "base\n"
    service.install("base", image="/no/such/folder")
    assert "/no/such/folder" in tenant.refusal()


def test_a_key_has_a_rate(service):
    slow, usual = service.caller("slow", "rate=1"), service.caller("usual")
    service.serve()
    for tenant, expected in (slow, {200, 429}), (usual, {200}):
        assert {tenant.api("GET", "/sandboxes")[0] for _ in range(40)} == expected


def reached(box):
    return box.sh("""for host in app six only4; do
        curl -so /dev/null http://$host.example.test/ && printf "$host "; done
        curl -so /dev/null http://192.0.2.11/ && printf address""").split()


def test_network_settings_only_narrow_the_policy(service):
    service.install("base", net={"allow": ["*.example.test", "192.0.2.0/24"]})
    tenant = service.caller("a")
    service.serve()
    everything, nothing = ["app", "six", "only4", "address"], {"denyOut": ["0.0.0.0/0"]}
    assert reached(box := tenant.create()) == everything
    assert reached(tenant.create(allow_internet_access=False)) == []
    assert reached(tenant.create(network=nothing)) == []
    assert reached(tenant.create(network={"denyOut": ["six.example.test"]})) == [
        "app", "only4", "address"]
    assert reached(tenant.create(network={**nothing, "allowOut": ["app.example.test"]})) == ["app"]
    assert reached(tenant.create(network={**nothing, "allowOut": ["192.0.2.11"]})) == ["address"]
    for wider in "elsewhere.test", "10.9.0.1", "host.bailey.internal":
        assert tenant.refusal(network={"allowOut": [wider]}).startswith("403")
    assert tenant.api("PUT", f"{box.path}/network", {"allowOut": ["10.9.0.1"]})[0] == 403
    assert tenant.api("PUT", f"{box.path}/network", {"allowOut": ["six.example.test"]})[0] == 204
    assert reached(box) == ["six"]
    fork = Box(service, tenant.api("POST", f"{box.path}/fork")[1][0]["sandbox"])
    assert reached(fork) == ["six"]
    assert tenant.api("PUT", f"{box.path}/network", {})[0] == 204 and reached(box) == everything


def test_a_lent_secret_is_sent_and_is_never_seen_stored_or_logged(service):
    from world import Seen

    def lend(host):
        return {"rules": {host: [{"transform": {"headers": {"Authorization": SECRET}}}]}}

    (service.folder / "token").write_text("sk-operators-0123456789")
    service.install("base", net={"allow": ["app.example.test", "six.example.test"]}, secrets={
        "OWN": {"from": f"file:{service.folder}/token", "to": ["only4.example.test"]}})
    lender, other = service.caller("lender", "lend-secrets"), service.caller("other")
    service.serve()
    assert "lend-secrets" in other.refusal(network=lend("app.example.test"))
    for host, cause in {"elsewhere.test": "does not allow", "app.example.test:8443": "not allow",
                        "*.example.test": "one whole host", "only4.example.test": "own"}.items():
        assert cause in lender.refusal(network=lend(host))
    seen, box = Seen(service.world), lender.create(network=lend("app.example.test"))
    inside = box.sh("env; for host in app six; do curl -sS https://$host.example.test/echo; done")
    lender.create().sh("curl -sS https://app.example.test/echo")
    assert [each["headers"].get("authorization") for each in seen("web")] == [SECRET, None, None]
    assert "one sandbox" in lender.api("POST", f"{box.path}/fork")[1][0]["error"]["message"]
    assert lender.api("POST", f"{box.path}/snapshots")[0] == 201
    wait_until(lambda: service.requests("snapshot"))
    shown = inside + json.dumps([service.ps(), lender.api("GET", box.path)])
    stored = b"".join(path.read_bytes() for path in service.folder.rglob("*") if path.is_file())
    assert SECRET not in shown and SECRET.encode() not in stored
    assert lender.key.encode() not in stored and box.about["envdAccessToken"].encode() not in stored


def test_the_python_client_lends_as_the_manual_says(enclosed, monkeypatch):
    from world import Seen

    enclosed.install("data", net={"allow": ["app.example.test"]})
    enclosed.start(env={"SSL_CERT_FILE": str(enclosed.world.folder / "ca.pem")})
    monkeypatch.setenv("BAILEY_SOCKET", str(enclosed.socket))
    with load(False) as bailey:
        names, seen = {"bailey": bailey, "token": SECRET}, Seen(enclosed.world)
        exec(blocks("docs/callers.md", "python")[0].replace("api.example.com", "app.example.test"),
             names)
        inside = names["box"].exec(
            'env; curl -sS -H "Authorization: $TOKEN" https://app.example.test/echo').stdout
        with pytest.raises(bailey.Error, match="TOKEN"):
            bailey.create("data", names["rules"])
    assert [each["headers"]["authorization"] for each in seen("web")] == [SECRET]
    assert b"TOKEN=" in inside and SECRET.encode() not in inside


def test_a_sandbox_cannot_read_the_keys(service):
    pem = shutil.copy(service.world.folder / "good.pem", service.folder / "key.pem")
    (service.folder / "plain").write_text("plain")
    service.install("base", files={"read": [str(service.folder)]})
    tenant = service.caller("a")
    service.keys.chmod(0o644)
    service.serve(tls=pem)
    assert tenant.create().sh(f"cd {service.folder}; cat keys key.pem plain") == "plain"


def test_an_ordinary_user_serves_keys_and_they_get_none_of_that_users_rights(user):
    service = Service(user, None)
    service.install("private")
    tenant, other = service.caller("app"), service.caller("other")
    try:
        service.serve()
        box = tenant.create().run_server()
        assert box.sh(f"pwd; cat {service.keys}") == "/home/user\n"
        assert other.api("GET", box.path)[0] == 404 and tenant.api("GET", box.path)[0] == 200
        assert tenant.refusal("private").startswith("403") and service.create("-p", "private")
        assert tenant.create(tenant.api("POST", f"{box.path}/snapshots", {})[1]["snapshotID"]).sh(
            "ls server.py") == "server.py\n"
    finally:
        service.close()
