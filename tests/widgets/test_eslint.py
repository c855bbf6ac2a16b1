"""`make lint` checks a new script wherever it lies."""

import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
ESLINT = ROOT / "node_modules/.bin/eslint"
WIDGET = "export default defineWidget((ui) => new Stage(ui));"


@pytest.mark.skipif(not ESLINT.exists(), reason="`make lint` installs ESLint")
@pytest.mark.parametrize(
    ("path", "source", "fault"),
    [
        ("course_lib/widgets/new.js", WIDGET, ""),
        ("course_lib/widgets/new.js", WIDGET.replace("Stage", "Stag"), "'Stag' is not defined"),
        ("autograder/new.js", WIDGET, "'Stage' is not defined"),
    ],
)
def test_a_new_script_may_use_only_the_names_that_it_will_have(path, source, fault):
    command = [ESLINT, "--max-warnings=0", "--stdin", f"--stdin-filename={path}"]
    result = subprocess.run(command, input=source, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == bool(fault), result.stdout + result.stderr
    assert fault in result.stdout
