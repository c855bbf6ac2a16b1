"""The cells that speak to the student about the notebook, and belong to no lesson."""

INSTRUCTION = (
    "*Double-click the next cell and replace its text with your answer, then press Shift+Enter. "
    "Markdown works there, and so does TeX between dollar signs.*"
)

KEPT = (
    "**Upgrade note.** The next cell is your version of one that the course has since changed or "
    "dropped. Keep what you still need of it, and delete the rest with this note."
)


def task_of(stub: str) -> str:
    """An exercise's signature and docstring."""
    return stub.partition("# YOUR CODE HERE")[0].rstrip()


def new_task(stub: str) -> str:
    return (
        "**Upgrade note.** Your answer, below, is as you left it, but the exercise's description "
        f"has changed. It now reads:\n\n~~~py\n{task_of(stub)}\n~~~"
    )
