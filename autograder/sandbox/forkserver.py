"""The warm process: it imports torch once, then forks one worker at a time (Linux only).

It hands each worker two pipes that it never reads, so no worker inherits a trace of the class's
seed, of a hidden case or of another student's work.
"""

import ctypes
import gc
import json
import os
import resource
import signal
import socket
import subprocess
import tempfile
import traceback
from typing import NoReturn

import psutil

from autograder.sandbox import limits, server
from autograder.sandbox.isolation import Sandbox

_PR_SET_PDEATHSIG = 1


def main(descriptor: int, sandboxed: bool) -> NoReturn:
    control = socket.socket(fileno=descriptor)
    sandbox = Sandbox() if sandboxed else None
    try:
        while True:
            request, pipes, _, _ = socket.recv_fds(control, 2**16, 2)
            if not request:
                break
            imports, megabytes = json.loads(request)
            server.preload(imports)
            gc.freeze()  # a worker's collector would otherwise copy every page that it visits
            _host_worker(control, pipes, sandbox, megabytes)
    except ConnectionError:
        pass  # the grader has gone
    os._exit(0)


def _host_worker(
    control: socket.socket, pipes: list[int], sandbox: Sandbox | None, megabytes: int
) -> None:
    scratch = tempfile.mkdtemp(prefix="detcourse-")
    pid = os.fork()
    if pid == 0:
        _become_worker(pipes, scratch, sandbox, megabytes)
    try:
        for pipe in pipes:
            os.close(pipe)
        control.send(scratch.encode())
        control.recv(1)  # returns when the grader has finished with the worker, or has died
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        _remove(scratch)


def _become_worker(
    pipes: list[int], scratch: str, sandbox: Sandbox | None, megabytes: int
) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        os.chdir(scratch)
        os.environ.pop("LD_LIBRARY_PATH", None)
        os.environ.update(HOME=scratch, TMPDIR=scratch)
        tempfile.tempdir = scratch
        for kind, limit in (
            (resource.RLIMIT_DATA, psutil.Process().memory_info().data + megabytes * 2**20),
            (resource.RLIMIT_FSIZE, limits.MAX_FILE_BYTES),
            (resource.RLIMIT_NOFILE, limits.MAX_OPEN_FILES),
            (resource.RLIMIT_CORE, 0),
        ):
            _, ceiling = resource.getrlimit(kind)
            if ceiling == resource.RLIM_INFINITY or limit < ceiling:
                resource.setrlimit(kind, (limit, limit))
        if sandbox:
            sandbox.enter(scratch)
        for descriptor in set(range(3, limits.MAX_OPEN_FILES)) - set(pipes):
            os.closerange(descriptor, descriptor + 1)
        server.serve(*pipes, sandboxed=sandbox is not None)
    except BaseException:
        traceback.print_exc()  # reaches the terminal only before the student's code has run
    finally:
        os._exit(0)


def _remove(scratch: str) -> None:
    try:
        os.rmdir(scratch)
    except OSError:  # unlike shutil.rmtree, these two manage any depth and any permissions
        subprocess.run(["chmod", "-R", "u+rwx", scratch], check=False)
        subprocess.run(["rm", "-rf", scratch], check=False)
