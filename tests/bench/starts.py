"""Cold starts, from the start of `bailey run` to its exit."""

import json

from figures import Target, report, rounds
from stage import BUILD, HOST, SECRET, Stage, Words

TRUE = "/bin/true"
LINKS = ("bin", "lib", "lib64")
BUBBLEWRAP = ("bwrap", "--unshare-all", "--ro-bind", "/usr", "/usr",
              *(word for name in LINKS for word in ("--symlink", f"usr/{name}", f"/{name}")),
              "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp")


def native(stage: Stage) -> None:
    (stage.folder / "project").mkdir()
    cases: dict[str, tuple[Words, Target | None]] = {
        "Cold start": ((), Target(1.1)),
        "Cold start with a name allowed": (("--allow", HOST), Target(1.3)),
        "Cold start with a secret": (SECRET, Target(2.0)),
        "Cold start with --write": (("--write", "project"), None),
    }
    with stage.trusting_system_only():
        peer, packaged, *ours = stage.race(
            rounds(200), (*BUBBLEWRAP, TRUE), (BUILD / "packaged/bailey", "run", TRUE),
            *((*stage.run(*flags), TRUE) for flags, _ in cases.values()))
    for (work, (_, target)), samples in zip(cases.items(), ours):
        report(work, "ms", samples, "bubblewrap", peer, target)
    report("Cold start, linked as in the package", "ms", packaged, "bubblewrap", peer)


def curl(stage: Stage) -> None:
    script = ("sh", "-c", f'exec curl -sSf -H "Authorization: Bearer $TOKEN" https://{HOST}/small')
    ours, bare = stage.race(rounds(100), (*stage.run(*SECRET), *script), script)
    report("One curl over HTTPS with a secret, cold", "ms", ours, "curl", bare, Target(1.5))


def make_bundle(stage: Stage) -> None:
    """The runtime's default spec, with the host's /usr."""
    (stage.folder / "rootfs").mkdir()
    for name in LINKS:
        (stage.folder / "rootfs" / name).symlink_to(f"usr/{name}")
    stage.call("runc", "spec")
    path = stage.folder / "config.json"
    spec = json.loads(path.read_text())
    spec["process"].update(terminal=False, args=[TRUE])
    spec["mounts"].append(
        {"destination": "/usr", "source": "/usr", "type": "bind", "options": ["rbind", "ro"]})
    path.write_text(json.dumps(spec))


def runtimes(stage: Stage) -> None:
    make_bundle(stage)
    state, name = f"--root={stage.folder}/state", stage.folder.name
    bare: dict[str, Words] = {"runc": ("runc", state, "run", name),
                              "gvisor": ("runsc", state, "--network=none", "run", name)}
    for substrate, command in bare.items():
        ours, peer = stage.race(rounds(60), (*stage.run("--substrate", substrate), TRUE), command)
        report(f"Cold start on {substrate}", "ms", ours, str(command[0]), peer,
               Target(1.1 if substrate == "gvisor" else 1.15))
