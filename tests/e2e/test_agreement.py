"""`policy why` and the kernel give one answer, on random policies and paths."""

import random

import pytest

FOLDERS = ["a", "ab", "src", "sixteen-bytes-xy", "a name that spans three chunks of it"]
FILES = ["f", ".env", "k.pem", "ab.pem", "run"]
WILDCARDS = ["*", "**", "a*", "*b", "*.pem", "s*c", "*e*", "**.pem"]


def random_path(rng):
    return "/".join([*rng.choices(FOLDERS[:rng.randint(2, 5)], k=rng.randint(0, 4)),
                     rng.choice(FILES)])


def random_rule(rng, paths, wild):
    names = rng.choice(paths).split("/")
    names = names[:rng.randint(1, len(names))]
    if not wild or rng.random() < 0.4:
        return "./" + "/".join(names)
    if rng.random() < 0.4:
        return "**/" + "/".join(names[-rng.randint(1, 2):])
    names[rng.randrange(len(names))] = rng.choice(WILDCARDS)
    return "./" + "/".join(names)


@pytest.mark.parametrize("seed", range(4))
def test_why_agrees_with_the_kernel(caller, seed):
    rng = random.Random(seed)
    paths = sorted({random_path(rng) for _ in range(30)})
    for path in paths:
        caller.program(path)

    def rules(count, wild):
        return [random_rule(rng, paths, wild) for _ in range(count)]

    policy = caller.policy(
        level=rng.choice(["low", "medium"]),
        files={"read": rules(3, True), "write": rules(3, False) + ["."] * (seed % 2),
               "readonly": rules(2, True), "deny": rules(2, True)},
        exec={"allow": rules(3, True)})
    questions = rng.sample([(way, path) for way in ("read", "write", "exec") for path in paths], 40)
    verdicts = set()
    with caller.probe("-p", policy) as box:
        for way, path in questions:
            answer = caller.why("-p", policy, way, f"./{path}")
            verdicts.add(answer["verdict"])
            assert (box(way, caller.project / path) == "ok") == (answer["verdict"] == "allow"), \
                (answer, policy.read_text())
    assert verdicts == {"allow", "deny"}
    # Where the kernel program decided, it also names the same rule.
    for operation, target, rule in box.denials[:5]:
        assert caller.why("-p", policy, operation, target)["rule"] == rule
