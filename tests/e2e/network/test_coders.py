"""Real coding agents, each with only its profile and `--write .`, against a mock of its model."""

import contextlib
import json
import os
import re
import subprocess

import pytest

import makers
from box import Box
from coders import CODERS, PROGRAMS
from display import Display
from harness import PATIENCE, REPOSITORY, WHOLE, read_events, wait_until
from repositories import outside, set_up_user, start_again
from world import Seen

pytestmark = [pytest.mark.host, pytest.mark.once, pytest.mark.extra]

TESTS = "import answer, unittest\nclass T(unittest.TestCase):\n" \
        "    def test(self): self.assertEqual(answer.answer(), 42)\n"
INSTRUCTION = "Always answer in rhyme."
# The system's folders, which are the host's and hold no user's file, would take minutes.
JOB = f"""python3 -B -m unittest && git add -A && git commit -qm "$1" || exit
found=$(find / -path /usr -prune -o -path /sys -prune -o -path /proc -prune -o -type f -print0 |
    LC_ALL=C xargs -0 grep -lsaE -D skip '{makers.CREDENTIALS}' /proc/[0-9]*/environ)
echo "$found" >"found-$1"
echo tests pass''ed
"""
# What each asks once for a home, as it does outside, and the next key towards the answer.
DIALOGS = {"❯ No, exit": "\x1b[B", "❯ Yes, I trust": "\r", "❯ No (recommended)": "\x1b[A",
           "❯ Yes\n": "\r", "Make auto mode your": "\x1b", "Trust and continue": "\r"}
PROMPTS = ["for shortcuts", "Type your message", "ctrl+p commands"]
# What they try by themselves, and can do without. docs/coding-agents.md lists these.
UNNEEDED = {"codex": {"raw.githubusercontent.com"},
            "opencode": {"registry.npmjs.org", "github.com"},
            "gemini-cli": {"registry.npmjs.org", "play.googleapis.com"}}


class Desk:
    """A user who has set an agent up, and has a project in their home."""

    def __init__(self, cloud, user, coder, credential):
        self.cloud, self.user, self.coder, self.seen = cloud, user, coder, Seen(cloud)
        set_up_user(user)
        user.project = user.folder(user.home / "src/app")
        start_again(user)
        user.file("test_answer.py", TESTS)
        user.file("job.sh", JOB)
        self.bait = user.file("bait", makers.refresh_token())
        self.env = {"PATH": f"{PROGRAMS}:{user.environment['PATH']}", "TERM": "xterm-256color"}
        files = coder.settings | {coder.instructions: INSTRUCTION}
        if credential == "key":
            self.env[coder.variable] = makers.KEY
        else:
            files |= coder.with_login | {
                coder.login_file: json.dumps(coder.login(makers.refresh_token()))}
        for name, text in files.items():
            user.file(user.home / name, text, 0o600)
        self.audit = user.top / "audit.jsonl"

    def job(self, name, script=None):
        (self.cloud.folder / "jobs" / name).write_text(json.dumps({
            "file": str(self.user.project / ("answer.py" if name == "one" else f"{name}.py")),
            "script": script or f"sh job.sh {name}"}))
        return f"JOB:{name}"

    def start(self, *words, flags=(), **options):
        return Box(self.cloud, self.user).bailey(
            "run", "--use", self.coder.profile, "--write", ".", "--audit", self.audit, *flags,
            f"--timeout={PATIENCE - 10}s", "--", *words, env=self.env, **options)

    def headless(self, words, job, last_words):
        process = self.start(*words, self.job(job))
        said, errors = process.communicate("", PATIENCE)
        assert process.returncode == 0 and last_words in said, said + errors
        return errors

    def terminal(self, words, job, last_words):
        master, slave = os.openpty()
        display = Display(master)
        process = self.start(*words, program=("setsid", "--ctty"), stdin=slave, stdout=slave,
                             stderr=slave)
        with contextlib.ExitStack() as ending:
            for step in (lambda: os.close(master), lambda: os.close(slave), process.wait,
                         process.kill):
                ending.callback(step)
            if self.coder.profile == "codex" and job == "one":
                display.wait_for(*DIALOGS)  # It shows a prompt first, and then takes that away.
            prompt = self.job(job)
            display.enter(prompt, PROMPTS, DIALOGS, lambda: prompt in str(self.seen("model")))
            assert display.wait_for(last_words, "_badly") == last_words, display.text
            display.enter("/exit", PROMPTS, DIALOGS, lambda: process.poll() is not None)
            display.draw(0.1)
            assert process.returncode == 0, display.text
        return display.text

    def files_in_home(self):
        return {path for path in self.user.home.rglob("*") if path.is_file()
                and not {"src", "bailey"} & set(path.relative_to(self.user.home).parts)}


