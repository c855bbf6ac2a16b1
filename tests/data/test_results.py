import errno
import unicodedata
from pathlib import Path

import pytest
import torch

from course_lib.data import match_classes, read_detections, read_labels, relabel, write_coco_results
from course_lib.structures import Detections
from tests.data.label_files import BOX, coco, voc, voc_object, write

ROW = {"image_id": 0, "category_id": 7, "bbox": [10, 5, 20, 10], "score": 0.5}


@pytest.fixture
def truth(tmp_path):
    return read_labels(write(tmp_path, {"truth.json": coco()}) / "truth.json")


def test_results_come_back_exactly(tmp_path, truth):
    found = Detections(torch.tensor([BOX]) / 3, torch.tensor([0.1]), torch.tensor([0]))
    write_coco_results(tmp_path / "r.json", [found], truth.image_ids, truth.category_ids)
    (back,) = read_detections(tmp_path / "r.json", truth)
    assert back.boxes.tolist() == found.boxes.tolist() and back.labels.tolist() == [0]
    assert back.scores.tolist() == found.scores.tolist()


def test_an_image_may_go_by_its_id_or_its_file(tmp_path, truth):
    rows = [ROW | {"image_id": name} for name in (0, "0", "a", "a.png")]
    assert len(read_detections(write(tmp_path, {"r.json": rows}) / "r.json", truth)[0]) == 4


@pytest.mark.parametrize("image_id", [12, "000012"])
def test_a_numbered_file_matches_its_number(tmp_path, image_id):
    write(
        tmp_path,
        {"t/000012.xml": voc(), "r.json": [ROW | {"image_id": image_id, "category_id": 0}]},
    )
    assert len(read_detections(tmp_path / "r.json", read_labels(tmp_path / "t"))[0]) == 1


def test_text_detections_go_by_class_name(tmp_path, caplog):
    lines = "traffic light .9 10 5 20 10\nzebra .8 1 1 2 2\n"
    write(
        tmp_path, {"t/a.xml": voc(), "t/b.xml": voc(voc_object("traffic_light")), "d/b.txt": lines}
    )
    a, b = read_detections(tmp_path / "d", read_labels(tmp_path / "t"), boxes="xywh")
    assert (len(a), b.boxes.tolist(), b.labels.tolist()) == (0, [BOX], [1])
    assert "1 detections are of no class in the truth (zebra)" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([ROW, ROW | {"image_id": 3}], r"\[1\]: the truth has no image '3'"),
        ([ROW | {"category_id": 0}], "no class in the truth"),
        ([ROW | {"score": float("nan")}], r"\[0\].score: .* finite"),
        ([ROW | {"bbox": [9, 9, -3, 3]}], "negative width"),
        ([ROW | {"bbox": [0.5, 0.5, 0.1, 0.1]}], "in pixels"),
        (coco(), "expected a list"),
    ],
)
def test_unusable_results_are_refused(tmp_path, truth, content, message):
    with pytest.raises(ValueError, match=message):
        read_detections(write(tmp_path, {"r.json": content}) / "r.json", truth)


def test_classes_match_by_name():
    model = ["couch", "dining table", "zebra", "Cat", "cat"]
    assert match_classes(model, ["cat", "diningtable", "sofa"]) == [2, 1, -1, -1, 0]
    found = Detections(torch.tensor([BOX] * 3), torch.arange(3.0), torch.tensor([0, 2, 1]))
    renamed = relabel(found, model, ["diningtable", "sofa"])
    assert (renamed.labels.tolist(), renamed.scores.tolist()) == ([1, 0], [0, 2])
    with pytest.raises(ValueError, match="share no name"):
        relabel(found, model, ["RBC"])


def test_a_class_name_prevails_over_a_number_from_another_export(tmp_path, caplog):
    write(tmp_path, {"t/a.xml": voc(voc_object("cat"), voc_object("dog"))})
    truth, path = read_labels(tmp_path / "t"), tmp_path / "r.json"
    found = Detections(torch.tensor([BOX] * 3), torch.ones(3), torch.arange(3))
    write_coco_results(path, [found], ["a"], range(3), ["Dog", "ant", "cat"])
    assert read_detections(path, truth)[0].labels.tolist() == [1, 0]
    write_coco_results(path, [found[:2]], ["a"], range(2), ["Katze", "Hund"])
    assert read_detections(path, truth)[0].labels.tolist() == [0, 1]
    assert "category_id is used" in caplog.text


