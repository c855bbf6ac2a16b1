import json
import pickle
import unicodedata
from contextlib import suppress

import pytest
import torch
from PIL import Image

from course_lib.data import inspect_dataset, open_dataset, read_labels, split_names
from course_lib.data.formats import files as limits
from tests.data.label_files import BOX, IMAGE, YOLO_LINE, coco, voc, voc_object, write

NAMES = "names: [cat]\n"
YOLO_VAL = {"images/val/a.png": IMAGE, "labels/val/a.txt": YOLO_LINE}
DECOMPOSED = unicodedata.normalize("NFD", "café 猫")

LAYOUTS = {
    "coco 2017": {
        "annotations/instances_val2017.json": coco(),
        "annotations/captions_val2017.json": {"images": [], "annotations": []},
        "val2017/a.png": IMAGE,
    },
    "roboflow coco": {"valid/_annotations.coco.json": coco(), "valid/a.png": IMAGE},
    "cvat coco": {
        "annotations/instances_Validation.json": coco(),
        "images/Validation/a.png": IMAGE,
    },
    "coco with a foreign path": {"val.json": coco("C:\\me\\a.png"), "images/a.png": IMAGE},
    "coco with a subfolder": {"val.json": coco("day\\a.png"), "day/a.png": IMAGE, "a.png": "no"},
    "coco from macos": {"val.json": coco("café 猫.png"), f"{DECOMPOSED}.PNG": IMAGE},
    "voc": {
        "VOC/Annotations/a.xml": voc(),
        "VOC/JPEGImages/a.JPG": IMAGE,
        "VOC/ImageSets/Main/val.txt": "a\n",
        "VOC/ImageSets/Main/cat_val.txt": "a 1\n",
        "VOC/ImageSets/Layout/val.txt": "a 1\n",
        "__MACOSX/VOC/Annotations/._a.xml": b"\0\5",
    },
    "labelimg voc": {"valid/a.b.XML": voc(size=(0, 0)), "valid/a.b.png": IMAGE},
    "voc named otherwise": {"val/1.xml": voc(filename="a.png"), "val/a.png": IMAGE},
    "ultralytics": {"set.yaml": "path: /content/x\nval: images/val\ntest:\nnames:\n  0: cat\n"}
    | YOLO_VAL,
    "roboflow yolo": {
        "data.yaml": f"val: ../valid/images\ntest: ../test/images\nnc: 1\n{NAMES}",
        "README.roboflow.txt": "An export",
        "valid/images/a.png": IMAGE,
        "valid/labels/a.txt": YOLO_LINE,
    },
    "yolo with a list": {"data.yaml": f"val: v.txt\n{NAMES}", "v.txt": "./images/val/a.png"}
    | YOLO_VAL,
    "yolo with a stray xml": {"classes.txt": "cat\n", "x.xml": "<annotations/>"} | YOLO_VAL,
    "darknet": {
        "obj.data": "classes = 1\nvalid = data/test.txt\nnames = data/obj.names\n",
        "obj.names": "cat\n\n",
        "test.txt": "D:\\yolo_training\\obj\\test.1.png\n",
        "obj/test.1.png": IMAGE,
        "obj/test.1.txt": YOLO_LINE,
    },
    "yolo polygon": {"classes.txt": "cat"}
    | YOLO_VAL
    | {"labels/val/a.txt": "0 .25 .25 .75 .5 .5 .75"},
    "yolo pose": {"data.yaml": f"kpt_shape: [1, 3]\n{NAMES}"}
    | YOLO_VAL
    | {"labels/val/a.txt": "0 .5 .5 .5 .5 .1 .1 2"},
    "label studio coco": {"val.json": coco("..\\..\\media\\4\\a.png"), "images/a.png": IMAGE},
    "coco with a foreign subfolder": {
        "val.json": coco("/home/me/day/a.png"),
        "day/a.png": IMAGE,
        "a.png": "no",
    },
    "coco with a folder from macos": {
        "val.json": coco("café 猫/a.png"),
        f"{DECOMPOSED}/a.png": IMAGE,
        "a.png": "no",
    },
    "coco apart from its images": {
        "annotations/val.json": coco(),
        "valid/photos/a.png": IMAGE,
        "train/photos/a.png": "no",
    },
    "cvat voc": {
        "ImageSets/Main/Validation.txt": '"day 1/a"\n',
        "Annotations/day 1/a.xml": voc(),
        "Annotations/night/a.xml": voc(voc_object(box=[1, 1, 9, 9])),
        "JPEGImages/day 1/a.png": IMAGE,
    },
    "makesense voc": {"val/labels_mine_2024/a.xml": voc(), "val/images/a.png": IMAGE},
    "cvat ultralytics": {
        "data.yaml": f"Validation: Validation.txt\npath: .\n{NAMES}",
        "Validation.txt": "data/images/x/a.png\n",
        "images/x/a.png": IMAGE,
        "labels/x/a.txt": YOLO_LINE,
    },
    "cvat without subsets": {"classes.txt": "cat", "default.txt": "data/images/val/a.png"}
    | YOLO_VAL,
    "labelimg yolo": {
        "predefined_classes.txt": "cat\n",
        "val/saved/classes.txt": "cat\n",
        "val/saved/a.b.txt": YOLO_LINE,
        "val/photos/a.b.png": IMAGE,
    },
    "yolo in annotations": {
        "classes.txt": "cat\n",
        "annotations/val/a.txt": YOLO_LINE,
        "images/val/a.png": IMAGE,
    },
    "yolo of a train": {
        "classes.txt": "cat\n",
        "val/train.txt": YOLO_LINE,
        "val/train.png": IMAGE,
    },
    "darknet's own folder": {
        "data/obj.data": "valid = data/v.txt\nnames = data/obj.names\n",
        "data/coco.names": "person\n",
        "data/obj.names": "cat\n",
        "data/v.txt": "data/obj/a.png\n",
        "data/obj/a.png": IMAGE,
        "data/obj/a.txt": YOLO_LINE,
    },
    "darknet in one more folder": {
        "set/obj.names": "cat\n",
        "set/valid.txt": "data/obj/a.png\n",
        "set/obj/a.png": IMAGE,
        "set/obj/a.txt": YOLO_LINE,
    },
    "vott": {
        "Annotations/a.xml": voc(),
        "JPEGImages/a.png": IMAGE,
        "ImageSets/Main/cat_val.txt": "a.png 1\n",
        "ImageSets/Main/big_dog_val.txt": "a.png -1\n",
    },
    "label studio yolo": {
        "classes.txt": "cat",
        "images/val/tasse_é.png": IMAGE,
        "labels/val/tasse_%C3%A9.txt": YOLO_LINE,
    },
    "fiftyone": {
        "obj.names": "cat\n",
        "val/images.txt": "data/a.png\n",
        "val/data/a.png": IMAGE,
        "val/data/a.txt": YOLO_LINE,
    },
    "coco with floats": {"val.json": coco(iscrowd=0.0), "a.png": IMAGE},
    "yolo boxes as polygons": {"data.yaml": f"task: segment\n{NAMES}"}
    | YOLO_VAL
    | {"labels/val/a.txt": "0 .25 .25 .75 .75 .5 .5"},
    "plain": {"val/a.txt": "cat 10 5 20 10\n", "val/a.png": IMAGE},
}


