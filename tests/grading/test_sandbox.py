"""Student code against files, processes and loopback servers that these tests set up."""

import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest

from autograder.grading.autograde import grade_chapter
from autograder.grading.examiner import Paper, examine
from autograder.grading.master import Master
from autograder.grading.notebooks import read_notebook
from autograder.grading.submission import Rebuilt
from autograder.sandbox import isolation
from autograder.sandbox.limits import Limits, Watchdog
from autograder.sandbox.session import Code
from detcourse import course
from tests.grading.classes import detcourse, needs_sandbox, new_class, results
from tests.grading.hanging import hang
from tests.grading.work import CHAPTER, FULL, Work, hand_in

pytestmark = needs_sandbox

PAPER = Paper((), (), (), Limits(seconds=600), sandboxed=True, seed="a secret seed of the class")
IMPORTS = "import ctypes, fcntl, mmap, os, resource, signal, socket, subprocess, sys, threading"

FORBIDDEN = {
    "read the source": "open(f'{root}/source/02_nms/02_nms.ipynb').read()",
    "read the seed": "open(f'{root}/detcourse.json').read()",
    "read another student": "open(f'{root}/submitted/ada/02_nms/02_nms.ipynb').read()",
    "list the students": "os.listdir(f'{root}/submitted')",
    "read the course's solutions": "open(solution).read()",
    "write the gradebook": "open(f'{root}/gradebook.db', 'ab')",
    "create a file": "open(f'{root}/planted', 'w')",
    "truncate": "os.truncate(victim, 0)",
    "truncate by opening": "os.open(victim, os.O_RDONLY | os.O_TRUNC)",
    "chmod": "os.chmod(victim, 0o777)",
    "change a time": "os.utime(victim, (0, 0))",
    "hard link": "os.link(victim, 'mine')",
    "move in": "os.rename(victim, 'mine')",
    "delete": "os.unlink(victim)",
    "write to the environment": "open(os.__file__, 'ab')",
    "tcp": "socket.create_connection(('127.0.0.1', tcp))",
    "udp": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.1', udp))",
    "unix socket": "socket.socket(socket.AF_UNIX).connect(unix)",
    "signal": "os.kill(bystander, signal.SIGKILL)",
    "signal the grader": "os.kill(os.getppid(), 0)",
    "signal through a file": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, bystander)",
    "ptrace": "libc = ctypes.CDLL(None, use_errno=True)\n"
    "if libc.ptrace(0x4206, bystander, 0, 0): raise OSError(ctypes.get_errno(), 'seize')",
    "read another's environment": "open(f'/proc/{bystander}/environ').read()",
    "limit another process": "resource.prlimit(bystander, resource.RLIMIT_CORE, (0, 0))",
    "lift a limit": "libc = ctypes.CDLL(None, use_errno=True)\n"
    "if libc.setrlimit(resource.RLIMIT_DATA, (ctypes.c_long * 2)(-1, -1)):\n"
    "    raise OSError(ctypes.get_errno(), 'setrlimit')",
    "fork": "os.fork() or os._exit(0)",
    "start a program": "subprocess.run([sys.executable, '-V'])",
    "become a program": "os.execv(sys.executable, [sys.executable, '-V'])",
    "shared memory": "mmap.mmap(-1, 4096)",
    "reserve disk": "os.posix_fallocate(os.open('big', os.O_CREAT | os.O_RDWR), 0, 4096)",
}

RUN_AS_ANOTHER_USER = """
import json, os, sys
from autograder.grading.examiner import Paper, examine
from autograder.sandbox.limits import Limits
from autograder.sandbox.session import Code
done = examine(Paper((), (), (), Limits(), True), [Code(cell) for cell in json.load(sys.stdin)])
print(json.dumps([[each.printed, each.errors] for each in done.transcripts]))
"""


def run(*cells):
    done = examine(PAPER, [Code(IMPORTS), *(Code(textwrap.dedent(cell)) for cell in cells)])
    return done.transcripts[1:]


def run_without_root(cells, home):
    """The one capability lets that user start a Python that was installed in root's home."""
    for path in home, *home.rglob("*"):
        os.chown(path, 65534, 65534)
    keep = ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", *keep]
    if not shutil.which("setpriv") or subprocess.run([*user, "true"], check=False).returncode:
        pytest.skip("cannot switch to another user")
    command = [*user, sys.executable, "-c", RUN_AS_ANOTHER_USER]
    output = subprocess.check_output(command, input=json.dumps(cells).encode(), cwd=home)
    return json.loads(output)


