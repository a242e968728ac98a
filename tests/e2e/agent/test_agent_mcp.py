"""`bailey mcp`, with no agent running."""

import base64
import json
import os
import shutil
import signal
from pathlib import Path

import pytest

from agents import children_of
from harness import PATIENCE, REPOSITORY, processes_matching, wait_until

pytestmark = pytest.mark.once

SDK = REPOSITORY / "build/tests/mcp-sdk"
PICTURE = base64.b64encode(b"\x89PNG\r\n\x1a\n\0\xff").decode()

# Another's server, made with the same SDK.
OTHER_SERVER = """
const {McpServer} = require("@modelcontextprotocol/sdk/server/mcp.js");
const {StdioServerTransport} = require("@modelcontextprotocol/sdk/server/stdio.js");
const server = new McpServer({name: "reader", version: "1"});
server.registerTool("read", {inputSchema: {path: require("zod").string()}}, ({path}) =>
    ({content: [{type: "text", text: require("fs").readFileSync(path, "utf8")}]}));
server.connect(new StdioServerTransport());
"""


def through_sdk(root, command, *calls, major=1):
    assert SDK.exists(), "make test-all installs the SDK"
    done = root.host(shutil.which("node"), Path(__file__).with_name("mcp_client.mjs"),
                     SDK.resolve(), major, *command, input=json.dumps(calls))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def text_of(result):
    return result["content"][0]["text"]


@pytest.mark.host
@pytest.mark.extra
@pytest.mark.parametrize("substrate", ["native", "gvisor"])
def test_the_official_client_runs_code_and_sees_denials(root, substrate):
    answer = through_sdk(
        root, [root.bailey, "mcp", "--substrate", substrate, "--deny", "**/.env"],
        ("write_file", {"path": "in/é.txt", "content": "21"}),
        ("run_code", {"code": "print(int(open('in/é.txt').read()) * int(input()))", "stdin": "2"}),
        ("run_command", {"command": "echo made >out; getent ahostsv4 blocked.test"}),
        ("run_command", {"command": "sleep 900", "timeout_seconds": 0.1}),
        ("run_command", {"command": "sleep 900"}, {"timeout": 200}),
        ("read_file", {"path": "/workspace/out"}),
        ("write_file", {"path": "p.png", "content": PICTURE, "encoding": "base64"}),
        ("read_file", {"path": "p.png"}),
        ("list_files", {}),
        ("run_command", {"command": r"printf 'a\377\0b\n'; seq 100000 >&2"}),
        ("write_file", {"path": ".env", "content": ""}),
        ("read_file", {"path": "/etc/shadow"}),
        ("run_code", {"cod": "1"}),
        ("no_tool", {}))
    assert answer["tools"] == ["run_code", "run_cell", "run_command", "read_file", "write_file",
                               "list_files", "start_command", "read_output", "kill_command",
                               "list_processes"]
    (_, product, denied, timed, cancelled, text, _, picture, listing, noisy, *refused,
     unknown) = answer["results"]
    assert product["structuredContent"]["stdout"] == "42\n" and not product["isError"]
    assert denied["isError"] and json.loads(text_of(denied)) == denied["structuredContent"]
    assert ("blocked.test", "add --allow blocked.test") in [
        (each["target"], each["remedy"]) for each in denied["structuredContent"]["denials"]]
    assert timed["structuredContent"]["outcome"] == "timeout" and "timed out" in cancelled["thrown"]
    assert text_of(text) == "made\n"
    assert picture["content"] == [{"type": "image", "mimeType": "image/png", "data": PICTURE}]
    assert {each["path"] for each in listing["structuredContent"]["files"]} == {
        ".", "in", "in/é.txt", "out", "p.png"}
    output = noisy["structuredContent"]
    assert output["stdout"].lower() == "a\\xff\\x00b\n" and "bytes left out" in output["stderr"]
    assert output["stderr"].startswith("1\n2\n") and output["stderr"].endswith("\n100000\n")
    for result, words in zip(refused, ["--deny **/.env", "No such file", "no argument 'cod'"],
                             strict=True):
        assert result["isError"] and words in text_of(result)
    assert "no tool 'no_tool'" in unknown["thrown"]


