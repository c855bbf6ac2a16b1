"""Endless code that is stopped soon, with no short limit for a slow machine to trip on.

Honest code keeps the default limit. Code that is about to hang leaves a mark in its scratch folder,
and from then on its watchdog, otherwise unchanged, holds it to a short one.
"""

import dataclasses
import textwrap
from pathlib import Path

from autograder.sandbox.limits import Watchdog


def hang(code="while True:\n    pass"):
    """One statement that leaves the mark and then runs `code`."""
    return f"with open('hanging', 'w'):\n{textwrap.indent(code, '    ')}"


def hurry_hangs(monkeypatch):
    excess = Watchdog._excess

    def hurried(watchdog):
        if Path(watchdog.scratch, "hanging").exists():
            watchdog.limits = dataclasses.replace(watchdog.limits, seconds=0.3)
        return excess(watchdog)

    monkeypatch.setattr(Watchdog, "_excess", hurried)
