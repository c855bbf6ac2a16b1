"""Reading the input that a student offers in a bug hunt."""

import numpy as np
import torch
from torch import Tensor

from autograder.checks.comparing import as_array, show
from autograder.checks.exercise import Data, Mistake, Wrong

MAX_BOXES = 100

INSIDE_OUT = Mistake(
    "offers a box that is not valid",
    "Any function can be fooled by input that breaks its contract. "
    "Can you fool this one with x1 < x2 and y1 < y2 in every box?",
)


def offered_boxes(answer: Data) -> Tensor:
    """A few valid xyxy boxes as (N, 4), or else `Wrong`."""
    boxes = as_array(answer, "a list of boxes")
    if boxes.ndim != 2 or boxes.shape[1] != 4 or not 0 < len(boxes) <= MAX_BOXES:
        raise Wrong(f"expected a list of 1 to {MAX_BOXES} boxes of four numbers: {show(answer)}")
    if not (np.abs(boxes) < 1e6).all():
        raise Wrong(f"every coordinate must be a number below a million: {show(boxes)}")
    offered = torch.tensor(boxes.astype(np.float32))
    if (offered[:, 2:] <= offered[:, :2]).any():
        raise Wrong(f"{show(boxes)}: a box has no positive width and height", INSIDE_OUT)
    return offered
