"""--ask: what no rule decides waits for `bailey approve`."""

import json
import os
import shlex

import pytest

import terminals
from box import Box
from harness import PATIENCE, wait_until
from services import TOKEN

pytestmark = pytest.mark.host

# Runs each line that it is sent, and prints its output as one line, after its exit status.
SHELL = 'while read -r line; do s=0; out=$(sh -c "$line" 2>&1) || s=$?; echo $s $out; done'
STATUS = "curl -s -o /dev/null -w %{http_code}"


@pytest.fixture
def plain(world, user):
    """For what is the same with root."""
    return Box(world, user)


def waiting(box):
    return json.loads(box.call("approve", "--json"))


def questions(box, count=1):
    wait_until(lambda: len(waiting(box)) >= count)
    found = waiting(box)
    assert len(found) == count, found
    return found


def answer(box, word, **options):
    (question,) = questions(box)
    box.call("approve", question["question"], word, **options)
    return question


def send(live, line):
    print(line, file=live.process.stdin, flush=True)


def answered(box, live, line, word):
    """Runs a line that asks one question, and gives its output."""
    send(live, line)
    answer(box, word)
    return live.read()


def asked(done):
    return [(event["operation"], event["target"]) for event in done.find(verdict="ask")]


@pytest.mark.core
def test_a_request_to_an_unlisted_host_waits_is_approved_and_completes(box, seen):
    with box.live("curl -sSf https://app.example.test/page", "--ask", shell=True) as live:
        (question,) = questions(box)
        assert (question["target"], question["rule"]) == ("app.example.test:443",) * 2
        assert seen("dns") == seen("web") == [] and live.process.poll() is None
        assert question["question"] in box.call("approve")
        assert "allowed once" in box.call("approve", question["question"], "once")
    done = live.done
    assert json.loads(done.stdout)["path"] == "/page"
    assert [(event["verdict"], event["operation"], event["rule"])
            for event in done.find(kind="approval")] == [
        ("ask", "connect", f"question {question['question']}"),
        ("allow", "once", f"question {question['question']}")]
    assert done.find(kind="connect", verdict="allow", rule="approved-once")
    assert done.receipt["denial_count"] == 0
    assert done.stderr == ("bailey: app.example.test:443 waits for your answer; "
                           "run 'bailey approve' in another terminal\n")
    log = box.caller.file("log", "\n".join(map(json.dumps, done.events)))
    learned = box.call("policy", "learn", "--from", log, "-o", "-")
    assert "app.example.test" in learned and "broken" not in learned and "cut" not in learned


def test_how_long_each_answer_holds(plain, seen):
    with plain.live(SHELL, "--ask", shell=True) as live:
        get = f"{STATUS} http://app.example.test/"
        assert answered(plain, live, get, "once") == "0 200"
        assert answered(plain, live, get, "run") == live.ask(get) == "0 200"
        other = f"{STATUS} http://six.example.test/"
        assert answered(plain, live, other, "deny").endswith(" 000")
        assert live.ask(other).endswith(" 000")
    assert len(asked(live.done)) == 3 and live.done.stderr.count("bailey approve") == 1
    assert {note["name"] for note in seen("dns")} == {"app.example.test"}
    assert len(live.done.find(kind="connect", verdict="deny", rule="default-deny")) >= 2
    assert "remedy: add --allow six.example.test:80" in live.done.stderr


def test_no_answer_is_a_denial(plain, seen):
    done = plain.sh(f"{STATUS} https://app.example.test/ || :", "--ask", "--ask-timeout", "200ms")
    assert done.stdout == "000" and seen("dns") == []
    assert done.find(kind="approval", verdict="deny", operation="timeout")
    assert "nobody approved" in done.find(kind="connect", verdict="deny")[0]["error"]
    assert done.receipt["denial_count"] == 1
    assert "30m at most" in plain.call("run", "--ask-timeout", "2h", "true", status=125)


def test_real_clients_share_one_question_and_complete(plain):
    host = "git.example.test"
    script = f"""
        git clone -q https://{host}/public/public.git /tmp/a && cat /tmp/a/README &
        python3 -c 'import urllib.request as u; print(u.urlopen("https://{host}/").status)' &
        curl -s -o /dev/null -w '%{{http_code}}\\n' https://{host}/ &
        read -r _; wait"""
    with plain.live(script, "--ask", shell=True) as live:
        questions(plain)
        wait_until(lambda: plain.call("events", "--recent").count("resolve") >= 6)
        answer(plain, "run")
        send(live, "")
    assert sorted(live.done.lines) == ["200", "200", "hello"] and len(asked(live.done)) == 1


