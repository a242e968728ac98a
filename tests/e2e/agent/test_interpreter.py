"""The code interpreter, through the Python client and through `bailey mcp`."""

import base64

import pytest

from harness import wait_until
from manual import blocks
from python_clients import load
from test_agent_mcp import use_tools

pytestmark = [pytest.mark.host, pytest.mark.once, pytest.mark.extra]
PLOT = "import matplotlib.pyplot as plot; plot.plot([1, 2]); plot.show()"
PNG = b"\x89PNG\r\n"


@pytest.fixture
def bailey(agent, monkeypatch):
    monkeypatch.setenv("BAILEY_SOCKET", str(agent.socket))
    with load(False) as package:
        yield package


@pytest.mark.parametrize("substrate", ["native", "gvisor"])
def test_variables_stay_and_results_come_in_each_form(bailey, agent, substrate):
    agent.start()
    with bailey.create(rules={"substrate": substrate, "net": {"allow": ["a.test"]}}) as box:
        pieces = []
        cell = box.run_cell("import os, sys\nx = 'é'\nprint(1)\nprint(2, file=sys.stderr)\nx",
                            on_stdout=pieces.append)
        assert (cell.stdout, cell.stderr, cell.text, pieces) == ("1\n", "2\n", "'é'", ["1\n"])
        failed = box.run_cell("import socket; socket.getaddrinfo('blocked.test', 80)")
        assert failed.error.name == "gaierror" and "\x1b" not in failed.error.traceback
        assert "blocked.test" in [each.target for each in failed.denials]
        (table,) = box.run_cell("import pandas; pandas.DataFrame({'a': [1.5, None]})").results
        assert table.table == {"a": [1.5, None]} and "<table" in table.formats["html"]
        assert box.run_cell(PLOT).results[0].png.startswith(PNG)
        assert box.run_cell("os.environ['A']", env={"A": "'"}).text == '"\'"'
        assert box.run_cell("x, os.environ.get('A')").text == "('é', None)"


def test_a_timeout_interrupts_and_a_loss_of_variables_is_told(bailey, agent):
    agent.start()
    with bailey.create() as box:
        box.run_cell("x = 1")
        assert box.run_cell("while True: pass", timeout=1).error.name == "TimeoutError"
        assert box.run_cell("x").text == "1"
        assert box.run_cell("import os; os._exit(1)").error.name == "DeadKernelError"
        after = box.run_cell("x")
        assert after.error.name == "NameError" and "variables are gone" in after.stderr
        assert box.run_cell("x = 2").stderr == ""
        box.process(box.processes()[0].id).kill()
        assert "variables are gone" in box.run_cell("1").stderr


def test_contexts_are_apart_and_an_idle_interpreter_keeps_no_sandbox(bailey, agent):
    agent.start()
    box = bailey.create(idle_timeout=2)
    other = box.create_context("/tmp")
    assert box.run_cell("import os; x = os.getcwd(); x", context=other).text == "'/tmp'"
    assert box.run_cell("x").error.name == "NameError"
    box.restart_context(other)
    assert box.run_cell("x", context=other).error.name == "NameError"
    box.remove_context(other)
    with pytest.raises(bailey.Error, match="no context") as caught:
        box.run_cell("1", context=other)
    assert caught.value.code == "NOT_FOUND"
    wait_until(lambda: not agent.ids())


def test_without_ipykernel_it_says_what_to_install(bailey, agent):
    agent.start()
    with bailey.create(rules={"files": {"hide": ["/usr/lib/python3/dist-packages"]}}) as box:
        with pytest.raises(bailey.Error, match="python3-ipykernel"):
            box.run_cell("1")


def test_the_manuals_example(bailey, agent):
    agent.start()
    names = {"bailey": bailey}
    exec(blocks("docs/interpreter.md", "python")[0].replace("import bailey\n", ""), names)
    assert names["cell"].results[0].png.startswith(PNG)


def test_a_model_gets_values_errors_and_pictures(caller):
    caller.environment["PATH"] = "/usr/bin:/bin"
    cells = "x = 21", "print('a'); x * 2", "1 / 0", PLOT, "print('y' * 100000)"
    _, value, failed, plot, noisy = use_tools(
        caller, [], *(("run_cell", {"code": code}) for code in cells))
    assert value["structuredContent"]["results"] == ["42"] and not value["isError"]
    assert value["structuredContent"]["stdout"] == "a\n"
    assert failed["isError"] and failed["structuredContent"]["error"]["name"] == "ZeroDivisionError"
    assert base64.b64decode(plot["content"][1]["data"]).startswith(PNG)
    assert noisy["structuredContent"]["bytes_left_out"] == 100001 - 65536
