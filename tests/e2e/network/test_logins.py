"""A secret that comes from another program's login, with a token server that rotates its tokens."""

import contextlib
import json
import os
import time

import pytest

import makers
import services
from box import Box
from harness import follow, wait_until
from world import Seen

pytestmark = pytest.mark.host

API = "https://api.example.test"
LOGIN = {"file": "${CODER_HOME:-~/.coder}/auth.json", "token": "oauth.access",
         "refresh_token": "oauth.refresh", "id_token": "oauth.id", "expires_at": "oauth.expires",
         "keep": ["oauth.plan"], "token_url": "https://auth.example.test/oauth/token",
         "client_id": "coder 1", "lock": "${CODER_HOME:-~/.coder}/refresh.lock"}
ASK = f"""ask() {{
    token=$(python3 -c 'import json, sys; print(json.load(sys.stdin)["oauth"]["access"])' \\
        <~/.coder/auth.json)
    curl -s -o /tmp/reply -w '%{{http_code}}\\n' -H "Authorization: Bearer $token" "$@"
}}
work() {{ ask -d "" {API}/work; }}
"""
SERVE = "while read line; do work; done"


class Coder(Box):
    """A user with a login of an agent that bailey has no profile for."""

    def __init__(self, world, caller):
        super().__init__(world, caller)
        self.seen = Seen(world)
        self.path = caller.home / ".coder/auth.json"
        # Root's homes are in a folder of the host's otherwise.
        self.env = {"XDG_STATE_HOME": str(caller.top / "state")}

    def log_in(self, lifetime=3600, scale=1000, prefix="", **others):
        oauth = {"access": makers.web_token(0), "refresh": makers.refresh_token(lifetime),
                 "id": makers.web_token(0), "expires": int(time.time() - 5) * scale, "plan": "max"}
        self.caller.file(self.path, prefix + json.dumps({"oauth": oauth | others, "other": "é"}),
                         0o600)
        return oauth

    @property
    def saved(self):
        return json.loads(self.path.read_text())

    def options(self, login=(), env=(), **others):
        secret = {"from": LOGIN | dict(login), "to": [f"POST {API}/work", f"GET {API}/echo"],
                  "only": True}
        return {"policy": {"home": "coder", "secrets": {"CODER": secret}}, "prelude": ASK,
                "env": self.env | dict(env), "shell": True, **others}

    def run(self, script, *flags, **options):
        return self.python(script, *flags, **self.options(**options))

    def serving(self, **options):
        return self.live(SERVE, **self.options(**options))

    def refreshes(self):
        return [note["issued"] for note in self.seen("token")]

    def credentials(self):
        return [note["credential"] for note in self.seen("model")]


@pytest.fixture
def coder(cloud, user):
    return Coder(cloud, user)


@pytest.mark.core
def test_an_expired_login_is_refreshed_and_saved_and_only_placeholders_are_inside(cloud, caller):
    coder = Coder(cloud, caller)
    old = coder.log_in()
    done = coder.run(f"work; ask {API}/echo; cat /tmp/reply; echo; env; cat ~/.coder/auth.json")
    [new] = coder.refreshes()
    assert done.lines[:2] == ["200", "200"] and coder.credentials() == [new["access_token"]] * 2
    assert coder.seen("token")[0]["asked"] == {
        "grant_type": "refresh_token", "refresh_token": old["refresh"], "client_id": "coder 1"}

    saved = coder.saved
    assert abs(saved["oauth"].pop("expires") / 1000 - time.time() - 3600) < 300
    assert saved == {"other": "é", "oauth": {
        "access": new["access_token"], "refresh": new["refresh_token"], "id": new["id_token"],
        "plan": "max"}}
    assert coder.path.stat().st_mode & 0o777 == 0o600 and coder.path.stat().st_uid == caller.uid
    assert os.listdir(coder.path.parent) == ["auth.json"]

    inside = json.loads(done.stdout[done.stdout.rindex("\n{\n"):])
    assert list(inside) == ["oauth"] and inside["oauth"]["plan"] == "max"
    assert inside["oauth"]["id"] == new["id_token"].rpartition(".")[0] + ".unsigned"
    assert json.loads(done.lines[2]) == {"echo": inside["oauth"]["access"]}
    assert ".signed" not in done.everything and "refresh-" not in done.everything
    assert "CODER=" not in done.stdout

    assert coder.run("work").lines == ["200"] and len(coder.refreshes()) == 1