@pytest.mark.host
@pytest.mark.extra
@pytest.mark.parametrize("major, substrate", [(1, "native"), (2, "native"), (2, "gvisor")])
def test_the_official_client_keeps_a_server_running_and_hears_of_progress(root, major, substrate):
    get = "until curl -s 127.0.0.1:8000/page; do sleep 0.05; done"
    answer = through_sdk(
        root, [root.bailey, "mcp", "--substrate", substrate],
        ("start_command", {"command": "getent ahostsv4 a.test; python3 -m http.server 8000"}),
        ("write_file", {"path": "page", "content": "served"}),
        ("run_command", {"command": get}),
        ("read_output", {"process": 1}),
        ("start_command", {"command": "cat; sleep 2.5; seq 100000; exit 3"}),
        ("read_output", {"process": 3, "wait_seconds": PATIENCE}),
        ("list_processes", {}),
        ("kill_command", {"process": 1}),
        ("read_output", {"process": 2}), major=major)
    *results, refused = answer["results"]
    started, _, fetched, log, _, built, listed, killed = (
        each["structuredContent"] for each in results)
    assert (started["process"], started["running"], fetched["stdout"]) == (1, True, "served")
    assert "GET /page" in log["stderr"] and log["denials"][0]["target"] == "a.test"
    assert (built["running"], built["exit_code"]) == (False, 3)
    assert "left out" in built["stdout"][:40] and built["stdout"].endswith("\n100000\n")
    assert [(each["process"], each["running"]) for each in listed["processes"]] == [
        (1, True), (3, False)]
    assert (killed["exit_code"], killed["stderr"]) == (137, "")
    assert refused["isError"] and "no background command 2" in text_of(refused)
    assert answer["progress"] and answer.get("revision") == ("2026-07-28" if major == 2 else None)


@pytest.mark.host
@pytest.mark.extra
def test_another_server_runs_inside_bailey_run(root):
    shown, hidden = root.file("notes/shown"), root.file("hidden")
    modules = SDK.resolve() / "node_modules"
    answer = through_sdk(
        root, [root.bailey, "run", "--read", shown.parent, "--read", modules, "--env",
               f"NODE_PATH={modules}", "--", shutil.which("node"), "-e", OTHER_SERVER],
        ("read", {"path": str(shown)}), ("read", {"path": str(hidden)}))
    assert text_of(answer["results"][0]) == "content\n"
    assert "ENOENT" in text_of(answer["results"][1])


def call(number, command):
    return json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call",
                       "params": {"name": "run_command", "arguments": {"command": command}}})


@pytest.mark.host
def test_bad_lines_get_errors_and_the_rest_are_served(user):
    lines = ["{", "[]", '{"jsonrpc": "2.0", "id": 1, "method": "prompts/list"}', "x" * (17 << 20),
             call(2, "echo served")]
    done = user.verb("mcp", input="\n".join(lines))
    *errors, served = map(json.loads, done.stdout.splitlines())
    assert [each["error"]["code"] for each in errors] == [-32700, -32600, -32601, -32600]
    assert served["result"]["structuredContent"]["stdout"] == "served\n" and done.returncode == 0
    done = user.verb("mcp", "--read", "/proc")
    assert (done.returncode, done.stdout) == (125, "") and "cannot be granted" in done.stderr


@pytest.mark.host
def test_each_request_is_answered_in_its_own_revision(user):
    def request(method, revision=None, **meta):
        if revision:
            meta |= {"io.modelcontextprotocol/protocolVersion": revision,
                     "io.modelcontextprotocol/clientCapabilities": {}}
        return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": {
            "_meta": meta, "protocolVersion": "2026-07-28", "name": "run_command",
            "arguments": {"command": "sleep 1.2"}}})

    done = user.verb("mcp", input="\n".join([
        request("initialize"), request("server/discover", "2026-07-28"), request("tools/list"),
        request("tools/list", "2026-07-28"), request("tools/list", "2099-01-01"),
        request("server/discover"), request("tools/call"),
        request("tools/call", "2026-07-28", progressToken="waits")]))
    opened, found, old, new, unknown, bare, *rest = map(json.loads, done.stdout.splitlines())
    assert opened["result"]["protocolVersion"] == "2025-11-25" and list(old["result"]) == ["tools"]
    assert found["result"]["supportedVersions"] == unknown["error"]["data"]["supported"]
    assert (unknown["error"]["code"], bare["error"]["code"]) == (-32022, -32602)
    assert (new["result"]["resultType"], new["result"]["cacheScope"]) == ("complete", "public")
    assert [each["result"].get("resultType") for each in rest if "id" in each] == [None, "complete"]
    notices = [each["params"] for each in rest if "id" not in each]
    steps = [each["progress"] for each in notices if each["progressToken"] == "waits"]
    assert len(steps) == len(notices) > 0 and steps == sorted(set(steps))


