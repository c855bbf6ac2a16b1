"""Average precision in teaching steps, and the complete VOC and COCO evaluators."""

from typing import TYPE_CHECKING

from course_lib.lazy_imports import export_lazily
from course_lib.metrics.coco import IOU_THRESHOLDS, RECALL_LEVELS, CocoResult, evaluate_coco
from course_lib.metrics.tables import flatten_detections, flatten_targets

if TYPE_CHECKING:  # these import torch, which scoring files by COCO's rules must not wait for
    from course_lib.metrics.errors import ErrorAnalysis, analyse_errors
    from course_lib.metrics.precision import (
        average_precision,
        match_detections,
        mean_average_precision,
        precision_envelope,
        precision_recall,
        sampled_average_precision,
    )
    from course_lib.metrics.voc import VocResult, evaluate_voc

export_lazily(
    __name__,
    errors="ErrorAnalysis analyse_errors",
    precision="""average_precision match_detections mean_average_precision precision_envelope
        precision_recall sampled_average_precision""",
    voc="VocResult evaluate_voc",
)
