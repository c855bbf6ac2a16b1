"""The public data sets that can be fetched by name, and what their bytes must be."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Archive:
    url: str
    checksum: str | None  # "algorithm:digest"; without one, the source needs a `content_sha256`

    @property
    def file_name(self) -> str:
        return self.url.rpartition("/")[2]


@dataclass(frozen=True)
class Source:
    description: str
    archives: tuple[Archive, ...]  # unpacked over one another
    inner: str = ""  # a pattern for the folder among them that is the data set
    content_sha256: str | None = None  # see `download.content_digest`
    content: tuple[str, ...] = ()  # patterns for the files that it covers; no other file is kept


# The checksums of VOC and COCO are those in torchvision's source.
_VOC = "https://thor.robots.ox.ac.uk/pascal/VOC"
_VOC2007_TRAINVAL = Archive(
    f"{_VOC}/voc2007/VOCtrainval_06-Nov-2007.tar", "md5:c52e279531787c972589f7e41ab4ae64"
)
_VOC2007_TEST = Archive(
    f"{_VOC}/voc2007/VOCtest_06-Nov-2007.tar", "md5:b6e924de25625d8de591ea690078ad9f"
)
_VOC2012_TRAINVAL = Archive(
    f"{_VOC}/voc2012/VOCtrainval_11-May-2012.tar", "md5:6cd6e144f989b92b3379bac3b3de84fd"
)
_COCO = "http://images.cocodataset.org"  # its HTTPS certificate is for another name
_COCO_LABELS = Archive(
    f"{_COCO}/annotations/annotations_trainval2017.zip",
    "sha256:113a836d90195ee1f884e704da6304dfaaecff1f023f49b6ca93c4aaae470268",
)
_COCO_VAL = Archive(
    f"{_COCO}/zips/val2017.zip",
    "sha256:4f7e2ccb2866ec5041993c9cf2a952bbed69647b115d0f74da7ce8f4bef82f05",
)
_COCO_TRAIN = Archive(
    f"{_COCO}/zips/train2017.zip",
    "sha256:69a8bb58ea5f8f99d24875f21416de2e9ded3178e903f1f7603e283b9e06d929",
)
# GitHub makes an archive afresh and does not promise the same bytes, so its content is checked.
_BCCD = Archive(
    "https://github.com/Shenggan/BCCD_Dataset/archive/d272fb14cdff6e473fafeeeba32aba5f560e9e43.zip",
    None,
)
_AQUARIUM = Archive(
    "https://github.com/SIRIUS-webkit/aquarium_object_detection/archive/"
    "ed45e39b2f49afc7fc60c4121a2d49ce3c96ff5c.zip",
    None,
)

SOURCES = {
    "aquarium": Source(
        "575 photos of fish, penguins and other animals, about 70 MB",
        (_AQUARIUM,),
        "aquarium_object_detection-*",
        "1f1e1d7fa8bb79c85e77cfbf722a58c5e7c6a623101886a8f21c90fde22ff9ff",
        (
            "custom_data.yaml",
            "dataset/images/train/*.jpg",
            "dataset/images/val/*.jpg",
            "dataset/labels/train/*.txt",
            "dataset/labels/val/*.txt",
        ),
    ),
    "bccd": Source(
        "364 photos of blood cells, 8 MB",
        (_BCCD,),
        "*/BCCD",
        "debd2d76b13c300a3999f96a08cbe9ada5f231c3f882f9877a65a01a695872d1",
        ("Annotations/*.xml", "ImageSets/Main/*.txt", "JPEGImages/*.jpg"),
    ),
    "voc2007": Source(
        "Pascal VOC 2007 with its test split, 0.9 GB",
        (_VOC2007_TRAINVAL, _VOC2007_TEST),
        "VOCdevkit/VOC2007",
    ),
    "voc2012": Source("Pascal VOC 2012, 2 GB", (_VOC2012_TRAINVAL,), "VOCdevkit/VOC2012"),
    "coco-val": Source("COCO 2017 without its training images, 1 GB", (_COCO_LABELS, _COCO_VAL)),
    "coco": Source("COCO 2017, 20 GB", (_COCO_LABELS, _COCO_VAL, _COCO_TRAIN)),
}