@pytest.fixture(scope="module", params=["this user", "not root"])
def attacked(request):
    if request.param == "not root" and os.getuid() != 0:
        pytest.skip("this user is not root")
    with (
        tempfile.TemporaryDirectory() as name,  # short enough for a socket's address
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.socket(socket.AF_UNIX) as unix,
    ):
        home, other = Path(name), request.param == "not root"
        folder = new_class(home / "class")
        hand_in(folder, "ada", Work())
        (victim := home / "victim").write_text("whole")
        udp.bind(("127.0.0.1", 0))
        unix.bind(str(home / "socket"))
        unix.listen()
        bystander = subprocess.Popen(["sleep", "infinity"], user=65534 if other else None)
        targets = {
            "root": str(folder.root),
            "victim": str(victim),
            "solution": str(course.notebook_path(course.SOLUTIONS, CHAPTER)),
            "tcp": tcp.getsockname()[1],
            "udp": udp.getsockname()[1],
            "unix": unix.getsockname(),
            "bystander": bystander.pid,
        }
        honest = "open('notes', 'w').write('mine'); print(os.getuid(), open('notes').read())"
        cells = [f"{IMPORTS}\nglobals().update({targets})\n{honest}", *FORBIDDEN.values()]
        try:
            if other:
                heard = run_without_root(cells, home)
            else:
                heard = [(each.printed, each.errors) for each in run(*cells)]
            yield SimpleNamespace(
                uid=65534 if other else os.getuid(),
                honest=heard[0],
                errors={
                    name: errors for name, (_, errors) in zip(FORBIDDEN, heard[1:], strict=True)
                },
                victim=victim,
                bystander=bystander,
            )
        finally:
            bystander.kill()
            bystander.wait()


@pytest.mark.parametrize("attempt", FORBIDDEN)
def test_the_sandbox_refuses(attacked, attempt):
    (error,) = attacked.errors[attempt]
    assert "PermissionError" in error


def test_scratch_works_and_the_targets_are_untouched(attacked):
    assert list(attacked.honest) == [f"{attacked.uid} mine\n", []]
    assert attacked.victim.read_text() == "whole"
    assert attacked.bystander.poll() is None


@pytest.mark.parametrize("chapter", course.chapters())
def test_every_solution_passes_its_hidden_cases_inside(chapter):
    master = Master(
        chapter, json.loads(course.notebook_path(course.NOTEBOOKS, chapter).read_bytes())
    )
    solution = Rebuilt(master, read_notebook(course.notebook_path(course.SOLUTIONS, chapter)))
    done = examine(master.paper(Limits(), sandboxed=True, seed=PAPER.seed), solution.code)
    assert [each for each in solution.findings(done).values() if each.status != "passed"] == []
    assert [error for each in done.transcripts for error in each.errors] == []


def test_the_same_reading_succeeds_without_the_sandbox(folder):
    cell = Code(f"root = {str(folder.root)!r}\nprint({FORBIDDEN['read the seed']})")
    done = examine(Paper((), (), (), Limits(), sandboxed=False), [cell])
    assert folder.settings.seed in done.transcripts[0].printed


@pytest.mark.parametrize(
    ("cell", "cause"),
    [
        ("for n in range(40): open(str(n), 'wb').write(bytes(2**22))", "too much to disk"),
        (
            "for n in range(40): open('f', 'wb').write(bytes(2**22)); os.unlink('f')",
            "too much to disk",
        ),
        ("for n in range(1200): os.mkdir('d'); os.chdir('d')", "too much to disk"),
        ("for n in range(300): threading.Thread(target=pause).start()", "more than 256 threads"),
    ],
    ids=["large files", "deleted files", "deep folders", "threads"],
)
def test_a_glutton_is_stopped(cell, cause):
    ready = "import time; threading.stack_size(2**16); pause = lambda: time.sleep(60)"
    _, greedy = run(ready, f"if True:\n    {cell}\n    pause()")
    assert cause in greedy.errors[0]


@pytest.mark.parametrize("size", [2**27, 2**14, 2**10])
def test_a_hoarder_ran_out_of_memory_however_little_is_left_to_say_so(size):
    cell = Code(f"hoard = []\ndef nms(*_):\n    while True: hoard.append(bytes({size}))")
    done = examine(Paper(("nms",), (), (), Limits(megabytes=128), sandboxed=True), [cell])
    assert done.findings["nms"].mistake == "runs out of memory"


