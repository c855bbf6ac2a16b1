"""A detector's results on a data set, as a chapter shows them."""

from course_lib.data import DetectionDataset, relabel
from course_lib.detectors.base import Detector
from course_lib.metrics import CocoResult, evaluate_coco
from course_lib.structures import Detections
from course_lib.training.features import store_features, uses_frozen_features
from course_lib.training.inference import detect


def detect_all(model: Detector, dataset: DetectionDataset) -> list[Detections]:
    """Each image's detections, with the data set's labels. Frozen features are kept for reuse."""
    if uses_frozen_features(model):
        store_features(dataset, model.config.image_size, next(model.parameters()).device)
    found = detect(model, (image for image, _ in dataset))
    return [relabel(each, model.classes or dataset.classes, dataset.classes) for each in found]


def show_results(model: Detector, dataset: DetectionDataset, name: str = "") -> CocoResult:
    """Print the AP of every class, and draw the image with the median number of objects."""
    import matplotlib.pyplot as plt

    from course_lib.plots import compare_with_labels

    truths, found = dataset.targets(), detect_all(model, dataset)
    result = evaluate_coco(truths, found, num_classes=len(dataset.classes))
    print(f"{name:<18}{'objects':>8}{'AP50':>7}{'AP':>7}")
    counts = result.num_objects.tolist()
    rows = [*zip(dataset.classes, counts, result.class_ap50, result.class_ap, strict=True)]
    rows.append(("all classes", sum(counts), result.stats["AP50"], result.stats["AP"]))
    for label, count, ap50, ap in (row for row in rows if row[1]):
        print(f"  {label:<16}{count:>8}{ap50:>7.2f}{ap:>7.2f}")
    typical = sorted(range(len(truths)), key=lambda index: len(truths[index]))[len(truths) // 2]
    compare_with_labels(*dataset[typical], found[typical], dataset.classes)
    plt.show()
    return result
