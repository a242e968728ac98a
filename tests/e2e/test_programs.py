"""Exec rules, and how COMMAND is found. One suite for both enforcers."""

import os
import shutil

import pytest

from harness import differs

pytestmark = pytest.mark.lsm


def test_python_reads_its_program_from_standard_input(root):
    done = root.run("--", "python3", "-", input="print(6*7)",
                    env={name: os.environ[name] for name in ("PATH", "HOME")})
    assert (done.returncode, done.stdout, done.stderr) == (0, "42\n", "")


@pytest.mark.core
def test_a_program_that_may_not_run_has_no_other_way(caller):
    written, allowed = caller.program("tool"), caller.program("bin/tool")
    with caller.probe("--write", ".", "--exec", "./bin") as box:
        for way, refusal in [("exec", "EACCES"), ("loader", "ENOEXEC")]:
            assert (box(way, written), box(way, allowed)) == (refusal, "ok"), way
        assert box("symlink", written, "bin/symlink") == "ok"
        assert box("exec", "bin/symlink") == "EACCES"
        assert box("link", written, "bin/link") == "EXDEV"
        assert box("rename", written, "bin/moved") == "EXDEV"
        ways = ("ENOSYS", "ENOSYS") if differs("Answered calls") else ("EACCES", "ENOEXEC")
        assert (box("memfd", written), box("memfd-loader", written)) == ways


@pytest.mark.differs("Mapping code")
def test_a_program_that_may_not_run_cannot_be_mapped_as_code(caller):
    written, allowed = caller.program("tool"), caller.program("bin/tool")
    with caller.probe("--write", ".", "--exec", "./bin") as box:
        for way, refusal in [("mprotect", "EACCES"), ("map", caller.either("EACCES", "EPERM"))]:
            assert (box(way, written), box(way, allowed)) == (refusal, "ok"), way


@pytest.mark.parametrize("level, status", [("medium", 126), ("low", 0)])
def test_the_level_decides_whether_writable_folders_hold_programs(caller, level, status):
    script = "for d in /tmp /workspace /dev/shm ~ .; do cp /bin/true $d/t; $d/t; echo $?; done"
    done = caller.shell(script, "--level", level, "--write", ".")
    assert done.stdout.split() == [str(status)] * 5


def test_at_the_low_level_memory_files_run_and_read_grants_do_not(caller):
    with caller.probe("--level", "low", "--read", caller.program("tool")) as box:
        assert box("memfd", "/bin/true") == "ok"
        assert box("exec", caller.project / "tool") == "EACCES"


def test_a_private_folder_can_be_made_to_hold_programs(caller):
    script = "mkdir -p bin; for d in /tmp bin .; do cp /bin/true $d/t; $d/t; echo $?; done"
    done = caller.shell(f"{script}; ls {caller.top}", "--exec", "/tmp", "--exec", "/workspace/bin")
    assert done.stdout.split() == ["0", "0", "126", "home"]


def test_a_missing_exec_folder_works_and_is_not_left_behind(caller):
    flags = ["--write", ".", "--exec", "./out/bin"]
    assert caller.shell("true", *flags).returncode == 0
    assert list(caller.project.iterdir()) == []
    done = caller.shell("mkdir -p out/bin; cp /bin/true out/bin; out/bin/true", *flags)
    assert done.returncode == 0


def test_a_denied_program_cannot_be_run_or_copied(caller):
    with caller.probe("-p", caller.policy(exec={"deny": ["false"]})) as box:
        for path in ("/usr/bin/false", "/bin/false"):
            assert (box("exec", path), box("read", path)) == ("EACCES", "EACCES")
        assert (box("exec", "/bin/true"), box("read", "/bin/true")) == ("ok", "ok")


def test_without_the_systems_programs_only_the_listed_run(caller):
    policy = caller.policy(exec={"system": False, "allow": ["python3"]})
    with caller.probe("-p", policy) as box:
        for path in ("/usr/bin/python3", os.path.realpath("/usr/bin/python3")):
            assert box("exec", path, "-Scpass") == "ok"
        assert box("exec", "/usr/bin/true") == "EACCES"
        assert box("loader", "/usr/bin/true") == caller.either("EACCES", "ENOEXEC")
    status = {rule["key"]: rule["status"] for rule in box.report["rules"]}
    assert status["exec.system"] == ("enforced" if caller.host_lsm else "partial")


def test_a_program_that_may_not_run_gives_126_and_the_remedy(caller):
    tool = caller.program("tool")
    for flags in ([], ["--write", "."]):
        done, receipt = caller.receipt(*flags, "--", "./tool")
        assert (done.returncode, receipt["outcome"]) == (126, "not-permitted")
        assert f"add --exec {tool}" in done.stderr
    assert caller.run("--exec", "./tool", "--", "./tool").returncode == 0


def test_a_missing_program_gives_127(caller):
    caller.file("orphan", "#!/no/such/interpreter\n", 0o755)
    for command in ("no-such-program", "./no-such-program", "./orphan"):
        done, receipt = caller.receipt("--exec", ".", "--", command)
        assert (done.returncode, receipt["outcome"]) == (127, "not-found")
        assert "not found" in done.stderr


def test_the_systems_tools_work(caller):
    script = """echo 'int main(void) { return 0; }' >a.c && cc a.c -o a && echo cc
                echo a b | awk '{ print $2 }'; tput colors; whoami
                getent hosts localhost | wc -l"""
    done = caller.shell(script)
    assert done.stdout.split() == ["cc", "b", "8", "sandbox", "1"], done.stderr


@pytest.mark.core
def test_devices_pools_and_sockets_work_with_no_policy(caller):
    program = """if True:
        import asyncio, concurrent.futures, socket
        open("/dev/null", "w").write("x")
        assert len(open("/dev/urandom", "rb").read(8)) == 8
        with concurrent.futures.ProcessPoolExecutor(2) as pool:
            assert list(pool.map(abs, [-1, -2])) == [1, 2]
        async def main():
            await asyncio.start_unix_server(lambda _, out: out.write(b"unix\\n"), "/tmp/s")
            await asyncio.start_server(lambda _, out: out.write(b"tcp\\n"), "localhost", 8000)
            for opening in asyncio.open_unix_connection("/tmp/s"), \\
                    asyncio.open_connection("localhost", 8000):
                reader, writer = await opening  # losing the writer closes the connection
                print((await reader.readline()).decode(), end="")
        asyncio.run(main())
    """
    done = caller.run("python3", "-c", program)
    assert (done.stdout, done.stderr) == ("unix\ntcp\n", "")


def test_a_file_with_no_first_line_is_run_by_the_shell(caller):
    shutil.copymode("/bin/true", caller.file("plain", 'echo "$1"\n'))
    assert caller.run("--exec", ".", "./plain", "hello").stdout == "hello\n"
