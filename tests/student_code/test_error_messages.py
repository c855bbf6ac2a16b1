"""Each explanation is tried on the error that the installed libraries really raise."""

import pytest

from course_lib.student_code import cause_of, run
from tests.student_code.cells import run_cell

CELL = """\
import math, numpy as np, torch, torch.nn.functional as F
from course_lib import ops
def answer():
    a, b, v, w, batch = torch.rand(2, 4), torch.rand(3, 4), torch.rand(2), torch.rand(3), torch.rand(2, 3, 4)
    i, mask, empty, array = torch.tensor([0, 1]), torch.tensor([True, False]), torch.zeros(0, 4), np.ones((2, 4))
    leaf, items = torch.rand(2, requires_grad=True), [1, 2]
    {}
"""  # noqa: E501

EXPLAINED = {
    "v + w": "Here 2 meets 3",
    "torch.max(a[:, :2], b[:, :2])": "`a[:, :2]` is a float32 tensor of shape (2, 2), and `b[",
    "array + np.ones(3)": "fails for (2,4) and (3,)",
    "v += a.T": "The result has shape [4, 2]",
    "a[mask] = b": "Values of shape [3, 4] do not fit",
    "a[0] = w": "`a[0]` is a float32 tensor of shape (4,)",
    "v[0] = v": "ndim 1 has to fit a place or a shape with ndim 0",
    "a[i, torch.arange(3)]": "paired item by item",
    "a @ b": "last size, 4, to equal the right side's number of rows, 3",
    "batch @ batch": "second last",
    "a @ v": "second last",
    "array @ array": "second last",
    "batch @ batch.T": "`.T` reverses all the axes",
    "v.T + w": "`.T` does nothing",
    "batch.t()": "for matrices only",
    "torch.bmm(a, a)": "only batches of matrices",
    "torch.stack([a, b])": "the very same shape",
    "torch.cat([a, b], 1)": "Joining along axis 1",
    "torch.cat([a, v])": "equally many axes",
    "torch.cat([v[0], v[1]])": "a single number has none",
    "torch.cat(a, b)": "in one list",
    "torch.stack([])": "nothing to join",
    "a.view(3, -1)": "8 of them cannot fill the shape [3, -1]",
    "a.T.view(-1)": "`reshape`",
    "empty.view(0, -1)": "-1 cannot be worked out",
    "batch.permute(1, 0)": "each axis named exactly once",
    "a[v]": "An index must hold integers",
    "array[array]": "An index must hold integers",
    "b[mask]": "This one has shape [2], and the tensor [3, 4]",
    "a[5]": "Axis 0 has size 2",
    "empty[0]": "no item to pick",
    "items[2]": "`items` is a list of length 2",
    "items[v[0]]": "needs one whole number",
    "np.min(array, array)": "`np.min` and `np.max` is an axis",
    "min(array, array)": "`np.minimum`",
    "items[:, 0]": "only on tensors and arrays",
    "a[: len(a) / 2]": "`len(a) / 2` is the float 1.0",
    "torch.zeros((2.0, 3))": "even 2.0 is a float",
    "a[::-1]": "`.flip(0)`",
    "v[0, 0]": "more axes than the tensor's 1",
    "w[ops.box_iou(a[:1], b) > 0]": "`ops.box_iou(a[:1], b) > 0` is a bool tensor of shape (1, 3)",
    "order = v.sort(); a[order[0]]": "`order` is the pair that `sort` returns",
    "torch.clamp(1.0, min=0)": "both numbers or both tensors",
    "torch.clamp(a, low=0)": "the parameters of `clamp`",
    "torch.max(a, 0.0)": "`clamp` for a plain limit",
    "v[0][0]": "`v[0]` is a float32 tensor of shape ()",
    "a.sum(3)": "There is no axis 3",
    "a.gather(1, i)": "as many axes as the tensor",
    "v.topk(5)": "fewer than `k`",
    "v & mask": "one operand holds floats",
    "v > 0.1 & v < 0.5": "bind tighter",
    "~v": "one operand holds floats",
    "1 - mask": "`~mask`",
    "mask.argmax()": "not defined on True and False",
    "i.mean()": "needs floats",
    "torch.where(v, v, v)": "a mask of True and False",
    "i /= 2": "stored as Long",
    "a @ a.T.double()": "`a.T.double()` is a float64 tensor",
    "i.masked_fill(mask, -math.inf)": "cannot hold infinity",
    "if mask: pass": "`mask` is a bool tensor of shape (2,)",
    "max(v, v)": "need one truth value",
    "bool(array)": "need one truth value",
    "a.item()": "exactly one value",
    "torch.tensor([v, v])": "`torch.stack`",
    "a.max(1) > 0": "`.values` or `.indices`",
    "a.max(dim=1) + 1": "`.values` or `.indices`",
    "a[v.sort()]": "`.values` or `.indices`",
    "v.topk(1).flip(0)": "`.values` or `.indices`",
    "empty.max(0)": "smallest of nothing",
    "max([])": "smallest of nothing",
    "F.cross_entropy(batch, torch.zeros(2, 3).long())": "classes along axis 1",
    "F.cross_entropy(a, v)": "`torch.long`",
    "F.cross_entropy(a, i + 7)": "A target of 7",
    "F.cross_entropy(b, i)": "3 for the logits and 2 for the targets",
    "F.binary_cross_entropy_with_logits(v, i)": "integer targets",
    "F.binary_cross_entropy_with_logits(v, w)": "does not broadcast",
    "F.one_hot(i - 1)": "from 0 to `num_classes - 1`",
    "F.interpolate(a, size=(2, 2))": "(N, C, H, W)",
    "leaf += 1": "writes into it",
    "leaf.numpy()": "NumPy cannot carry a gradient",
    "x, y = b": "`b` is a float32 tensor of shape (3, 4). There are 2 names",
    "for x, y in b: pass": "There are 2 names",
    "torch.maximum(a, 0)": "a value of type `int`",
    "items.sum()": "type `list`, not a tensor",
    "items - items": "no arithmetic",
    "items.sort()[0]": "is None",
    "a.size[0]": "round brackets missing",
    "a.shape(0)": "type `torch.Size`",
    "a.copy()": "There is no `copy`",
    "v.argsort(reverse=True)": "the parameters of `argsort`",
    "1 / len(empty)": "`len(empty)` is the int 0",
    "math.log(0)": "above 0",
    "masks": "Nothing is called `masks` here",
    "return bach": "There is a `batch`",
    "later += 1": "`later` is read before",
    "(again := lambda: again())()": "keeps calling itself",
}