def as_windows_saves(content):
    text = (
        json.dumps(content, indent=1, ensure_ascii=False) if isinstance(content, dict) else content
    )
    return "\ufeff" + text.replace("\n", " \r\n") + "\r\n\r\n" if isinstance(text, str) else text


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_sample(tmp_path, layout, windows):
    files = {n: as_windows_saves(c) if windows else c for n, c in LAYOUTS[layout].items()}
    assert split_names(write(tmp_path, files)) == ("val",)
    dataset = pickle.loads(pickle.dumps(open_dataset(tmp_path, "valid", boxes="xywh")))
    ((image, targets),) = dataset
    assert (dataset.classes, image.shape) == (("cat",), (3, 20, 40))
    assert targets.boxes.dtype == torch.float32 and targets.boxes.tolist() == [BOX]
    assert targets.labels.tolist() == [0]


@pytest.mark.parametrize(
    ("layout", "folder", "spec"),
    [
        ("coco 2017", "annotations", "instances_val2017.json"),
        ("roboflow yolo", ".", "data.yaml"),
        ("roboflow yolo", ".", "."),
        ("darknet", ".", "obj.data"),
        ("voc", "VOC/Annotations", "."),
    ],
)
def test_relative_paths_find_the_images(tmp_path, monkeypatch, layout, folder, spec):
    monkeypatch.chdir(write(tmp_path, LAYOUTS[layout]) / folder)
    assert open_dataset(spec)[0][1].boxes.tolist() == [BOX]


