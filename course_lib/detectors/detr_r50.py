"""The authors' DETR with a ResNet-50, trained on COCO, running in this library's own layers.

The weights are ``facebook/detr-resnet-50`` on the Hugging Face Hub (Apache 2.0, 167 MB). They are
downloaded on first use and cached. Their class head has a row for every COCO category id from 0 to
90. Eleven of those ids label nothing, so their rows are dropped and labels run from 0 to 79.
"""

import json
import re
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor

from course_lib.detectors.detr import DETR, PAPER, DETROutput, DETRParts
from course_lib.layers import hub
from course_lib.structures import Batch, Detections

REPOSITORY = "facebook/detr-resnet-50"
SHORTER_SIDE, LONGER_SIDE = 800, 1333
CATEGORY_IDS = tuple(sorted(set(range(91)) - {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83}))
"""COCO's category id for each label."""

_RENAMES = {  # from the published names to ours, applied in order
    r"^model\.": "",
    r"^backbone\.conv_encoder\.model\.": "backbone.body.",
    r"^input_projection\.": "project.",
    r"^query_position_embeddings\.weight": "queries",
    r"^decoder\.layernorm\.": "decoder_norm.",
    r"^(encoder|decoder)\.layers\.": r"\1.",
    r"\.self_attn_layer_norm\.": ".around_self.norm.",
    r"\.encoder_attn_layer_norm\.": ".around_cross.norm.",
    r"\.final_layer_norm\.": ".around_mlp.norm.",
    r"\.self_attn\.": ".self_attention.",
    r"\.encoder_attn\.": ".cross_attention.",
    r"\.q_proj\.": ".query.",
    r"\.k_proj\.": ".key.",
    r"\.v_proj\.": ".value.",
    r"\.out_proj\.": ".out.",
    r"\.fc1\.": ".mlp.0.",
    r"\.fc2\.": ".mlp.3.",
    r"^class_labels_classifier\.": "class_head.",
    r"^bbox_predictor\.layers\.2\.": "box_head.4.",
    r"^bbox_predictor\.layers\.1\.": "box_head.2.",
    r"^bbox_predictor\.layers\.0\.": "box_head.0.",
}


def published_size(height: int, width: int) -> tuple[int, int]:
    """The size that the model expects: shorter side 800, unless the longer would pass 1333."""
    shorter, longer = sorted((height, width))
    if longer * SHORTER_SIDE > LONGER_SIDE * shorter:
        shorter, longer = max(1, round(shorter * LONGER_SIDE / longer)), LONGER_SIDE
    else:
        shorter, longer = SHORTER_SIDE, longer * SHORTER_SIDE // shorter
    return (shorter, longer) if height <= width else (longer, shorter)


class PublishedDETR(DETR):
    """A DETR whose `predict` takes photos of any size, and resizes them as its training did."""

    resizes_images = True

    @torch.no_grad()
    def look_at(self, image: Tensor) -> DETROutput:
        """The raw outputs, as a batch of one, for a (3, H, W) photo: uint8, or float in 0..1."""
        # Resized as bytes, like the training photos. The doubtful queries are sensitive even to
        # that rounding. Only the CPU has the kernel for it.
        pixels = (Batch.of([image]).images * 255).round().clamp(0, 255).byte().cpu()
        size = published_size(*pixels.shape[-2:])
        pixels = F.interpolate(pixels, size, mode="bilinear", antialias=True)
        return self(pixels.to(self.queries.device) / 255)

    @torch.no_grad()
    def predict(self, batch: Batch) -> list[Detections]:
        # One at a time: padding costs time at this size, and would change the answers a little.
        results = []
        for image, size in zip(batch.images, batch.sizes, strict=True):
            output = self.look_at(image[:, : size[0], : size[1]])
            results.append(self.read_queries(output.logits[-1, 0], output.boxes[-1, 0], size))
        return results


def convert_weights(published: dict[str, Tensor]) -> dict[str, Tensor]:
    """Give the published tensors our names, and keep the class rows that COCO uses."""
    state = {}
    for name, tensor in published.items():
        for pattern, replacement in _RENAMES.items():
            name = re.sub(pattern, replacement, name)
        state[name] = tensor[[*CATEGORY_IDS, -1]] if name.startswith("class_head.") else tensor
    return state


def load_detr_r50(parts: DETRParts | None = None) -> tuple[PublishedDETR, tuple[str, ...]]:
    """The model, in eval mode on the CPU, and its 80 class names.

    Raises:
        OSError: the weights are not in the cache and cannot be downloaded.
    """
    from safetensors.torch import load_file

    names = json.loads(_fetch("config.json").read_bytes())["id2label"]
    state = convert_weights(load_file(_fetch("model.safetensors")))
    model = PublishedDETR(PAPER, parts or DETRParts())
    model.load_state_dict(state)
    return model.eval(), tuple(names[str(category)] for category in CATEGORY_IDS)


def _fetch(filename: str) -> Path:
    try:
        return hub.fetch(REPOSITORY, filename)
    except OSError as error:
        raise OSError(
            f"{error} detr-r50 needs this one download of 167 MB; the shipped model 'detr' "
            "needs none."
        ) from error
