"""Data sets, sample photographs and the running example."""

from typing import TYPE_CHECKING

from course_lib.data.class_names import label_table, match_classes, relabel
from course_lib.data.dataset import DetectionDataset, Sample
from course_lib.data.labelled import LabelledDataset
from course_lib.data.opening import open_dataset, read_labels, split_names
from course_lib.data.photos import PHOTOS, photo, read_image
from course_lib.data.subset import Subset
from course_lib.lazy_imports import export_lazily

if TYPE_CHECKING:  # scoring files must not wait for torch, nor training need the parsers
    from course_lib.data.detections_file import saved_detections, saved_raw_boxes
    from course_lib.data.example import Example, street_example
    from course_lib.data.inspection import inspect_dataset
    from course_lib.data.results import read_detections, write_coco_results
    from course_lib.data.scenes import Scenes, compose_scene

export_lazily(
    __name__,
    detections_file="saved_detections saved_raw_boxes",
    example="Example street_example",
    inspection="inspect_dataset",
    results="read_detections write_coco_results",
    scenes="Scenes compose_scene",
)