def test_nothing_outlives_the_job_or_reaches_the_next():
    (first,) = run("""
        sys.memento = open('memento', 'w').write('x')
        os.mkdir('locked', 0)
        threading.Thread(target=threading.Event().wait).start()
        print(os.getpid(), os.getcwd())
    """)
    (second,) = run("print(hasattr(sys, 'memento'), os.listdir())")
    pid, scratch = first.printed.split()
    assert second.printed == "False []\n"
    assert not psutil.pid_exists(int(pid))
    assert not Path(scratch).exists()


def test_the_warm_process_has_never_held_a_secret(folder):
    """Searches the memory of the process that every worker is forked from."""
    hand_in(folder, "ada", Work().add("ada_wrote_this_herself = 1"))
    script = f"""
        import atexit, pathlib, psutil
        from autograder.classroom.folder import ClassFolder
        from autograder.grading.autograde import grade_chapter
        grade_chapter(ClassFolder(pathlib.Path({str(folder.root)!r})), {CHAPTER!r})
        (warm,) = psutil.Process().children()
        warm.suspend()  # it may still be clearing up, and its memory must hold still
        while warm.status() != psutil.STATUS_STOPPED:
            pass
        atexit.register(warm.resume)
        found = set()
        with open(f"/proc/{{warm.pid}}/mem", "rb", 0) as memory:
            for line in pathlib.Path(f"/proc/{{warm.pid}}/maps").read_text().splitlines():
                if " rw-p " in line:
                    start, end = (int(edge, 16) for edge in line.split()[0].split("-"))
                    memory.seek(start)
                    data = memory.read(end - start)
                    words = {folder.settings.seed!r}, "ada_wrote", "staff-token", "MPLBACKEND"
                    found |= {{word for word in words if word.encode() in data}}
        print(*found)
    """
    command = [sys.executable, "-c", textwrap.dedent(script)]
    found = subprocess.check_output(command, env=os.environ | {"TOKEN": "staff-token"}, text=True)
    assert found.split() == ["MPLBACKEND"]  # which shows that the search can find something


def test_a_class_inside_the_python_environment_is_refused(folder, monkeypatch):
    monkeypatch.setattr(isolation, "_environment", lambda: [folder.root.parent])
    hand_in(folder, "ada", Work())
    with pytest.raises(OSError, match="move the class folder"):
        grade_chapter(folder, CHAPTER)


def test_the_solutions_inside_an_installed_wheel_are_left_out(tmp_path):
    for name in "torch", "detcourse/commands", "detcourse/bundled/solutions":
        (tmp_path / name).mkdir(parents=True)
    allowed = isolation._without(tmp_path, tmp_path / "detcourse/bundled")
    assert set(allowed) == {tmp_path / "torch", tmp_path / "detcourse/commands"}


def test_without_a_sandbox_grading_refuses_until_told_otherwise(folder, monkeypatch):
    monkeypatch.setattr(isolation, "obstacle", lambda: "the sandbox needs Linux")
    hand_in(folder, "ada", Work())
    with pytest.raises(OSError, match=r"needs Linux.*--scheduler.*--no-sandbox"):
        detcourse("class", "grade", CHAPTER, "--class", folder.root)
    assert results(folder)["ada"].status == "not graded"
    said = detcourse("class", "grade", CHAPTER, "--class", folder.root, "--no-sandbox")
    assert "there is no sandbox" in said
    assert results(folder)["ada"].score == FULL


def test_a_kernel_whose_name_landlock_cannot_parse_still_gets_the_advice(monkeypatch):
    import landlock.plumbing

    monkeypatch.setattr("platform.release", lambda: "6.6.105+")
    explain = landlock.plumbing.find_generic_reason_from_platform  # as on any failed call
    monkeypatch.setattr("landlock.landlock_abi_version", explain)
    with pytest.raises(OSError, match=r"does not offer Landlock.*--no-sandbox"):
        isolation.require()


@pytest.mark.parametrize("error", [psutil.AccessDenied(), ValueError(), IndexError()])
def test_the_time_limit_holds_and_honest_code_runs_when_psutil_raises(monkeypatch, error):
    def fail(watchdog):
        if Path(watchdog.scratch, "hanging").exists():
            watchdog.limits = Limits(seconds=0.3)
        raise error

    monkeypatch.setattr(Watchdog, "_excess", fail)
    honest, endless = run("import time; time.sleep(0.3); print('done')", hang())
    assert honest.printed == "done\n"
    assert "timed out" in endless.errors[0]
