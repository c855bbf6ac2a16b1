"""DINOv2 with random weights, and a small folder of labelled pictures."""

from functools import cache

import timm
import torch
from PIL import Image

from course_lib.data import Scenes


@cache
def random_dinov2():
    """timm's implementation, and its weights under the names that the published file has."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = timm.create_model("vit_small_patch14_dinov2", img_size=56, init_values=0.3).eval()
        positions = torch.randn(1, 1 + 37 * 37, 384) / 10
    theirs = model.state_dict()
    weights = {
        "embeddings.cls_token": theirs["cls_token"],
        "embeddings.position_embeddings": positions,
    }
    for kind in ("weight", "bias"):
        weights[f"embeddings.patch_embeddings.projection.{kind}"] = theirs[
            f"patch_embed.proj.{kind}"
        ]
        weights[f"layernorm.{kind}"] = theirs[f"norm.{kind}"]
        for block in range(12):
            new, old = f"encoder.layer.{block}", f"blocks.{block}"
            for part in ("norm1", "norm2", "mlp.fc1", "mlp.fc2"):
                weights[f"{new}.{part}.{kind}"] = theirs[f"{old}.{part}.{kind}"]
            weights[f"{new}.attention.output.dense.{kind}"] = theirs[f"{old}.attn.proj.{kind}"]
            thirds = theirs[f"{old}.attn.qkv.{kind}"].chunk(3)
            for role, third in zip(("query", "key", "value"), thirds, strict=True):
                weights[f"{new}.attention.attention.{role}.{kind}"] = third
            for k in (1, 2):
                weights[f"{new}.layer_scale{k}.lambda1"] = theirs[f"{old}.ls{k}.gamma"]
    return model, weights


def yolo_folder(folder, count, size=64):
    """Scenes as undivided YOLO data."""
    folder.mkdir()
    (folder / "data.yaml").write_text(f"names: {list(Scenes.classes)}")
    for index, (image, objects) in enumerate(Scenes("train", count, size=size)):
        Image.fromarray(image.permute(1, 2, 0).numpy()).save(folder / f"{index}.png")
        corners = (objects.boxes / size).view(-1, 2, 2)
        rows = torch.cat([corners.mean(dim=1), corners.diff(dim=1)[:, 0]], dim=1).tolist()
        lines = [
            f"{k} {' '.join(map(str, row))}\n"
            for k, row in zip(objects.labels.tolist(), rows, strict=True)
        ]
        (folder / f"{index}.txt").write_text("".join(lines))
    return folder