@pytest.mark.extra
def test_node_outlasts_its_ten_seconds_for_a_handshake(plain, seen):
    """The gateway ends TLS itself, so that the clients wait for a reply instead."""
    script = """
        node -e 'setTimeout(() => console.log("late"), 11000)
                 fetch("https://app.example.test/node").then(reply => console.log(reply.status))' &
        curl -s -d body -o /dev/null -w '%{http_code}\\n' https://app.example.test/curl; wait"""
    with plain.live(script, "--ask", "--use", "node", shell=True) as live:
        assert live.read() == "late" and seen("dns") == []
        answer(plain, "once")
    assert live.done.lines == ["200", "200"] and len(asked(live.done)) == 1
    assert {note["path"]: note["body"] for note in seen("web")} == {"/node": "", "/curl": "body"}


def test_an_answer_after_the_client_gave_up_holds_for_its_next_attempt(plain, seen):
    with plain.live(SHELL, "--ask", shell=True) as live:
        assert live.ask(f"{STATUS} -m 0.3 -d stale http://app.example.test/") == "28 000"
        wait_until(lambda: "gave up" in plain.call("events", "--recent"))
        answer(plain, "once")
        assert live.ask(f"{STATUS} -d fresh http://app.example.test/") == "0 200"
        assert answered(plain, live, f"{STATUS} http://app.example.test/", "deny").endswith("000")
    assert [note["body"] for note in seen("web")] == ["fresh"]


@pytest.mark.parametrize("version", ["--http1.1", "--http2"])
def test_a_request_to_an_opened_host_waits_with_its_body(plain, seen, version):
    url = "https://api.example.test"
    flags = ("--ask", "--allow", f"GET {url}/**", "--block", f"{url}/admin/**")
    with plain.live(SHELL, *flags, shell=True) as live:
        send(live, f"head -c 2000000 /dev/zero | {STATUS} {version} --data-binary @- {url}/a?k=v")
        question = answer(plain, "once")
        assert question["target"] == question["rule"] == f"POST {url}/a"
        assert live.read() == "0 200"
        assert answered(plain, live, f"{STATUS} {version} -d x {url}/a", "run") == "0 200"
        assert "the user denied it" in answered(plain, live, f"curl -sd x {url}/b", "deny")
        assert live.ask(f"{STATUS} -d x {url}/admin/a") == "0 403"
        assert live.ask(f"{STATUS} --path-as-is -d x {url}/b/../a") == "0 403"
    assert [note["size"] for note in seen("web")] == [2000000, 1] and len(asked(live.done)) == 3


def test_addresses_datagrams_and_records(box, seen):
    """With root the kernel's programs judge an address before the gateway does."""
    with box.live(SHELL, "--ask", "--block", "192.0.2.11:443", shell=True) as live:
        assert answered(box, live, f"{STATUS} http://192.0.2.11/", "once") == "0 200"
        assert answered(box, live, f"{STATUS} http://192.0.2.11/", "run") == "0 200"
        assert live.ask(f"{STATUS} https://192.0.2.11/").endswith(" 000")
        assert answered(box, live, f"{STATUS} http://[2001:db8::11]/", "deny").endswith(" 000")
        datagram = ("import socket as s; u = s.socket(type=s.SOCK_DGRAM); u.settimeout(99); "
                    "u.sendto(b'ping', ('192.0.2.11', 7001)); print(u.recv(9))")
        assert answered(box, live, f'python3 -c "{datagram}"', "once") == "0 b'ping'"
        dig = "dig +noall +comments +time=99 +tries=1 TXT"
        assert "NXDOMAIN" in answered(box, live, f"{dig} no.example.test", "deny")
        assert seen("dns") == []
        assert "NOERROR" in answered(box, live, f"{dig} yes.example.test", "once")
    assert [(note["name"], note["type"]) for note in seen("dns")] == [("yes.example.test", "TXT")]
    assert [operation for operation, _ in asked(live.done)] == ["connect"] * 4 + ["resolve"] * 2


