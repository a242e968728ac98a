"""Which repetitions of a test wait for WHOLE=1, so that CI's run stays under 45 minutes.

Every test still runs on the native substrate, on the host or in a guest.
"""

import os

from abi import ARM64
from harness import GUEST, SANITIZED, SUBSTRATE, WHOLE

# These are slow under emulation, and ask little of the kernel's version.
ON_ONE_KERNEL = {"hook", "images", "learning", "substrates", "terminal", "transfer"}
# These are slow, or spend their time in programs that are not sanitized.
NOT_SANITIZED = {"agent_faults", "agent_pool", "agent_restart", "coders", "faults", "git",
                 "git_sequences", "help", "images", "install", "learning", "substrates", "verify"}
# Of these, a guest and the runtimes get only the tests that are marked `lsm`.
ONLY_MARKED = {"as_root", "git", "git_planted", "git_sequences", "hide", "home", "snapshots",
               "writable_root"}
# These test the gateway's own logic, which lies outside the substrate.
OF_THE_GATEWAY = {"approvals", "echoes", "logins", "names", "network_remedies", "only", "proxy",
                  "query_secrets", "sources", "vault"}
# On a runtime, these run without their slow tests, and only on its current release.
ON_ONE_RELEASE = {"baseline", "dev", "real_clients", "remedies", "requests", "toolchains"}


def runtime_leaves_out(item, topic):
    return topic in OF_THE_GATEWAY or topic in ON_ONE_RELEASE and (
        item.get_closest_marker("extra") or not os.environ.get("BAILEY_TEST_RUNTIMES"))


def leaves_out(item):
    if WHOLE or item.get_closest_marker("core") or ARM64 and item.get_closest_marker("abi"):
        return False
    topic = item.path.stem.removeprefix("test_")
    caller = item.callspec.params.get("caller") if hasattr(item, "callspec") else None
    if topic in ONLY_MARKED and (GUEST or SUBSTRATE != "native") and (
            not item.get_closest_marker("lsm")):
        return True
    if SANITIZED:
        return caller == "root" or topic in NOT_SANITIZED
    if SUBSTRATE != "native":
        return bool(GUEST or runtime_leaves_out(item, topic) or
                    (caller == "user" and item.path.parent.name == "network"))
    if GUEST == "6.1":
        return topic in ON_ONE_KERNEL
    # The host has an ordinary user on a recent kernel.
    return bool(GUEST) and caller == "user"