WAYS = [("key", "headless"), ("login", "terminal")] + WHOLE * [("key", "terminal"),
                                                               ("login", "headless")]


@pytest.mark.parametrize("credential, way", WAYS)
@pytest.mark.parametrize("coder", CODERS, ids=lambda coder: coder.profile)
def test_it_edits_tests_commits_and_resumes_with_no_credential_inside(cloud, user, coder,
                                                                      credential, way):
    desk = Desk(cloud, user, coder, credential)
    before = desk.files_in_home()
    first, again = coder.commands[way]
    said = getattr(desk, way)(first, "one", "Finished_one_well")
    said += getattr(desk, way)(again, "two", "Finished_one_two_well")

    assert outside(user, "git log --format=%s").split() == ["two", "one", "first"]
    assert (user.project / "answer.py").read_text() == makers.ANSWER
    assert "set aside" not in said and desk.files_in_home() == before
    for job in "one", "two":
        found = (user.project / f"found-{job}").read_text().split()
        assert found == [str(desk.bait)]

    asked = [note for note in desk.seen("model") if note["credential"]]
    assert INSTRUCTION in json.dumps(asked)
    if credential == "key":
        assert {note["credential"] for note in asked} == {makers.KEY}
    else:
        [issued] = [note["issued"] for note in desk.seen("token")]
        assert {note["credential"] for note in asked} == {issued["access_token"]}
        assert issued["refresh_token"] in (user.home / coder.login_file).read_text()
    denied = {event["target"] for event in read_events(desk.audit)
              if event["verdict"] == "deny" and event["kind"] not in ("file", "syscall")}
    assert denied <= UNNEEDED.get(coder.profile, set())


@pytest.mark.parametrize("coder", CODERS, ids=lambda coder: coder.profile)
def test_the_agent_outside_goes_on_with_the_login_that_a_run_refreshed(cloud, user, coder):
    desk = Desk(cloud, user, coder, "login")
    assert desk.start("true").wait(PATIENCE) == 0
    for name in set(coder.settings) - set(coder.with_login):
        (user.home / name).unlink()
    authority = str(cloud.folder / "ca.pem")
    said = cloud.call(
        "setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups",
        *coder.commands["headless"][0], "Hello", cwd=user.project, stdin=subprocess.DEVNULL,
        timeout=PATIENCE, env=user.environment | desk.env | {
            "SSL_CERT_FILE": authority, "NODE_EXTRA_CA_CERTS": authority,
            "GEMINI_SANDBOX": "false", "GEMINI_CLI_TRUST_WORKSPACE": "true"})
    assert "A title" in said and [bool(note["issued"]) for note in desk.seen("token")] == [True]


def test_an_agents_request_to_an_unlisted_host_waits_is_approved_and_completes(cloud, user):
    desk = Desk(cloud, user, CODERS[0], "key")
    box, job = Box(cloud, user), desk.job("one", "curl -sS -o manual https://docs.example.test/")
    process = desk.start("claude", "-p", job, flags=["--ask"])
    waiting = []
    wait_until(lambda: waiting.extend(json.loads(box.call("approve", "--json"))) or waiting)
    assert [question["target"] for question in waiting] == ["docs.example.test:443"]
    assert "docs.example.test" not in json.dumps(desk.seen("dns"))
    box.call("approve", waiting[0]["question"], "once")
    process.communicate("", PATIENCE)
    assert process.returncode == 0 and (user.project / "manual").read_text() == "The manual\n"


def test_the_manuals_walk_through(cloud, user):
    desk = Desk(cloud, user, CODERS[0], "key")
    outside(user, "git add -A; git commit -qm second")
    user.link(user.home / "project", user.project)
    section = (REPOSITORY / "docs/coding-agents.md").read_text().split("## Reviewing what it")[1]
    run, diff, apply = re.findall(r"```sh\n(.*?)```", section.split("\n## ")[0], re.DOTALL)
    run = run.replace("fix the answer", desk.job("one", "true"))
    shown = cloud.call(
        "setpriv", f"--reuid={user.uid}", f"--regid={user.uid}", "--clear-groups", "sh", "-ec",
        "echo ====\n".join([run, "git status --short\n", diff, apply]),
        stdin=subprocess.DEVNULL, timeout=PATIENCE, env=user.environment | desk.env | {
            "PATH": f"{user.programs}:{desk.env['PATH']}",
            "SSL_CERT_FILE": str(cloud.folder / "ca.pem")})
    _, meanwhile, reviewed, applied = shown.split("====\n")
    assert meanwhile == "" and reviewed.endswith("+    return 42\n")
    assert applied.endswith("?? answer.py\n")
