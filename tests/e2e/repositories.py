"""What the tests of git share."""

import contextlib
import shutil

from harness import without_emulation

CURRENT_GIT = "/usr/local/lib/bailey-tests/git/bin"  # see scripts/install-deps
SETTINGS = """[user]
name = Test \\"Quoted\\" User
email = test@example.org
[protocol "file"]
allow = always
[init]
defaultBranch = main
"""


def git(caller, *words, **options):
    done = caller.host("git", *words, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def outside(caller, script, **options):
    done = caller.host("sh", "-ec", script, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def inside(caller, script, *flags, **options):
    """Runs a script that must succeed, with the project granted unless `flags` say otherwise."""
    done = caller.run(*(flags or ["--write", "."]), "--", "sh", "-ec", script, **options)
    assert done.returncode == 0, done.stderr
    return done


@contextlib.contextmanager
def running(caller, script, *flags):
    """The script has run up to its word PAUSE when this yields, and `finish()` lets it go on."""
    with caller.start(caller.bailey, "run", *(flags or ["--write", "."]), "--", "sh", "-ec",
                      script.replace("PAUSE", "echo; read _")) as process:
        assert process.stdout.readline() == "\n", process.stderr.read()

        def finish():
            process.errors = without_emulation(process.communicate("\n")[1])
            assert process.returncode == 0, process.errors
        process.finish = finish
        yield process


def said(done):
    """bailey's own lines, without those that say what the enforcer leaves open."""
    return "\n".join(line for line in done.stderr.splitlines()
                     if line.startswith("bailey: ") and not line.startswith("bailey: partial: -"))


def set_up_user(caller):
    caller.environment["GIT_CONFIG_NOSYSTEM"] = "1"
    caller.file("../home/.gitconfig", SETTINGS)


def configure(caller, text):
    with open(caller.home / ".gitconfig", "a") as settings:
        settings.write(text)


def assert_whole(caller, **options):
    """The repository is sound, and nothing of bailey's is left in it."""
    done = caller.host("git", "fsck", "--full", "--strict", "--no-dangling", **options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert not list(caller.top.glob("**/bailey-????????????"))


def start_again(caller):
    for path in caller.project.iterdir():
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink()
    outside(caller, "git init -q; echo content >file; git add .; git commit -qm first")
