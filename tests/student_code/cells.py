"""Code as a notebook runs it: in a namespace of its own, with source that tracebacks can show."""

import itertools
import linecache

_numbers = itertools.count()


def run_cell(source, namespace=None):
    namespace = {"__name__": "__main__"} if namespace is None else namespace
    file = f"<test cell {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(True), file
    exec(compile(source, file, "exec"), namespace)
    return namespace
