"""A sandbox on the substrate under test, from `create`, `run` or `mcp`, for the verbs to use."""

import contextlib
import json
import urllib.request

from harness import PATIENCE, SUBSTRATE, wait_until

KINDS = ["create", "run", "mcp"]
HOG = "x = [b'x' * (1 << 20) + bytes(1) for _ in range(1024)]"


def fetch(port, path=""):
    """From the host. It is None while nothing answers."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.suppress(OSError), opener.open(f"http://127.0.0.1:{port}/{path}",
                                                   timeout=PATIENCE) as answer:
        return answer.read().decode()


class Workspace:
    def __init__(self, agent, caller, sandbox):
        self.agent, self.caller, self.id = agent, caller, sandbox

    def call(self, verb, *words, **options):
        return self.agent.call(*verb.split(), self.id, *words, by=self.caller, **options)

    def sh(self, script, *flags, **options):
        return self.call("exec", *flags, "--", "sh", "-c", script, **options)

    def live(self, verb, *words):
        return self.caller.start(self.caller.bailey, *verb.split(), self.id, *words,
                                 env=self.agent.environment)

    def detach(self, script, *flags):
        return self.sh(script, "--detach", *flags).stdout.strip()

    def processes(self):
        return {str(each["process"]): each for each in json.loads(self.call("ps", "--json").stdout)}

    def sleepers(self):
        """The arguments of every `sleep` inside."""
        listed = self.sh("ps -eo stat=,args=").stdout.splitlines()
        return sorted(words[2] for words in map(str.split, listed) if words[1] == "sleep")


@contextlib.contextmanager
def open_workspace(kind, agent, caller, *flags, **policy):
    if kind == "create":
        agent.install("own", substrate=SUBSTRATE, **policy)
        agent.start("--warm", "", "--pool-min", "0")
        yield Workspace(agent, caller, agent.create("-p", "own", *flags, by=caller))
        return
    label = f"test={caller.top.name}"
    words = ["-p", caller.policy(substrate=SUBSTRATE, **policy), "--label", label, *flags]
    with caller.start(caller.bailey, kind, *words, *["cat"] * (kind == "run")) as holder:
        def listed():
            assert holder.poll() is None, holder.stderr.read()
            return json.loads(caller.verb("ps", "--json", "--label", label).stdout)

        wait_until(listed)
        yield Workspace(agent, caller, listed()[0]["sandbox"])
        assert (holder.communicate(timeout=PATIENCE)[0], holder.returncode) == ("", 0)
