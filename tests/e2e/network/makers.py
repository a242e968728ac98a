"""The model APIs and token servers that coding agents use: makers.py FOLDER ADDRESS.

The model does as its prompt says. For "JOB:name" it has the agent write a file and run the shell
script FOLDER/jobs/name, and then reports the jobs that the conversation holds.
"""

import base64
import json
import re
import secrets
import ssl
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl

KEY = "sk-made-up-for-these-tests-4f9c1e7a2b"
# The key, and each token that is given out.
CREDENTIALS = r"these-tests-[0-9a-f]{10}|\.signed[0-9a-f]{32}|refresh-[0-9]+-[0-9a-f]{32}"
HOSTS = ["api.anthropic.com", "platform.claude.com", "api.openai.com", "chatgpt.com",
         "auth.openai.com", "generativelanguage.googleapis.com", "cloudcode-pa.googleapis.com",
         "oauth2.googleapis.com", "www.googleapis.com", "models.opencode.ai",
         "api.example.test", "auth.example.test", "docs.example.test"]
ACCOUNT = {"email": "user@example.test", "https://api.openai.com/auth": {
    "chatgpt_plan_type": "plus", "chatgpt_account_id": "account-1", "chatgpt_user_id": "user-1"}}
ANSWER = "def answer():\n    return 42\n"
USAGE = {"input_tokens": 10, "output_tokens": 10}
OTHER_ANSWERS = {
    "check": {"accounts": [{"id": "account-1", "workspace_backend_origin": "https://chatgpt.com",
                            "account_routing_override": "NO_CONSTRAINT"}]},
    "models": {"models": []},
    "loadCodeAssist": {"currentTier": {"id": "free-tier"}, "cloudaicompanionProject": "project"},
    "tokeninfo": {"scope": "", "expires_in": 3600},
    "userinfo": ACCOUNT,
}
ISSUED, SPENT, TURNS = {}, set(), threading.Lock()


def web_token(expiry):
    parts = {"alg": "RS256"}, {"exp": int(expiry), **ACCOUNT}
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts)
    return b".".join(encoded).decode() + ".signed" + secrets.token_hex(16)


def refresh_token(lifetime=3600):
    """It is good for one use, and says how long the tokens that it buys last."""
    return f"refresh-{lifetime}-{secrets.token_hex(16)}"


class Turn:
    """Where a conversation stands, from its text alone, which is much the same in every API."""

    def __init__(self, history, result_mark):
        text = json.dumps(history)
        self.jobs = list(dict.fromkeys(re.findall(r"JOB:(\w+)", text)))
        since = text.rpartition("JOB:")[2]
        self.step, self.passed = since.count(result_mark), "tests passed" in since
        self.call = "call_" + secrets.token_hex(8)

    def next(self, write, shell):
        """Gives a tool's name and arguments, or null and the last words."""
        if not (self.jobs and shell):
            return None, "A title"
        job = json.loads((FOLDER / "jobs" / self.jobs[-1]).read_text())
        if self.step == 0:
            return write(job["file"], ANSWER)
        if self.step == 1:
            return shell(job["script"])
        return None, f"Finished_{'_'.join(self.jobs)}_{'well' if self.passed else 'badly'}"


def anthropic(asked):
    tools = {tool["name"] for tool in asked.get("tools", ())}
    turn = Turn(asked["messages"], '"tool_result"')
    if "Bash" in tools:
        name, said = turn.next(lambda path, text: ("Write", {"file_path": path, "content": text}),
                               lambda script: ("Bash", {"command": script}))
    else:
        name, said = turn.next(*opencode_tools(tools))
    block = {"type": "tool_use", "id": turn.call, "name": name, "input": {}} if name else {
        "type": "text", "text": ""}
    delta = {"type": "input_json_delta", "partial_json": json.dumps(said)} if name else {
        "type": "text_delta", "text": said}
    return [
        {"type": "message_start", "message": {"id": "msg_" + turn.call, "type": "message",
         "role": "assistant", "model": asked["model"], "content": [], "usage": USAGE}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if name else "end_turn"},
         "usage": USAGE},
        {"type": "message_stop"}]


def patch(path, text):
    lines = "".join(f"+{line}\n" for line in text.splitlines())
    return f"*** Begin Patch\n*** Add File: {path}\n{lines}*** End Patch\n"


def opencode_tools(tools):
    def write(path, text):
        if "write" in tools:
            return "write", {"filePath": path, "content": text}
        return "apply_patch", {"patchText": patch(path, text)}

    return write, "bash" in tools and (
        lambda script: ("bash", {"command": script, "description": "Runs the job"}))