YOLO = {"classes.txt": "cat\n", "a.png": IMAGE}
BROKEN = [
    ({"a.txt": "\n0 .5 .5 .5\n"} | YOLO, r"a.txt, line 2: .* found 4 values"),
    ({"a.txt": "0 .5 .5 .5 .5 .9\n"} | YOLO, "found 6 values"),
    ({"a.txt": "1 .5 .5 .5 .5\n"} | YOLO, "line 1: the label must be .* 0 to 0, not 1"),
    ({"a.txt": "0 20 10 20 10\n"} | YOLO, "20 is not a fraction"),
    ({"a.txt": "0 0,5 0,5 0,5 0,5\n"} | YOLO, "decimals with a point"),
    ({"a.txt": "0 nan .5 .5 .5\n"} | YOLO, "not a finite number"),
    ({"a.txt": YOLO_LINE.encode("utf-16")} | YOLO, "a.txt: .* save it as UTF-8"),
    ({"a.txt": YOLO_LINE, "classes.txt": "cat\n\ndog\n"}, "classes.txt: line 2 is blank"),
    ({"a.txt": YOLO_LINE, "data.yaml": f"nc: 2\n{NAMES}"}, "`nc` is 2, but there are 1"),
    ({"a.txt": YOLO_LINE, "data.yaml": "names: [cat\n"}, "data.yaml: not valid YAML.* line 1"),
    ({"a.txt": YOLO_LINE, "train.txt": "a.png\nb.png\n"} | YOLO, "train.txt, line 2: .* b.png"),
    ({"a.txt": YOLO_LINE} | YOLO | {"a.png": "text"}, "a.png: this is not an image"),
    ({"a.xml": voc()[:-9]}, "a.xml: line 4 is not valid XML"),
    ({"a.xml": voc(voc_object(box=BOX[:3]))}, "a.xml, line 3: .* no <bndbox/ymax>"),
    ({"a.xml": '<!DOCTYPE a [<!ENTITY e "x">]>' + voc()}, "a.xml: Entities"),
    ({"a.xml": voc(size=(80, 40)), "a.png": IMAGE}, "is 40 × 20, but a.xml .* 80 × 40"),
    ({"a.xml": voc(), "ImageSets/Main/val.txt": "a\nb\n"}, "line 2: no files are named 'b'"),
    ({"a.xml": voc(), "x/ImageSets/val.txt": "a", "y/ImageSets/val.txt": "a"}, "both list val"),
    ({"a.json": '{"images": [],\n"annotations": [,]}'}, "a.json, line 2, column 17: not valid"),
    ({"a.json": coco(bbox=[1, 2, 3])}, r"annotations\[0\].bbox: .* length 4"),
    ({"a.json": coco(image_id=5)}, r"annotations\[0\]: no image has the id 5"),
    ({"a.json": coco(category_id=1)}, "no category has the id 1"),
    ({"a.json": coco() | {"images": coco()["images"] * 2}}, "a second image has the id 0"),
    ({"a.json": coco(), "b.json": coco()}, "no test or val split, only a.json, b.json"),
    ({"a.txt": "cat .9 10 5 20 10\n"}, "expected `class x y w h`, but found 6"),
    ({"a.txt": "cat 10 5 30 15\n"}, "could be `x y width height` or .* --boxes xyxy"),
    ({"a.txt": "0 .5 .5 .5 .5 .4 .4 .6 .4 -1 -1"} | YOLO, r"`task: segment` or `kpt_shape: \[3, 2"),
    ({"a.xml": voc(voc_object("杯子")).encode("gbk")}, "a.xml: .* not UTF-8 .* declare its"),
    (
        {"a.xml": voc(voc_object("猫")).encode("gbk")},
        "a.xml: the class is è in UTF-8 and 猫 in GBK",
    ),
    ({"a.txt": YOLO_LINE, "obj.names": ""}, "obj.names: the file names no class"),
    ({"a.png": IMAGE}, "found no labels"),
    ({"a.json": coco(bbox=[1, 2, float("inf"), 4])}, r"annotations\[0\].bbox\[2\]: .* finite"),
    ({"a.json": coco() | {"images": [{}]}}, r"images\[0\]: .* field `id`$"),
    ({"a.json": {"images": [], "annotations": []}}, "expected an object .* `categories`"),
    ({"a.json": json.dumps(coco("é"), ensure_ascii=False).encode("cp1252")}, "a.json.*UTF-8"),
    ({"a.json": coco(bbox=[0.2, 0.2, 0.5, 0.5]), "a.png": IMAGE}, "must be in pixels"),
    ({"a.txt": YOLO_LINE, "b/classes.txt": "dog\ncat"} | YOLO, "number the classes differently"),
    ({"a.txt": ""} | YOLO, "no labelled object in the split 'all'"),
    ({"a.xml": voc(), "b.xml": voc(), "b.png": IMAGE, "x/a.png": IMAGE}, "a.xml: no image file"),
    ({"a.xml": voc(), "SegmentationClass/a.png": IMAGE}, "a.xml: no image file"),
    ({"a.xml": voc(), "x/a.png": IMAGE, "y/a.png": IMAGE}, "a.xml: no image file"),
]