def test_what_is_never_asked_about_and_what_an_approval_does_not_open(plain, seen):
    flags = ("--ask", "--block", "six.example.test", "--block", "only4.example.test:80",
             "--block", "http://www.example.test/admin/**", "--secret", "TOKEN@app.example.test",
             "--allow", "GET https://app.example.test/read")
    with plain.live(SHELL, *flags, shell=True) as live:
        for url in ("six.example.test", "only4.example.test", "host.bailey.internal",
                    "app.example.test"):
            assert live.ask(f"{STATUS} http://{url}/").endswith(" 000")
        with_key = f'{STATUS} -H "Authorization: $TOKEN"'
        assert live.ask(f"{with_key} -d x https://app.example.test/mint") == "0 403"
        assert live.ask("dig +short -x 192.0.2.11") == "0" and seen("dns") == []
        for name, word in (("private", "once"), ("loop", "run")):
            line = f"{STATUS} http://{name}.example.test/"
            assert answered(plain, live, line, word).endswith(" 000")
        assert answered(plain, live, f"{STATUS} https://www.example.test/admin", "once") == "0 403"
        assert answered(plain, live, f"{with_key} https://api.example.test/", "run") == "0 200"
    assert len(live.done.find(verdict="deny", rule="private-address")) == 2
    assert len(seen("web")) == 1 and TOKEN not in json.dumps(seen("web"))


def test_an_update_decides_what_waits(plain):
    with plain.live(SHELL, "--ask", shell=True) as live:
        for flag, name, output in (("--allow", "app", "200"), ("--block", "six", "000")):
            send(live, f"{STATUS} http://{name}.example.test/")
            (question,) = questions(plain)
            plain.call("update", question["sandbox"], flag, f"{name}.example.test")
            assert live.read().endswith(output)
            assert "no question" in plain.call("approve", question["question"], "run", status=125)
    assert [event["verdict"] for event in live.done.find(kind="approval", operation="update")] == [
        "allow", "deny"]


def test_a_sandbox_cannot_flood_its_user(plain):
    code = """
        import contextlib, socket, sys
        held = []
        for batch in map(int, sys.stdin):
            for number in [*range(50 if batch else 1)] * 2:
                with contextlib.suppress(ConnectionError):
                    held.append(socket.create_connection((f"h{batch}-{number}.example.test", 80)))
            print(flush=True)
    """
    with plain.live(code, "--ask") as live:
        live.ask(0)
        answer(plain, "deny")
        for batch in (1, 2, 3, 4):
            live.ask(batch)
            wait_until(lambda: f"h{batch}-49.example.test:80" in plain.call("events", "--recent"))
            pending = waiting(plain)
            assert len(pending) == 8 if batch < 3 else len(pending) <= 8
            for question in pending:
                plain.call("approve", question["question"], "deny")
    assert 20 <= len(asked(live.done)) <= 20 + live.done.receipt["seconds"] / 6
    assert any("asked too much" in event["error"] for event in live.done.denials()
               if "error" in event)


def test_always_edits_the_policy_and_the_sandbox_still_cannot(box):
    before = (b"\xef\xbb\xbf# ours\r\nuse: [./base.yaml]\r\nnet:\r\n    allow:\r\n"
              b"    - a.test  # why\r\n    deny: [b.test]")
    base, policy = box.caller.file("base.yaml", "version: 1"), box.caller.file("p.yaml", before)
    policy.chmod(0o640)
    get = f"{STATUS} http://app.example.test/"
    attack = "echo >>p.yaml || rm -f p.yaml || mv base.yaml p.yaml || echo kept"
    with box.live(SHELL, "--ask", "--write", ".", "-p", "p.yaml", shell=True) as live:
        send(live, get)
        assert answer(box, "always")["policy_file"] == str(policy)
        assert live.read() == "0 200"
        assert live.ask(attack).endswith(" kept") and live.ask("echo >other") == "0"
    assert policy.read_bytes() == before.replace(b"why", b"why\r\n    - app.example.test:80")
    assert (policy.stat().st_mode & 0o777, policy.stat().st_uid) == (0o640, box.caller.uid)
    assert base.read_text() == "version: 1"
    assert box.sh(get, "-p", "p.yaml").stdout == "200"


def test_always_without_a_file_that_it_can_edit_says_what_to_do(plain):
    locked = plain.caller.file("locked.yaml", "version: 1\n", 0o444)
    for flags, cause in (((), "without a policy file"), (("-p", locked), "Permission denied")):
        with plain.live(f"{STATUS} http://app.example.test/", "--ask", *flags, shell=True) as live:
            (question,) = questions(plain)
            refusal = plain.call("approve", question["question"], "always", status=125)
            assert cause in refusal and "--allow app.example.test:80" in refusal
            assert "once, run" in plain.call("approve", question["question"], "yes", status=125)
            assert "not a question" in plain.call("approve", question["sandbox"], "run", status=125)
            answer(plain, "run")
        assert live.done.stdout == "200" and locked.read_text() == "version: 1\n"


