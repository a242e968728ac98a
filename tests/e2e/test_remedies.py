"""A property: whatever file operation is denied, following bailey's remedies lets it through."""

import random

import pytest

from harness import WHOLE, follow

pytestmark = pytest.mark.lsm

FOLDERS = [".", "a b", "a b/it's", "../home/.config/tool", "../home", "../elsewhere/-x"]
NAMES = ["file", "é $x", "--flag", "semi;colon", "q?", "{a,b}", "star*[1]", "back\\slash", "end ",
         "new\nline", "a, .b"]
RESTRICTIONS = ["deny", "hide", "readonly"]
ACTIONS = {"read": 'grep -q echo "$0"', "write": 'echo >>"$0"', "exec": '"$0" | grep -q ran',
           "create": 'mkdir -p "${0%/*}" && echo >"$0"'}


def random_policy(rng, path):
    files = {key: [rng.choice(FOLDERS)] for key in ("read", "write") if rng.random() < 0.5}
    for key in RESTRICTIONS:
        if rng.random() < 0.2:
            files[key] = [rng.choice([str(path.parent), "**/*"])]
    return files


@pytest.mark.parametrize("seed", range(40 if WHOLE else 1))
def test_following_the_remedies_lets_it_through(caller, seed):
    rng = random.Random(seed * 2 + bool(caller.uid))
    for _ in range(8):
        path = caller.file(f"{rng.choice(FOLDERS)}/{rng.choice(NAMES)}", "#!/bin/sh\necho ran\n",
                           0o755)
        for folder in FOLDERS:
            caller.folder(folder)
        action, files, added = rng.choice(list(ACTIONS)), random_policy(rng, path), []
        operation = "write" if action == "create" else action
        if action == "create":
            path = path.parent / rng.choice(["", "missing"]) / f"{rng.getrandbits(32)}.txt"
        for _ in range(5):
            flags = ["-p", caller.policy(files=files), *added]
            answer = caller.why(*flags, operation, path)
            if answer["verdict"] == "allow":
                break
            if answer["remedy"].startswith("remove or narrow"):
                del files[answer["remedy"].rsplit(".", 1)[1]]
            else:
                added += follow(answer["remedy"])
        done = caller.run(*flags, "--", "sh", "-c", ACTIONS[action], path)
        assert (answer["verdict"], done.returncode) == ("allow", 0), (path, flags, done.stderr)