@pytest.mark.parametrize(("files", "message"), BROKEN, ids=range(len(BROKEN)))
def test_a_broken_file_is_named_with_its_fault(tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        open_dataset(write(tmp_path, files))


def test_voc_parts_are_not_objects_and_flags_survive(tmp_path):
    part = voc_object("hand", [1, 1, 2, 2]).replace("object", "part")
    person = voc_object("person", [1.5, 2, 8, 9.25], f"{part}<difficult>1</difficult>")
    dataset = read_labels(write(tmp_path, {"a.xml": voc(person, voc_object())}))
    (targets,) = dataset.targets()
    assert dataset.classes == ("cat", "person") and targets.labels.tolist() == [1, 0]
    assert targets.boxes.tolist() == [[1.5, 2, 8, 9.25], BOX]
    assert targets.difficult.tolist() == [True, False]


def test_splits_share_their_numbering_and_have_a_default(tmp_path):
    write(tmp_path, {"train/a.xml": voc(), "val/b.xml": voc(voc_object("dog"))})
    write(tmp_path, {"train/a.png": IMAGE, "val/b.png": IMAGE})
    val = open_dataset(tmp_path)
    assert (val.split, val.image_ids, val.targets()[0].labels.tolist()) == ("val", ["b"], [1])
    assert val.classes == open_dataset(tmp_path, "train").classes == ("cat", "dog")
    with pytest.raises(ValueError, match="no test split, only train, val"):
        open_dataset(tmp_path, "test")
    assert len(open_dataset(tmp_path / "val", "train")) == 1
    with pytest.raises(ValueError, match="not divided"):
        open_dataset(tmp_path / "val", "val")
    assert open_dataset("scenes").split == "test"


def test_an_empty_list_and_an_unlisted_file_are_reported(tmp_path):
    lists = {"ImageSets/Main/train.txt": "a", "ImageSets/Main/test.txt": "\n"}
    inspection = inspect_dataset(write(tmp_path, lists | {"a.xml": voc(), "b.xml": voc()}))
    empty, unlisted, _ = map(str, inspection.problems)
    assert list(inspection.splits) == ["train"]
    assert "test.txt: the list names no image" in empty and "such as b.xml" in unlisted


def test_odd_boxes_are_kept_and_reported(tmp_path, caplog):
    boxes = [[30, 15, 10, 5], [3, 3, 3, 9], [30, 0, 45, 9], BOX]
    write(tmp_path, {"a.xml": voc(*(voc_object(box=box) for box in boxes)), "a.png": IMAGE})
    assert open_dataset(tmp_path)[0][1].boxes.tolist() == [BOX, *boxes[1:]]
    assert "a.xml, line 3" in caplog.text and "1 more" in caplog.text
    notes = inspect_dataset(tmp_path).problems
    for note, words in zip(notes, ["swapped", "no area", "outside", "repeats"], strict=True):
        assert words in note.message and not note.fatal


def test_yolo_images_without_objects_and_labels_without_images(tmp_path):
    files = {"data.yaml": "names: [no, 007]", "a.txt": "", "b.png": IMAGE, "c.txt": YOLO_LINE}
    dataset = read_labels(write(tmp_path, files | {"a.png": IMAGE}))
    assert dataset.classes == ("no", "007") and dataset.image_ids == ["a", "b", "c"]
    assert len(dataset[0][1]) == len(dataset[1][1]) == 0
    with pytest.raises(FileNotFoundError, match=r"c\.txt"):
        dataset[2]
    with pytest.raises(ValueError, match="fractions of an image"):
        dataset.targets()


def test_an_unused_parent_category_does_not_take_a_class_s_name(tmp_path):
    categories = [{"id": 7, "name": "cat"}, {"id": 0, "name": "cat"}]
    dataset = read_labels(write(tmp_path, {"a.json": coco(iscrowd=1) | {"categories": categories}}))
    assert (dataset.classes, dataset.category_ids) == (("cat (id 0)", "cat"), [0, 7])
    assert dataset.targets()[0].crowd.tolist() == [True]


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
@pytest.mark.parametrize("labelled_upright", [False, True])
def test_boxes_stay_on_their_object_in_a_turned_photo(tmp_path, orientation, labelled_upright):
    photo, exif = Image.new("L", (40, 20)), Image.Exif()
    photo.paste(255, (2, 3, 12, 9))
    exif[0x0112] = orientation
    photo.save(tmp_path / "a.png", exif=exif)
    shown = {5: [3, 2, 9, 12], 6: [11, 2, 17, 12], 7: [11, 28, 17, 38], 8: [3, 28, 9, 38]}
    box, size = (shown[orientation], (20, 40)) if labelled_upright else ([2, 3, 12, 9], (40, 20))
    image, targets = open_dataset(write(tmp_path, {"a.xml": voc(voc_object(box=box), size=size)}))[
        0
    ]
    x1, y1, x2, y2 = targets.boxes[0].int().tolist()
    assert image[0, y1:y2, x1:x2].all() and (x2 - x1) * (y2 - y1) == image[0].count_nonzero()


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
def test_yolo_s_fractions_are_of_the_upright_photo(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (20, 40)).save(tmp_path / f"a.{suffix}", exif=exif)
    image, targets = open_dataset(write(tmp_path, {"a.txt": YOLO_LINE}))[0]
    assert image.shape == (3, 20, 40) and targets.boxes.tolist() == [BOX]


def test_input_past_a_limit_is_refused(tmp_path, monkeypatch):
    with (write(tmp_path, YOLO) / "a.txt").open("wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(ValueError, match="limit of 64 MiB"):
        open_dataset(tmp_path)
    monkeypatch.setattr(limits, "MAX_FILES", 2)
    with pytest.raises(ValueError, match="limit of 2 files"):
        open_dataset(tmp_path)


def test_inspection_finds_what_only_the_pixels_show(tmp_path):
    write(tmp_path, {f"{name}.xml": voc() for name in ("train/a", "val/b", "val/c")})
    photo = (write(tmp_path, {"train/a.jpg": IMAGE}) / "train/a.jpg").read_bytes()
    write(tmp_path, {"val/b.jpg": photo, "val/c.jpg": photo[:-12], "val/d.jpg": photo})
    damaged, unlabelled, shared = inspect_dataset(tmp_path).problems
    assert damaged.fatal and damaged.file.name == "c.jpg" and "damaged" in damaged.message
    assert "d.jpg" in unlabelled.message and "also in train, as a.jpg" in shared.message
    assert inspect_dataset(tmp_path, decode=False).problems == [unlabelled]


def test_every_broken_coco_record_is_listed_and_nothing_else(tmp_path):
    truth = coco(area=float("nan"))
    truth["annotations"] += [{"image_id": 0}, coco(bbox=None)["annotations"][0]]
    truth["info"] = {"year": float("nan")}
    problems = inspect_dataset(write(tmp_path, {"a.json": truth})).problems
    places = ["annotations[0].area", "annotations[1]", "annotations[2].bbox"]
    assert [problem.place for problem in problems] == places


def test_coco_s_numbers_may_be_text_or_floats(tmp_path):
    truth = coco(size=("40", 20.0), image_id="0", category_id="7", bbox=["10", 5, 20, 10.0])
    assert open_dataset(write(tmp_path, {"a.json": truth, "a.png": IMAGE}))[0][
        1
    ].boxes.tolist() == [BOX]


def test_a_folder_that_answers_to_two_spellings_is_read_once(tmp_path):
    write(tmp_path, {"data.yaml": f"val: images/val\n{NAMES}"} | YOLO_VAL)
    with suppress(OSError):  # on macOS and Windows it is so already
        (tmp_path / "Labels").symlink_to(tmp_path / "labels")
    assert len(open_dataset(tmp_path / "data.yaml")) == len(open_dataset(tmp_path)) == 1


def test_classes_get_one_line_names_that_differ(tmp_path):
    files = {"data.yaml": 'names: [cat, "big\\n cat", cat, ""]', "a.txt": YOLO_LINE}
    assert read_labels(write(tmp_path, files)).classes == ("cat", "big cat", "cat (id 2)", "3")


def test_one_list_of_classes_may_go_on_from_another(tmp_path):
    files = {"train/classes.txt": "cat\r\n", "val/classes.txt": "cat\ndog", "val/a.txt": YOLO_LINE}
    assert read_labels(write(tmp_path, files)).classes == ("cat", "dog")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"data.yaml": f"train: images/val\nval: images/val\n{NAMES}"} | YOLO_VAL, "1 val images"),
        ({"a.xml": voc(), "ImageSets/trainval.txt": "a", "ImageSets/val.txt": "a"}, "1 val images"),
        ({"a.txt": "cat 10 5 8 10", "b.png": IMAGE}, "left out, such as b.png"),
        ({"val/a.xml": voc(), "more/b.xml": voc()}, "as the split 'other'"),
        ({"a.xml": voc(), "b.xml": voc(filename="a.png"), "a.png": IMAGE}, "this image 2 times"),
    ],
)
def test_what_would_mislead_a_training_run_is_said_once(tmp_path, caplog, files, message):
    for _ in range(2):
        read_labels(write(tmp_path, files))
    assert caplog.text.count(message) == 1