def test_under_sudo_always_has_only_the_users_rights(world, root, user):
    box, sudo = Box(world, root), {"SUDO_UID": str(user.uid), "SUDO_GID": str(user.uid)}
    policy = root.file("p.yaml", "version: 1\n")
    with box.live(f"{STATUS} http://app.example.test/", "--ask", "-p", policy, shell=True) as live:
        (question,) = questions(box)
        assert "Permission denied" in box.call("approve", question["question"], "always",
                                               env=sudo, status=125)
        os.chown(policy, user.uid, user.uid)
        answer(box, "always", env=sudo)
    assert live.done.stdout == "200" and policy.stat().st_uid == user.uid
    assert policy.read_text() == "version: 1\nnet:\n  allow:\n    - app.example.test:80\n"


def test_the_sandbox_cannot_answer(box):
    """It has bailey itself, and a grant of the folder that holds its control socket."""
    state = "/run" if box.is_root else box.caller.home
    flags = ("--ask", "--exec", box.caller.programs, "--read", state, "--env", "XDG_RUNTIME_DIR")
    with box.live(SHELL, *flags, shell=True) as live:
        live.ask(f"{STATUS} -m 0.2 http://app.example.test/")
        (question,) = questions(box)
        path = f"{state}/bailey/consoles/{question['sandbox']}"
        box.world.call("test", "-S", path)
        knock = f"import socket as s; s.socket(s.AF_UNIX, s.SOCK_SEQPACKET).connect('{path}')"
        assert "Error" in live.ask(f'python3 -c "{knock}"')
        assert live.ask(f"{box.caller.bailey} approve {question['question']} run")[:4] == "125 "
        assert waiting(box) == [question]
    assert live.done.find(kind="approval", verdict="deny", operation="end")


def on_terminal(box):
    """A shell in which `b` is bailey, inside the world."""
    user = f"setpriv --reuid={box.caller.uid} --regid={box.caller.uid} --clear-groups"
    inside = shlex.join(box.world.command(*user.split(), box.caller.bailey, cwd=box.folder))
    return inside, {"XDG_RUNTIME_DIR": str(box.caller.home), "NO_COLOR": "1"}


def test_a_person_is_prompted_and_the_sandboxs_text_is_escaped(plain, root):
    bailey, variables = on_terminal(plain)
    flags = ("--ask", "--allow", "GET http://app.example.test/")
    with terminals.shell(root, **variables) as screen:
        screen.type(f"{bailey} approve\n")
        screen.expect("Waiting for questions")
        screen.type("run\n")
        screen.expect("run\r\n")
        with plain.live(SHELL, *flags, shell=True) as live:
            path = r"$(printf '/a\342\200\256b\233c')"
            send(live, f"{STATUS} -d x --request-target {path} http://app.example.test")
            shown = screen.expect("[d]eny? ")
            assert r"POST http://app.example.test/a\xe2\x80\xaeb\x9bc" in shown and shown.isascii()
            assert "has no policy file" in shown
            screen.type("what\n")
            screen.expect("[d]eny? ")
            screen.type("o\n")
            screen.expect("allowed once")
            assert live.read() == "0 200"
        screen.type("\x04")
        screen.expect("prompt> ")
    assert live.done.everything.isascii()


@pytest.mark.parametrize("draws", [False, True])
def test_the_notice_moves_nothing_on_a_screen_that_is_drawn(plain, root, draws):
    bailey, variables = on_terminal(plain)
    start = r"printf '\\033[?1049h'; " * draws
    with terminals.shell(root, **variables) as screen:
        screen.type(f'{bailey} run --ask sh -c "{start}echo \\$((6*7)); read _; '
                    f'{STATUS} http://app.example.test/"\n')
        screen.expect("42\r\n")
        screen.type("\n")
        screen.expect("\r\n")
        notice = screen.expect("another terminal")
        answer(plain, "once")
        notice += screen.expect("200")
    if draws:
        assert notice.startswith("\a\x1b7") and notice.endswith("\x1b8") and "\n" not in notice
    else:
        assert notice.endswith("\r\n") and "\x1b" not in notice


def test_a_tool_call_over_mcp_waits_too(plain):
    server = plain.bailey("mcp", "--ask")
    call = {"name": "run_command", "arguments": {"command": f"{STATUS} http://app.example.test/"}}
    print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": call}),
          file=server.stdin, flush=True)
    assert answer(plain, "once")["program"] == "mcp"
    output, errors = server.communicate(timeout=PATIENCE)
    assert "200" in json.loads(output)["result"]["content"][0]["text"]
    assert "bailey approve" in errors