def failure_of(line):
    return run(run_cell(CELL.format(line))["answer"], []).failure


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("line", "words"), EXPLAINED.items(), ids=list(EXPLAINED))
def test_an_error_is_told_in_terms_of_the_line(line, words):
    failure = failure_of(line)
    assert failure.line == line
    assert words in failure.explanation, failure
    assert "?" in failure.explanation
    assert cause_of(failure.error)


def test_an_unknown_error_gets_its_values_and_no_guess():
    failure = failure_of("torch.multinomial(0 * v, 1)")
    assert failure.explanation == "Here `0 * v` is a float32 tensor of shape (2,)."


def test_an_error_inside_the_course_is_not_laid_at_the_students_operator():
    explanation = failure_of("ops.box_iou(a[0], b)").explanation
    assert "`a[0]` is a float32 tensor of shape (4,)" in explanation
    assert "inside the course's `box_iou`" in explanation


def test_explaining_runs_nothing_that_has_an_effect():
    cell = run_cell(
        "import torch\nleft, total = [1, 2, 3], torch.zeros(2)\n"
        "def answer(): return total.add_(left.pop()) + torch.ones(3)"
    )
    assert "Here 2 meets 3" in run(cell["answer"], []).failure.explanation
    assert (cell["left"], cell["total"].tolist()) == ([1, 2], [3, 3])