def test_labels_are_turned_with_their_photo_for_scoring_too(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    assert read_labels(write(tmp_path, {"a.xml": voc()})).targets()[0].boxes.tolist() == [
        [5, 10, 15, 30]
    ]


@pytest.mark.parametrize(
    ("encoding", "name"), [("gb2312", "猫"), ("shift_jis", "猫"), ("utf-8", "è")]
)
def test_an_xml_file_is_read_in_the_encoding_that_it_declares(tmp_path, encoding, name):
    text = f'<?xml version="1.0" encoding="{encoding}"?>' + voc(voc_object(name))
    assert read_labels(write(tmp_path, {"a.xml": text.encode(encoding)})).classes == (name,)


def test_plain_text_may_hold_corners(tmp_path):
    write(tmp_path, {"a.txt": "cat 10 5 30 15"})
    assert read_labels(tmp_path, boxes="xyxy").targets()[0].boxes.tolist() == [BOX]


def test_a_count_of_classes_will_do_for_their_names(tmp_path):
    files = {"set.yaml": "val: images/val\nnc: 3"} | YOLO_VAL
    assert open_dataset(write(tmp_path, files)).classes == ("0", "1", "2")


@pytest.mark.parametrize(
    ("folders", "splits"),
    [
        (["blood_test", "blood_test/more"], {"all": 2}),
        (["train_station", "bus_stop"], {"all": 2}),
        (["blood_test/train", "blood_test/valid"], {"train": 1, "val": 1}),
        (["train/blood_test", "val/train_station"], {"train": 1, "val": 1}),
        (["cars_train", "cars_test"], {"test": 1, "train": 1}),
        (["obj_train_data", "val2017"], {"train": 1, "val": 1}),
    ],
)
def test_a_folder_is_a_split_only_if_its_name_can_mean_nothing_else(tmp_path, folders, splits):
    write(tmp_path, {f"{folder}/{n}.xml": voc() for n, folder in enumerate(folders)})
    assert {name: len(read_labels(tmp_path, name)) for name in split_names(tmp_path)} == splits


def test_one_coco_file_is_not_a_split_by_its_subject(tmp_path):
    assert split_names(write(tmp_path, {"blood_test.json": coco()})) == ("all",)
