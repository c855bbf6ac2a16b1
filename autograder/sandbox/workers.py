"""Start a worker and talk to it, believing nothing that it says."""

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import IO, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from autograder.sandbox import channel
from autograder.sandbox.limits import Cause, Limits, Watchdog

CAN_FORK = sys.platform == "linux"

_PYTHON = [sys.executable, "-P", "-W", "ignore", "-c"]
_SETTINGS = {
    "CUDA_VISIBLE_DEVICES": "",
    "HF_HUB_OFFLINE": "1",
    "MKL_NUM_THREADS": "1",
    "MPLBACKEND": "Agg",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PIP_DRY_RUN": "1",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
}
_NO_START = "the process that runs a notebook's code did not start; try `detcourse doctor`"

Reply = TypeVar("Reply")
Pipes = tuple[IO[bytes], IO[bytes], str]  # requests, replies, and the scratch folder


class Stopped(Exception):
    """The worker is dead, or has to be."""

    def __init__(self, cause: Cause) -> None:
        self.cause = cause


class Worker:
    """A fresh process for one student's code. `imports` are run before its clock starts."""

    def __init__(self, imports: Sequence[str], limits: Limits, *, sandboxed: bool) -> None:
        with contextlib.ExitStack() as stack:
            start = _fork(imports, limits, sandboxed) if sandboxed or CAN_FORK else _spawn(imports)
            try:
                self._requests, self._replies, scratch = stack.enter_context(start)
                _, pid = channel.receive(self._replies)  # sent before any student code runs
            except (EOFError, ConnectionError):
                raise OSError(_NO_START) from None
            self.watchdog = Watchdog(pid, scratch, limits)
            stack.callback(self.watchdog.finish)
            self.close = stack.pop_all().close
        self._serial = 1

    def ask(self, action: str, *arguments: Any) -> None:
        message = channel.pack((self._serial, action, *arguments))
        with self._step():
            self._requests.write(message)
            self._requests.flush()

    def hear(self, shape: TypeAdapter[Reply]) -> Reply:
        """The next reply, which must have the given shape."""
        with self._step():
            while True:
                match channel.receive(self._replies):
                    case (int(serial), reply) if serial == self._serial:
                        self._serial += 1
                        return shape.validate_python(reply, strict=True)
                    case (int(serial), _) if serial < self._serial:
                        continue  # a forgery took its place, and must not spoil what follows
                    case str(channel.OUT_OF_MEMORY):
                        raise Stopped("memory")
                    case _:
                        raise Stopped("garbled")

    @contextlib.contextmanager
    def _step(self) -> Iterator[None]:
        self.watchdog.start_step()
        try:
            yield
        except (EOFError, OSError):
            raise Stopped(self.watchdog.cause or "exit") from None
        except (channel.Garbled, ValidationError):
            raise Stopped("garbled") from None
        finally:
            self.watchdog.end_step()


def _environment(sandboxed: bool) -> dict[str, str]:
    needed = {name: os.environ[name] for name in ["LD_LIBRARY_PATH"] if name in os.environ}
    path = os.pathsep.join(filter(os.path.isabs, sys.path))
    return {**(needed if sandboxed else os.environ), **_SETTINGS, "PYTHONPATH": path}


class _WarmProcess:
    def __init__(self, sandboxed: bool) -> None:
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        code = (
            f"from autograder.sandbox.forkserver import main; main({theirs.fileno()}, {sandboxed})"
        )
        with theirs:
            self.process = subprocess.Popen(
                [*_PYTHON, code],
                env=_environment(sandboxed),
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # it must outlive Ctrl-C, to clear up after its worker
            )

    def __del__(self) -> None:
        self.control.close()  # on which it ends its worker and itself


_idle: dict[tuple[int, bool], list[_WarmProcess]] = defaultdict(list)


@contextlib.contextmanager
def _warm_process(sandboxed: bool) -> Iterator[_WarmProcess]:
    """Borrow a warm process. They are kept for as long as this process lives."""
    idle = _idle[os.getpid(), sandboxed]  # a forked examiner must not share its parent's
    try:
        warm = idle.pop()
    except IndexError:
        warm = _WarmProcess(sandboxed)
    if warm.process.poll() is not None:
        warm = _WarmProcess(sandboxed)
    yield warm
    idle.append(warm)  # not after an exception, which may have left the two out of step


@contextlib.contextmanager
def _fork(imports: Sequence[str], limits: Limits, sandboxed: bool) -> Iterator[Pipes]:
    (their_requests, requests), (replies, their_replies) = os.pipe(), os.pipe()
    with (
        _closing(open(requests, "wb")) as writer,
        open(replies, "rb") as reader,
        _warm_process(sandboxed) as warm,
    ):
        try:
            request = json.dumps([list(imports), limits.megabytes]).encode()
            socket.send_fds(warm.control, [request], [their_requests, their_replies])
        finally:
            os.close(their_requests)
            os.close(their_replies)
        yield writer, reader, warm.control.recv(4096).decode()
        warm.control.send(b".")


@contextlib.contextmanager
def _spawn(imports: Sequence[str]) -> Iterator[Pipes]:
    code = (
        "import os, sys; pipes = os.dup(0), os.dup(1); os.dup2(2, 1); "
        "from autograder.sandbox.server import serve_alone; serve_alone(*pipes, *sys.argv[1:])"
    )
    with tempfile.TemporaryDirectory(prefix="detcourse-", ignore_cleanup_errors=True) as scratch:
        process = subprocess.Popen(
            [*_PYTHON, code, *imports],
            env=_environment(sandboxed=False),
            cwd=scratch,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert process.stdin and process.stdout
        try:
            with _closing(process.stdin) as writer, process.stdout as reader:
                yield writer, reader, scratch
        finally:
            process.kill()
            process.wait()


@contextlib.contextmanager
def _closing(writer: IO[bytes]) -> Iterator[IO[bytes]]:
    try:
        yield writer
    finally:
        with contextlib.suppress(OSError):  # a request may be left that a dead worker never read
            writer.close()