def counts(folder, truth, *images):
    rows = [ROW | {"category_name": "cat"} | image for image in images]
    write(folder, {f"t/{name}": content for name, content in truth.items()} | {"r.json": rows})
    return list(map(len, read_detections(folder / "r.json", read_labels(folder / "t"))))


@pytest.mark.parametrize(
    "name", ["20240101_120000", "é.JPG", unicodedata.normalize("NFD", "é.jpg"), "new/é.png"]
)
def test_a_file_s_name_matches_however_it_was_copied(tmp_path, name):
    truth = {f"{'é' if '.' in name else name}.xml": voc(), "0.xml": voc()}
    assert counts(tmp_path, truth, {"image_id": name}) == [0, 1]


def test_a_file_s_name_prevails_over_a_number_from_another_export(tmp_path):
    truth = coco() | {"images": [{"id": i, "file_name": f"{1 - i:012}.jpg"} for i in (0, 1)]}
    image = {"image_id": 0, "file_name": "000000000000.jpg"}
    assert counts(tmp_path, {"truth.json": truth}, image) == [0, 1]


def test_images_of_one_name_are_told_apart_by_their_folders(tmp_path):
    truth = {"day/1.xml": voc(), "night/1.xml": voc(), "night/2.xml": voc()}
    assert counts(tmp_path, truth, {"image_id": "photos/night/1.png"}) == [0, 1, 0]
    with pytest.raises(ValueError, match="2 images named '1'"):
        counts(tmp_path, truth, {"image_id": 1})
    with pytest.raises(ValueError, match="one image for both 'day/2' and 'night/2'"):
        counts(tmp_path, truth, {"image_id": "day/2"}, {"image_id": "night/2"})


def test_no_detections_at_all_is_a_result(tmp_path):
    assert counts(tmp_path, {"a.xml": voc()}) == [0]


def test_a_text_file_is_named_after_its_image_and_not_its_id(tmp_path):
    truth = coco() | {"images": [{"id": i, "file_name": f"{1 - i}.jpg"} for i in (0, 1)]}
    write(tmp_path, {"t.json": truth, "d/1.txt": "cat .9 10 5 8 10"})
    found = read_detections(tmp_path / "d", read_labels(tmp_path / "t.json"))
    assert list(map(len, found)) == [1, 0]


def test_corners_are_never_scored_as_sizes(tmp_path):
    write(tmp_path, {"t/a.txt": "cup 100 100 120 120", "d/a.txt": "cup .9 125 100 145 120"})
    truth = read_labels(tmp_path / "t", boxes="xyxy")
    with pytest.raises(ValueError, match="--boxes xywh or --boxes xyxy"):
        read_detections(tmp_path / "d", truth)
    (found,) = read_detections(tmp_path / "d", truth, boxes="xyxy")
    assert found.boxes.tolist() == [[125, 100, 145, 120]]


def test_class_ids_that_count_from_one_are_named(tmp_path):
    rows = [ROW | {"image_id": "a", "category_id": id_} for id_ in (1, 2)]
    write(tmp_path, {"t/a.xml": voc(voc_object("cat"), voc_object("dog")), "r.json": rows})
    with pytest.raises(ValueError, match=r"from 1 to 2 and the truth's from 0 to 1, .* shifted"):
        read_detections(tmp_path / "r.json", read_labels(tmp_path / "t"))


def test_a_full_disk_leaves_no_file_to_block_the_next_try(tmp_path, monkeypatch):
    def full(path, *arguments, **options):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_text", full)
    with pytest.raises(OSError, match="No space"):
        write_coco_results(tmp_path / "r.json", [], [], [])
    assert list(tmp_path.iterdir()) == []


def test_a_long_file_is_read_whole_and_its_fault_is_placed(tmp_path, truth):
    rows = [ROW | {"score": n} for n in range(300)]
    (found,) = read_detections(write(tmp_path, {"r.json": rows}) / "r.json", truth)
    assert found.scores.tolist() == list(range(300))
    rows[290] = ROW | {"bbox": [1, 2, 3]}
    with pytest.raises(ValueError, match=r"\[290\].bbox: Expected `array` of length 4[^(]*$"):
        read_detections(write(tmp_path, {"r.json": rows}) / "r.json", truth)
