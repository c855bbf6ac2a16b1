import sys
import textwrap

import numpy as np
import pytest
import torch

from course_lib.student_code import is_running, run
from tests.student_code.cells import run_cell

LOOPS = {
    "no calls": "i, n = 0, 3\nwhile i < n:\n    j = i + 1",
    "one line": "i, n = 0, 3\nwhile i < n: j = i + 1",
    "nothing at all": "while True: pass",
    "only continue": "while True: continue",
    "a comprehension": "[0 for _ in iter(int, 1) if False]",
    "waiting": "import time\nwhile True: time.sleep(0.001)",
    "a bare except": "while True:\n    try:\n        sum(range(9999))\n    except:\n        pass",
    "two bare excepts": """\
def helper():
    while True:
        try:
            while True: pass
        except BaseException:
            continue
while True:
    try: helper()
    except: pass""",
    "caught, then returning": "try:\n    while True: pass\nexcept:\n    return 1",
    "without gradients": "import torch\nwith torch.no_grad():\n    while True: pass",
}


@pytest.mark.skipif(sys.gettrace() is not None, reason="a debugger or coverage lifts the limit")
@pytest.mark.parametrize("body", LOOPS.values(), ids=LOOPS)
def test_every_kind_of_endless_loop_is_stopped(body):
    function = run_cell(f"def spin():\n{textwrap.indent(body, '    ')}")["spin"]
    ran = run(function, [], seconds=0.02)
    assert ran.kind == "endless"
    assert ran.failure.line in [line.strip() for line in body.splitlines()]
    assert (sys.gettrace(), torch.is_grad_enabled(), is_running()) == (None, True, False)


def test_without_a_limit_nothing_is_traced():
    assert run(sys.gettrace, []).value is sys.gettrace()


@pytest.mark.parametrize(
    ("change", "position"),
    [
        (lambda tensor, array, rows, table: None, None),
        (lambda tensor, array, rows, table: tensor[1:].zero_(), 0),
        (lambda tensor, array, rows, table: tensor.unsqueeze_(0), 0),
        (lambda tensor, array, rows, table: array.fill(2), 1),
        (lambda tensor, array, rows, table: rows[0].add_(1), 2),
        (lambda tensor, array, rows, table: rows.pop(), 2),
        (lambda tensor, array, rows, table: table["a"].append(1), 3),
    ],
)
def test_a_changed_argument_is_found_and_the_original_kept(change, position):
    given = torch.tensor([torch.nan, 1]), np.array([np.nan, 1]), [torch.ones(1)], {"a": []}
    before = repr(given)
    assert run(change, given).changed == position
    assert repr(given) == before


def test_gradients_reach_the_original_arguments():
    x = torch.ones(2, requires_grad=True)
    run(lambda x: 3 * x.sum(), [x]).value.backward()
    assert x.grad.tolist() == [3, 3]
