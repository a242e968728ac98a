"""Approvals in the agent's sandboxes: the verb, the Python client, and who may answer."""

import json

import pytest

from harness import PATIENCE, wait_until
from python_clients import load

pytestmark = [pytest.mark.host, pytest.mark.once]
GET = "curl -s -o /dev/null -w %{http_code} http://app.example.test/"


def question_for(agent, by=None):
    def waiting():
        return json.loads(agent.call("approve", "--json", by=by).stdout)

    wait_until(waiting)
    (question,) = waiting()
    return question


@pytest.mark.parametrize("twin", [False, True], ids=["blocking", "aio"])
def test_the_python_client_hears_of_a_question_and_answers_it(enclosed, twin):
    enclosed.install("asks", ask=True)
    enclosed.start()
    with load(twin) as bailey, bailey.Client(enclosed.socket, patience=PATIENCE) as client:
        with client.create("asks") as box:
            process = box.start(GET)
            event = next(event for event in client.events(box.id) if event.verdict == "ask")
            (question,) = box.questions()
            assert client.questions() == [question] and event.rule == f"question {question.id}"
            assert (question.target, question.rule) == ("app.example.test:80",) * 2
            client.answer(question, "always")
            result = process.wait(timeout=PATIENCE)
            assert (result.stdout, result.denials, box.questions()) == (b"200", (), [])
            with pytest.raises(bailey.Error) as raised:
                box.answer(question.id, "once")
            assert raised.value.code == "NOT_FOUND"
    installed = json.loads((enclosed.policies / "asks.yaml").read_text())
    assert installed == {"version": 1, "ask": True, "net": {"allow": ["app.example.test:80"]}}


def test_create_asks_and_always_edits_the_file_that_it_was_given(enclosed, root):
    policy = root.file("p.yaml", "net: {allow: []}\n")
    sandbox = enclosed.start().create("--ask", "-p", "./p.yaml")
    with enclosed.live(sandbox, *GET.split()) as process:
        question = question_for(enclosed)
        # An agent that is killed may lose its latest events.
        wait_until(lambda: any(event["verdict"] == "ask" for event in enclosed.audit))
        enclosed.restart()
        assert question_for(enclosed) == question
        enclosed.call("approve", question["question"], "always")
        assert process.stdout.read() == "200"
    assert policy.read_text() == 'net: {allow: ["app.example.test:80"]}\n'
    wait_until(lambda: [event["operation"] for event in enclosed.audit
                        if event["kind"] == "approval"] == ["connect", "always"])


def test_an_answer_goes_no_further_than_an_update(enclosed, user):
    enclosed.install("asks", ask=True)
    enclosed.start()
    assert "only root" in enclosed.call("create", "--ask", by=user, status=125).stderr
    own, roots = enclosed.create("-p", "asks", by=user), enclosed.create("-p", "asks")
    enclosed.call("exec", "-d", roots, "--", *GET.split())
    other = question_for(enclosed)["question"]
    assert "no sandbox" in enclosed.call("approve", other, "deny", by=user, status=125).stderr
    enclosed.call("approve", other, "deny")

    enclosed.call("exec", "-d", own, "--", *GET.split(), by=user)
    question = question_for(enclosed, user)["question"]
    for answer in ("once", "run", "always"):
        assert "only root" in enclosed.call("approve", question, answer, by=user, status=125).stderr
    enclosed.call("approve", question, "once")
    assert enclosed.call("attach", own, 1, by=user).stdout == "200"

    enclosed.call("exec", "-d", own, "--", *GET.split(), by=user)
    enclosed.call("approve", question_for(enclosed, user)["question"], "deny", by=user)
    assert enclosed.call("attach", own, 2, by=user, status=None).stdout == "000"