def test_runs_at_once_share_each_refresh_and_outlast_many_tokens(coder):
    coder.log_in(lifetime=4)
    with contextlib.ExitStack() as stack:
        runs = [stack.enter_context(coder.serving()) for _ in range(3)]
        answers = []
        wait_until(lambda: answers.extend(run.ask() for run in runs) or
                   len(set(coder.credentials())) >= 3)
    assert None not in coder.refreshes() and "200" in answers[-3:]
    assert set(coder.credentials()) <= {issued["access_token"] for issued in coder.refreshes()}
    assert coder.saved["oauth"]["refresh"] == coder.refreshes()[-1]["refresh_token"]
    assert [run.done.stderr for run in runs] == [""] * 3


def test_a_run_waits_for_the_programs_own_refresh_and_takes_its_token(coder):
    coder.log_in()
    lock = coder.caller.folder(coder.path.parent / "refresh.lock")
    with coder.serving() as run:
        wait_until(lambda: run.helper("bailey-secrets") and any(
            os.path.realpath(link) == str(coder.path.parent)
            for link in (run.helper("bailey-secrets") / "fd").iterdir()))
        coder.log_in(access=makers.KEY, expires=2 ** 42)
        lock.rmdir()
        assert run.ask() == "200"
        coder.log_in(access="a-later-token", expires=2 ** 42)
        wait_until(lambda: run.ask() == "401")
    assert coder.refreshes() == [] and coder.credentials()[-1] == "a-later-token"


def test_a_lock_that_a_dead_program_left_is_taken_over(coder):
    coder.log_in()
    os.utime(coder.caller.folder(coder.path.parent / "refresh.lock"), (0, 0))
    assert coder.run("work").lines == ["200"] and os.listdir(coder.path.parent) == ["auth.json"]


def test_the_login_goes_only_with_its_requests_and_no_token_server_is_reached(coder):
    coder.log_in()
    script = f'ask -d "" {API}/mint; curl -s -d "" {LOGIN["token_url"]} || true'
    done = coder.run(script)
    assert done.lines == ["403"] and coder.credentials() == []

    wide = coder.run(script, "--allow", "*.example.test")
    assert wide.lines[0] == "401" and json.loads(wide.lines[1])["remedy"].startswith("log in")
    assert coder.credentials()[0].startswith("bailey_") and len(coder.refreshes()) == 1

    remedy = follow(done.stderr)
    assert remedy == ["--secret", f"CODER@POST {API}/mint"]
    assert coder.run(f'ask -d "" {API}/mint', *remedy).lines == ["200"]


@pytest.mark.parametrize("path", ["/work/../mint", "/work/%2e%2e/mint", "/work;/../mint"])
def test_no_spelling_of_another_path_gets_the_login(coder, path):
    coder.log_in()
    done = coder.run(f'ask --path-as-is -d "" "{API}{path}"\n'
                     f'ask -H "X-Original-Url: /mint" -d "" {API}/work',
                     "--allow", "api.example.test")
    assert done.lines[0] != "200" and done.lines[1] == "200"
    [sent] = [note for note in coder.seen("model") if note["known"]]
    assert sent["path"] == "/work" and "X-Original-Url" not in sent["headers"]


def test_it_takes_the_variable_or_the_file_or_says_that_there_is_neither(coder):
    login = {"variable": "CODER_KEY"}
    show = 'echo "${CODER:-unset}"; [ -e ~/.coder/auth.json ] && work || echo none'
    coder.log_in()
    by_key = coder.run(show, login=login, env={"CODER_KEY": makers.KEY})
    assert by_key.lines[0].startswith("bailey_") and coder.credentials() == [makers.KEY]
    assert coder.run(show, login=login, env={"CODER_KEY": ""}).lines == ["unset", "200"]

    coder.path.write_text("")
    other = f'curl -s -o /dev/null -w "%{{http_code}}" -H "X-Api-Key: theirs" -d "" {API}/work'
    neither = coder.run(f"{other}; echo; grep -c bailey_ ~/.coder/auth.json || true", login=login)
    assert neither.lines[0] == "403" and neither.lines[1:] in ([], ["0"])
    assert f"there is no key or login in CODER_KEY, {coder.path};" in neither.stderr


