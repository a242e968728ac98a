"""The probe's own calls. They run in a sandbox, whose pid namespace bounds any stray signal."""

import pytest

pytestmark = pytest.mark.once


def test_only_one_process_is_ever_signalled_or_traced(user):
    probe = user.programs / "probe"
    calls = [f"{call}\t{pid}\n" for pid in ("child", -1, 0, 2**32 - 1)
             for call in ("signal", "trace")]
    for limit, forked in ([], "ok"), (["prlimit", "--nproc=1"], "EAGAIN"):
        done = user.run("--exec", probe, "--", *limit, probe, input="".join(calls))
        assert done.stdout.split() == [forked] * 2 + ["EINVAL"] * 6, done.stderr