def openai(asked):
    offered = json.dumps([asked.get("tools"), asked["input"][:1]])
    tools = set(re.findall(r'"name": "(\w+)"', offered))
    turn = Turn(asked["input"], '_call_output"')
    if "exec" in tools:
        name, said = turn.next(
            lambda *file: ("exec", f"text(await tools.apply_patch({json.dumps(patch(*file))}))"),
            lambda script: ("exec", '// @exec: {"yield_time_ms": 120000}\n'
                            "text(await tools.exec_command(%s))"
                            % json.dumps({"cmd": script, "yield_time_ms": 30000})))
    else:
        name, said = turn.next(*opencode_tools(tools))
    item = {"id": "item_" + turn.call, "status": "completed", "call_id": turn.call, "name": name}
    if not name:
        item = {"id": item["id"], "type": "message", "role": "assistant",
                "content": [{"type": "output_text", "text": said, "annotations": []}]}
    elif isinstance(said, str):
        item |= {"type": "custom_tool_call", "input": said}
    else:
        item |= {"type": "function_call", "arguments": json.dumps(said)}
    response = {"id": "resp_" + turn.call, "created_at": 1, "model": asked["model"]}
    words = [] if name else [{"type": "response.output_text.delta", "item_id": item["id"],
                              "output_index": 0, "content_index": 0, "delta": said}]
    return [{"type": "response.created", "response": response},
            {"type": "response.output_item.added", "output_index": 0,
             "item": item if name else item | {"content": []}},
            *words,
            {"type": "response.output_item.done", "output_index": 0, "item": item},
            {"type": "response.completed",
             "response": response | {"usage": USAGE | {"total_tokens": 20}}}]


def google(asked):
    request = asked.get("request", asked)
    turn = Turn(request["contents"], '"functionResponse"')
    name, said = turn.next(
        lambda path, text: ("write_file", {"file_path": path, "content": text}),
        request.get("tools") and (lambda script: ("run_shell_command", {"command": script})))
    if request.get("generationConfig", {}).get("responseMimeType") == "application/json":
        said = json.dumps({"complexity_reasoning": "", "complexity_score": 1})
    part = {"functionCall": {"name": name, "args": said}} if name else {"text": said}
    reply = {"candidates": [{"content": {"role": "model", "parts": [part]},
                             "finishReason": "STOP"}]}
    return [{"response": reply} if "request" in asked else reply]


def server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class Maker(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, kind="application/json"):
        text = (body if isinstance(body, str) else json.dumps(body)).encode()
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", len(text))
        self.end_headers()
        self.wfile.write(text)

    def body(self):
        text = self.rfile.read(int(self.headers["Content-Length"] or 0))
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            text += self.rfile.read(size + 2)[:size]
        if self.headers["Transfer-Encoding"]:
            self.rfile.readline()
        if self.headers["Content-Encoding"] == "zstd":
            text = subprocess.run(["zstd", "-d"], input=text, capture_output=True).stdout
        return json.loads(text) if text.startswith(b"{") else dict(parse_qsl(text.decode()))

    def note(self, **fields):
        LOG.write(json.dumps({"host": self.headers["Host"].removesuffix(":443"), "path": self.path,
                              "method": self.command, **fields}).encode() + b"\n")

    def refresh(self, asked):
        token = asked.get("refresh_token", "")
        with TURNS:
            good = token.startswith("refresh-") and token not in SPENT
            SPENT.add(token)
        if not good:
            self.note(server="token", asked=asked, issued=None)
            return self.reply({"error": "invalid_grant", "error_description": token}, 400)
        lifetime = int(token.split("-")[1])
        issued = {"access_token": web_token(time.time() + lifetime), "expires_in": lifetime,
                  "refresh_token": refresh_token(lifetime), "id_token": web_token(2 ** 31),
                  "scope": "user:inference user:profile"}
        ISSUED[issued["access_token"]] = time.time() + lifetime
        self.note(server="token", asked=asked, issued=issued)
        self.reply(issued)

    def serve(self):
        asked, path = self.body(), self.path.partition("?")[0]
        if path.endswith("/token"):
            return self.refresh(asked)
        sent = self.headers["X-Api-Key"] or self.headers["X-Goog-Api-Key"] or (
            self.headers["Authorization"] or "").removeprefix("Bearer ")
        known = sent == KEY or ISSUED.get(sent, 0) > time.time()
        self.note(server="model", credential=sent, known=known, asked=asked,
                  headers=list(self.headers))
        model = {"messages": anthropic, "responses": openai, "generatecontent": google,
                 "streamgeneratecontent": google}.get(re.split("[/:]", path.lower())[-1])
        if self.headers["Host"] == "docs.example.test":
            self.reply("The manual\n")
        elif not known:
            self.reply({"error": {"type": "authentication_error", "message": "Who?"}}, 401)
        elif path.startswith("/api/claude_code/"):
            self.reply({}, 404)
        elif self.headers["Upgrade"]:
            self.reply({}, 426)
        elif path.endswith(":generateContent"):
            self.reply(model(asked)[0])
        elif model:
            self.reply("".join(map(server_sent, model(asked))), kind="text/event-stream")
        else:
            self.reply(OTHER_ANSWERS.get(re.split("[/:]", path)[-1], {}) | (
                {"echo": sent} if path == "/echo" else {}))

    do_GET = do_POST = do_HEAD = serve


if __name__ == "__main__":
    FOLDER = Path(sys.argv[1])
    LOG = (FOLDER / "seen.jsonl").open("ab", buffering=0)
    server = ThreadingHTTPServer((sys.argv[2], 443), Maker)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(FOLDER / "makers.pem")
    server.socket = context.wrap_socket(server.socket, True, do_handshake_on_connect=False)
    print("ready", flush=True)
    server.serve_forever()
