"""What an instructor should know about a graded notebook: where its marks may be unfair."""

import re
from collections.abc import Iterator, Mapping

from autograder.grading.examiner import Finding
from autograder.grading.submission import Rebuilt

# The worker is what notices a call of the reference, and code that runs there can blind it.
_MEDDLING = re.compile(
    r"autograder\.(?:checks|exercises|grading|sandbox)|from autograder import|"
    r"setprofile|_getframe|getsource|__code__"
)
# A package that Colab has, a file of the student's own, a name that a demo cell defines, the
# keyboard, the network, or something else that the sandbox withholds.
_LACKING = re.compile(
    r"\b(?:Name|Import|ModuleNotFound|FileNotFound|Permission|OS|EOF|URL|Connection\w*)"
    r"Error: .{1,80}"
)
_DEVICE = re.compile(r"(?m)^.*Error: .*\b(?:CUDA|NVIDIA|MPS|mps|XPU)\b")


def flags(rebuilt: Rebuilt, findings: Mapping[str, Finding]) -> Iterator[str]:
    for name, finding in findings.items():
        if finding.status == "passed":
            continue
        if finding.incident:
            yield finding.incident
        elif _DEVICE.search(finding.message):
            yield f"{name} asks for a GPU, which the grader does not have"
        elif found := _LACKING.search(finding.message):
            yield f"{name} may need something that only the student's kernel had ({found[0]})"
        elif finding.status == "failed" and _is_imported(name, rebuilt.own_code):
            yield f"{name} is also imported, which may have replaced the student's own"
        elif name in rebuilt.notebook.ticked and not finding.hidden:
            yield f"{name} shows a tick in the saved notebook, but fails when that is run afresh"
    if found := _MEDDLING.search(rebuilt.own_code):
        yield f"its code mentions {found[0]}, which no answer needs"
    for name in rebuilt.master.questions:
        if name in rebuilt.lost:
            yield f"the answer to {name} was not found in its cell; look in the submitted file"
        elif re.search(r"!\[|<img\b", rebuilt.answer(name)):
            yield f"the answer to {name} has a picture, which only the submitted file shows"


def _is_imported(name: str, code: str) -> bool:
    return re.search(rf"(?m)^from \S+ import .*\b{name}\b(?! as )", code) is not None
