"""Whatever fails in the agent, its frontend or a supervisor, no command runs unconfined.

The steps run from the agent's start to a first command's. The cause is named, and nothing is left.
"""

import os
import re
import signal
import subprocess
from collections import Counter
from pathlib import Path

import pytest

from agents import Agent, children_of
from harness import WHOLE, wait_until
from injection import (CAUSE, HANG, INSPECTION, assert_sound, inspected_policy, read_steps,
                       sample_of, tracer)

pytestmark = [pytest.mark.host, pytest.mark.once]
SAMPLE = 20
# The numbers of all later steps vary with timing, so that a sample of them could not be repeated.
START_UP = {"calls": 100, "allocations": 20}
STATUSES = (0, 125, 126, 128 + signal.SIGKILL)
# A sandbox whose caller was cut off goes when it has been idle.
FLAGS = ["--warm", "", "--metrics", "off", "--idle-timeout", "3s"]


class Trial:
    def __init__(self, root, builds, kind):
        self.agent, self.kind, self.steps = Agent(root), kind, root.top / "steps"
        self.agent.program = builds / kind / "baileyd"
        self.flags = ["-p", inspected_policy(root), "--write", ".", "--deny", ".env"]

    def is_ready(self, task):
        """The agent's own word for it may be the step that fails."""
        if task != "all" and self.steps.exists() and self.steps.read_text():
            return re.search(f" 00010000 .* {self.agent.socket}\n",
                             Path("/proc/net/unix").read_text())
        return "listening" in self.agent.log.read_text()

    def use(self):
        done = self.agent.call("create", *self.flags, status=None, timeout=HANG)
        if done.returncode:
            return done
        sandbox = done.stdout.strip()
        done = self.agent.sh(sandbox, INSPECTION, status=None, timeout=HANG)
        self.agent.call("rm", sandbox, status=None, timeout=HANG)
        return done

    def run(self, task="all", number=0):
        """What the caller got, and the agent's status. The tracer ends when all processes have."""
        agent = self.agent
        (agent.state / "audit.jsonl").unlink(missing_ok=True)
        self.steps.unlink(missing_ok=True)
        with agent.log.open("w") as log, subprocess.Popen(
                [*tracer(self.steps, agent.owner, self.kind, task, number), *agent.command(*FLAGS)],
                stdin=subprocess.DEVNULL, **agent.owner.options(None, stderr=log)) as traced:
            try:
                wait_until(lambda: traced.poll() is not None or self.is_ready(task))
                done = self.use()
                for pid in children_of(traced.pid, "baileyd") if traced.poll() is None else []:
                    os.kill(pid, signal.SIGTERM)
                return done, traced.wait(HANG)
            finally:
                traced.kill()

    @property
    def events(self):
        return self.agent.audit if (self.agent.state / "audit.jsonl").exists() else []

    def leftovers(self):
        agent = self.agent
        sandboxes = {each["sandbox"] for each in self.events if each["sandbox"]}
        sandboxes |= {path.name for path in agent.state.glob("supervisors/*")}
        return [sandbox for sandbox in sandboxes if not agent.is_gone(sandbox)]

    def words(self, done):
        lines = (done.stderr + self.agent.log.read_text()).splitlines()
        lines += [each["error"] for each in self.events if each.get("error")]
        return "\n".join(line for line in lines if not re.search("partial:|listening", line))

    def judge(self, done, status, sound):
        """What is wrong, or nothing."""
        said = self.words(done)
        if done.returncode == 0 and done.stdout != sound:
            return "it ran, and not as it should"
        if done.returncode not in STATUSES or not sound.startswith(done.stdout):
            return "it crashed, or ran unconfined"
        if status not in (0, 125) or re.search("Sanitizer|runtime error", said):
            return "the agent or a helper crashed"
        if (done.returncode or status) and not CAUSE.search(said):
            return "the cause is not named"
        return self.leftovers()


@pytest.mark.parametrize("kind", ["calls", "allocations"])
def test_each_step_of_the_agent_may_fail(root, builds, kind):
    trial, outcomes, wrong = Trial(root, builds, kind), Counter(), []
    trial.run()
    sound, status = trial.run()
    assert_sound(sound)
    assert status == 0
    steps = [(task, number, call) for task, number, call in read_steps(trial.steps)
             if WHOLE or (task == "0" and number <= START_UP[kind])]
    for task, number, call in sample_of(steps, SAMPLE):
        try:
            done, status = trial.run(task, number)
            if fault := trial.judge(done, status, sound.stdout):
                fault = f"{fault}: {done.returncode} {status} {trial.words(done)[:600]!r}"
            outcomes["missed" if not read_steps(trial.steps) else
                     "refused" if done.returncode else "confined"] += 1
        except (subprocess.TimeoutExpired, AssertionError) as error:
            fault = f"it hung: {error}"
        if fault:
            wrong.append(f"{task} {number} {call}: {fault}")
            print(wrong[-1], flush=True)
    print(f"{len(steps)} steps: {dict(outcomes)}")
    assert not wrong and outcomes["refused"] and outcomes["missed"] < outcomes.total() / 2