def test_a_refusal_is_told_without_the_token_and_changes_nothing(coder):
    coder.log_in(refresh="spent-long-ago")
    before = coder.path.read_bytes()
    done = coder.run("work")
    assert "400 invalid_grant; log in again outside" in done.stderr and done.lines == ["401"]
    assert "spent-long-ago" not in done.everything and coder.path.read_bytes() == before


def test_no_token_is_spent_that_could_not_be_saved(coder):
    coder.log_in()
    coder.path.parent.chmod(0o500)
    assert "could not be saved" in coder.run("true", login={"lock": "~/lock"}).stderr
    assert coder.refreshes() == []


def test_a_file_as_people_keep_it(coder):
    """Moved by a variable, behind a symlink, with a byte order mark, and with times in seconds."""
    coder.path = coder.caller.top / "dotfiles/login.json"
    coder.log_in(scale=1, prefix="\ufeff\r\n")
    link = coder.caller.link("../moved/auth.json", coder.path)
    done = coder.run("work", env={"CODER_HOME": str(link.parent)}, login={"encoding": "json"})
    assert done.lines == ["200"] and link.is_symlink()
    assert abs(coder.saved["oauth"]["expires"] - time.time() - 3600) < 300


def test_a_damaged_file_is_named_and_not_quoted(coder):
    coder.caller.file(coder.path, '{"oauth":\n{"access": secret-value')
    done = coder.run("test ! -e ~/.coder/auth.json")
    assert f"{coder.path}: it is no JSON object, from line 2" in done.stderr
    assert "secret-value" not in done.everything


def test_the_refresh_goes_through_the_hosts_proxy(coder):
    log = services.start_proxy(coder.world)
    coder.log_in()
    done = coder.run("work", env={"HTTPS_PROXY": "http://name:pass-word@127.0.0.1:3128"})
    assert done.lines == ["200"] and "CONNECT auth.example.test:443" in log.read_text()


def test_a_grant_that_holds_the_login_does_not_show_it_after_a_refresh(coder):
    coder.path = coder.caller.project / "agent/auth.json"
    coder.log_in()
    coder.caller.file("notes")
    done = coder.run("work; cat notes agent/* || true", "--read", ".",
                     env={"CODER_HOME": str(coder.path.parent)})
    assert done.lines == ["200", "content"] and "holds a login, so it is denied" in done.stderr


def test_a_task_cannot_lead_the_placeholders_out_of_its_home(coder):
    target = coder.caller.file("../elsewhere/auth.json")
    coder.log_in()
    for plant in (f"rm -r ~/.coder; ln -s {target.parent} ~/.coder",
                  f"ln -sf {target} ~/.coder/auth.json",
                  f"cd ~/.coder; ln -s {target} auth.json.draft; rm auth.json; mkfifo auth.json",
                  "echo [ >~/.coder/auth.json", ""):
        assert coder.run(f"work; {plant}").lines == ["200"]
    assert target.read_text() == "content\n" and os.listdir(target.parent) == ["auth.json"]


@pytest.mark.once
@pytest.mark.parametrize("login, cause", [
    ({"file": "~/a.json"}, "needs a 'file' and its 'token'"),
    ({"variable": "A", "tokn": "a"}, "did you mean 'token'"),
    ({"file": "/etc/a.json", "token": "a"}, "start it with ~/"),
    ({"file": "~/../a.json", "token": "a"}, "has no wildcard, '..'"),
    (LOGIN | {"token_url": "http://auth.example.test/token"}, "give a URL such as https://"),
    (LOGIN | {"token": "a..b"}, "name a field"), (LOGIN | {"keep": {"a": "b"}}, "a plain value"),
    (LOGIN, "needs a private home that lasts; add --home NAME")])
def test_a_faulty_login_is_named(user, login, cause):
    policy = user.policy(secrets={"A": {"from": login, "to": "api.example.test"}})
    done = user.verb("policy", "check", policy)
    assert done.returncode != 0 and cause in done.stdout + done.stderr


@pytest.mark.once
def test_policy_check_warns_of_a_grant_that_shows_an_agents_login(user):
    login = user.file("../home/.codex/auth.json", "{}")

    def warns(*flags):
        done = user.verb("policy", "check", *flags)
        return f"shows {login}, which holds an agent's credentials" in done.stdout + done.stderr

    assert warns("--read", "~/.codex") and warns("--read", "~/.codex", "--use", "codex")
    assert not warns("--read", "~/.codex", "--deny", login) and not warns("--use", "codex")
