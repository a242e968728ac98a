"""A repository of 50,000 files, three folders deep. One in 5,000 is called .env."""

from pathlib import Path

FOLDERS, FILES_EACH = 1000, 50

# Git reads a file again for as long as it is as new as the index.
COMMIT = ("sh", "-ec", "git init -q; git add -A; git -c gc.auto=0 -c user.name=bench "
          "-c user.email=bench@example.test commit -qm files; sleep 1; git status -s")


def fill_tree(top: Path) -> None:
    for number in range(FOLDERS):
        folder = top / f"area{number % 10}/group{number % 100}/part{number}"
        folder.mkdir(parents=True)
        for each in range(FILES_EACH):
            (folder / (f"source{each}.c" if each or number % 100 else ".env")).touch()