@pytest.mark.host
def test_a_broken_sandbox_is_replaced_and_a_signal_ends_everything(user):
    mark = f"900.{os.getpid()}"
    with user.start(user.bailey, "mcp") as server:
        def ask(command):
            print(call(1, command), file=server.stdin, flush=True)
            return text_of(json.loads(server.stdout.readline())["result"])

        assert '"exit_code": 0' in ask("touch old")
        (listed,) = [each for each in json.loads(user.verb("ps", "--json").stdout)
                     if each["pid"] == server.pid]
        assert user.verb("update", listed["sandbox"], "--block", "a.test").returncode == 0
        os.kill(children_of(server.pid, "bailey-init")[0], signal.SIGKILL)
        wait_until(lambda: listed["sandbox"] not in user.verb("ps").stdout)
        assert "its files are gone" in ask("true") and '"stdout": "new\\n"' in ask("touch new; ls")
        assert "update --block a.test" in ask("getent ahostsv4 a.test")
        print(call(2, f"sleep {mark}"), file=server.stdin, flush=True)
        wait_until(lambda: processes_matching(mark))
        server.terminate()
        assert server.wait(PATIENCE) == 143 and not processes_matching(mark)


def use_tools(caller, flags, *calls):
    lines = [json.dumps({"jsonrpc": "2.0", "id": number, "method": "tools/call",
                         "params": {"name": name, "arguments": arguments}})
             for number, (name, arguments) in enumerate(calls)]
    done = caller.verb("mcp", *flags, input="\n".join(lines))
    assert done.returncode == 0, done.stderr
    return [json.loads(line)["result"] for line in done.stdout.splitlines()]


def write(path):
    return "write_file", {"path": str(path), "content": "written\n"}


@pytest.mark.host
@pytest.mark.parametrize("substrate", ["native", "runc", "gvisor"])
def test_the_file_tools_and_the_commands_share_a_folder(caller, substrate):
    script = caller.file("a/b/script", "", 0o755)
    *written, seen, made, listed = use_tools(
        caller, ["--substrate", substrate, "--write", "."], write("new/file"), write(script),
        write("/workspace/own"),
        ("run_command", {"command": "cat new/file a/b/script /workspace/own; echo made >z"}),
        ("read_file", {"path": "z"}), ("list_files", {}))
    assert not any(result["isError"] for result in written)
    assert seen["structuredContent"]["stdout"] == "written\n" * 3 and text_of(made) == "made\n"
    assert (caller.project / "new/file").stat().st_uid == caller.uid
    assert script.stat().st_mode & 0o777 == 0o755
    paths = [each["path"] for each in listed["structuredContent"]["files"]]
    assert listed["structuredContent"]["folder"] == str(caller.project)
    assert (sorted(paths[:4]), paths[-1]) == ([".", "a", "new", "z"], "a/b/script")


@pytest.mark.host
def test_in_a_folder_that_is_only_read_write_file_fails(user):
    user.file("notes")
    refused, read = use_tools(user, ["--read", "."], write("new"), ("read_file", {"path": "notes"}))
    assert refused["isError"] and "denies" in text_of(refused) and text_of(read) == "content\n"


@pytest.mark.lsm
def test_the_file_tools_keep_to_the_policy(caller):
    caller.host("git", "init", "-q", check=True)
    outside, config = caller.file("../outside"), (caller.project / ".git/config").read_text()
    planted = ("write_file", {"path": ".git/config", "content": config + "pager = evil\n"})
    caller.file(".env"), caller.link("link", outside)
    reads = [("read_file", {"path": str(path)}) for path in (".env", "link", "../outside", outside)]
    writes = map(write, [".git/hooks/pre-commit", "sub/.env", "link", "../outside"])
    *refused, twin = use_tools(caller, ["--write", ".", "--deny", "**/.env"], *reads, *writes,
                               planted)
    assert all(result["isError"] for result in refused) and not twin["isError"]
    assert outside.read_text() == "content\n"
    assert (caller.project / ".git/config").read_text() == config
