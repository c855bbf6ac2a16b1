from html.parser import HTMLParser

import pytest
import torch

from course_lib.data import DetectionDataset
from course_lib.detectors.catalogue import build_detector
from course_lib.structures import Detections, Targets
from course_lib.training import History, report
from course_lib.training.report import best_threshold, write_report

LEFT, RIGHT, CORNER = [4.0, 6, 24, 36], [50.0, 10, 70, 30], [72.0, 32, 80, 40]
NOTHING = Detections(torch.zeros(0, 4), torch.zeros(0), torch.zeros(0, dtype=torch.int64))


class Pictures(DetectionDataset):
    """Images 80 wide and 40 high, which count how often they are read."""

    def __init__(self, objects, classes=("cat", "dog", "eel"), ids=None):
        self.objects, self.classes, self.ids, self.reads = objects, classes, ids, 0

    def __len__(self):
        return len(self.objects)

    def __getitem__(self, index):
        self.reads += 1
        return torch.zeros(3, 40, 80, dtype=torch.uint8), self.objects[index]

    def targets(self):
        return self.objects

    @property
    def image_ids(self):
        return self.ids or super().image_ids


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.source, self.tags, self.pieces = source, [], []
        self.feed(source.partition("<body>")[2])
        self.text = " ".join(" ".join(self.pieces).split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.pieces.append(data)


@pytest.fixture
def page(tmp_path):
    model = build_detector("fcos")

    def page(data, detections, losses=None, facts=None):
        history = History({"box": [4.0, 2.0, 1.0]} if losses is None else losses)
        write_report(tmp_path / "report.html", model, history, data, detections, facts or {})
        return Page((tmp_path / "report.html").read_text(encoding="utf-8"))

    return page


def cat_and_dog(**flags):
    return Targets(torch.tensor([LEFT, RIGHT]), torch.tensor([0, 1]), **flags)


def said(*rows):
    return Detections(*map(torch.tensor, zip(*rows, strict=True)))


def test_the_page_gives_the_numbers_of_a_case_worked_by_hand(page):
    # Both cats are found. One dog is found, after a false alarm, and the other is missed.
    found = [
        said((LEFT, 0.9, 0), (CORNER, 0.8, 1), (RIGHT, 0.6, 1)),
        said((LEFT, 0.7, 0), (CORNER, 0.1, 0)),
    ]
    shown = page(Pictures([cat_and_dog()] * 2), found, facts={"Data": "pets"})
    for part in [
        "AP50 0.626",  # the mean of 1 and 0.5 * 51 / 101
        "Data pets",
        "dog 2 0.252 0.252 cat 2 1.000 1.000 eel 0 – –",
        "threshold of 0.6 ",
        "(F1 0.75). From there up, 75% of the detections are right, and they find 75%",
        "only misnamed. 0.124 1 Train on larger images",
        "no labelled object. 0.126 1",
        "Image 0 dog cat Labels: 2 of 2 found dog 0.60 cat 0.90 dog 0.80 Detections: 2 of 3 right",
        "Image 1 cat dog Labels: 1 of 2 found cat 0.70 Detections: 1 of 1 right",
    ]:
        assert part in shown.text
    lines = [attributes["points"] for tag, attributes in shown.tags if tag == "polyline"]
    assert lines[0] == "0.0,0.0 50.0,50.0 100.0,100.0"  # halving is straight on a log scale
    assert "50.0,50.0 51.0,100.0" in lines[1]  # the dogs' curve ends at a recall of 0.5
    [alarm] = [attributes for _, attributes in shown.tags if attributes.get("title") == "dog 0.80"]
    assert "wrong" in alarm["class"] and alarm["style"] == "inset: 80.00% 0.00% 0.00% 90.00%"


def test_the_threshold_is_the_best_of_all_that_can_be_set():
    for _ in range(50):
        scores, hits = torch.randint(1, 6, (12,)) / 8, torch.rand(12) < 0.5
        f1 = {
            level: 2 * int(hits[scores >= level].sum()) / (int((scores >= level).sum()) + 12)
            for level in sorted(scores.tolist(), reverse=True)
        }
        assert best_threshold(scores, hits, 12) == max(f1, key=f1.get)


def test_names_stay_text_and_nothing_is_loaded(page):
    name = '"><script src="x">$a$ 鱼'
    data = Pictures([cat_and_dog()], (name, "dog"), [name + "\udce9"])
    shown = page(data, [said((LEFT, 0.9, 0))], {name: [1.0]}, {name: name})
    assert shown.text.count(name) == 8
    assert not [tag for tag, given in shown.tags if tag == "script" or {"src", "href"} & {*given}]
    assert shown.source.count("url(") == shown.source.count("url('data:") == 1


@pytest.mark.parametrize(
    ("objects", "found", "sentence"),
    [
        (cat_and_dog(), NOTHING, "detected nothing"),
        (cat_and_dog(), said((CORNER, 0.2, 2)), "None of the model's detections is right"),
        (cat_and_dog()[:0], said((LEFT, 0.9, 0)), "hold no object to find"),
        (cat_and_dog(crowd=torch.ones(2, dtype=torch.bool)), NOTHING, "hold no object to find"),
    ],
)
@pytest.mark.parametrize("losses", [{}, {"a": [0.0, 0.0], "b": [1.0, float("inf")]}])
def test_a_run_that_went_wrong_still_gets_its_page(page, objects, found, sentence, losses):
    shown = page(Pictures([objects]), [found], losses)
    assert sentence in shown.text and "nan" not in shown.source.partition("base64")[0]


def test_a_large_data_set_is_scored_whole_and_sampled_for_the_rest(page, monkeypatch):
    monkeypatch.setattr(report, "MAX_ANALYSED", 20)
    objects = [Targets(torch.tensor([LEFT]), torch.tensor([k])) for k in range(200)]
    data = Pictures(objects, tuple(f"kind {k}" for k in range(200)))
    shown = page(data, [said((LEFT, 0.9, k)) if k % 4 else NOTHING for k in range(200)])
    assert "AP50 0.750" in shown.text and "from 20 images drawn at random" in shown.text
    assert "kind 199 1 1.000" in shown.text and "for the 24 weakest" in shown.text
    assert [tag for tag, _ in shown.tags].count("svg") == 25 and data.reads == 6
    typical, worst = shown.text.split("Worst")
    assert typical.count("1 of 1 found") == worst.count("0 of 1 found") == 3
