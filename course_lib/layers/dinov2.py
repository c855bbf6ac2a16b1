"""DINOv2-small (Oquab et al. 2023), a vision transformer that was pretrained without labels.

It is never trained here, so it is no part of any detector's weights or checkpoint. Its patches have
14 pixels. An image is shrunk by 14/16 for it, which puts its tokens at the usual stride of 16.
"""

import hashlib
from collections.abc import Mapping
from functools import cache

import torch
import torch.nn.functional as F
from torch import Tensor

from course_lib.layers import hub

REPOSITORY = "facebook/dinov2-small"  # 88 MB, Apache 2.0
WEIGHTS_SHA256 = "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)

PATCH, WIDTH, HEADS = 14, 384, 6
TAPS = (4, 8, 12)  # the blocks whose tokens are kept: early ones know where, and late ones what
STRIDE, CHANNELS = 16, WIDTH * len(TAPS)

Weights = Mapping[str, Tensor]


@cache
def published_weights(device: torch.device) -> Weights:
    """The authors' weights, downloaded once. An OSError says why they cannot be had."""
    from safetensors.torch import load

    path = hub.fetch(REPOSITORY, "model.safetensors")
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != WEIGHTS_SHA256:
        raise OSError(f"{path} does not hold the weights that {REPOSITORY} published. Delete it")
    return {name: value.to(device) for name, value in load(content).items()}


def grid_of(height: int, width: int) -> tuple[int, int]:
    """The rows and columns of tokens that cover an image."""
    return (height + STRIDE - 1) // STRIDE, (width + STRIDE - 1) // STRIDE


@torch.no_grad()
def dinov2_features(images: Tensor, weights: Weights) -> Tensor:
    """The (B, CHANNELS, rows, columns) features of (B, 3, H, W) normalised images."""
    height, width = images.shape[2:]
    rows, columns = grid_of(height, width)
    images = F.pad(images, (0, columns * STRIDE - width, 0, rows * STRIDE - height))
    images = F.interpolate(images, (rows * PATCH, columns * PATCH), mode="bilinear")

    tokens, kept = _embed(images, weights), []  # (B, 1 + rows * columns, WIDTH)
    for block in range(TAPS[-1]):
        tokens = _block(tokens, weights, f"encoder.layer.{block}")
        if block + 1 in TAPS:
            kept.append(_norm(tokens[:, 1:], weights, "layernorm"))
    return torch.cat(kept, dim=2).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)


def _embed(images: Tensor, weights: Weights) -> Tensor:
    """A token for each patch, with its position added, behind the class token."""
    layer = _layer(weights, "embeddings.patch_embeddings.projection")
    patches = F.conv2d(images, *layer, stride=PATCH)
    first, others = weights["embeddings.position_embeddings"].tensor_split([1], dim=1)
    positions = others.unflatten(1, (37, 37)).permute(0, 3, 1, 2)  # learnt for 518 x 518 pixels
    patches = patches + F.interpolate(positions, patches.shape[2:], mode="bicubic")
    class_token = (weights["embeddings.cls_token"] + first).expand(len(images), -1, -1)
    return torch.cat([class_token, patches.flatten(2).transpose(1, 2)], dim=1)


def _block(tokens: Tensor, weights: Weights, name: str) -> Tensor:
    def linear(x: Tensor, part: str) -> Tensor:
        return F.linear(x, *_layer(weights, f"{name}.{part}"))

    normed = _norm(tokens, weights, f"{name}.norm1")
    queries, keys, values = (
        linear(normed, f"attention.attention.{role}").unflatten(2, (HEADS, -1)).transpose(1, 2)
        for role in ("query", "key", "value")
    )
    mixed = F.scaled_dot_product_attention(queries, keys, values).transpose(1, 2).flatten(2)
    gain = weights[f"{name}.layer_scale1.lambda1"]
    tokens = tokens + gain * linear(mixed, "attention.output.dense")

    hidden = F.gelu(linear(_norm(tokens, weights, f"{name}.norm2"), "mlp.fc1"))
    return tokens + weights[f"{name}.layer_scale2.lambda1"] * linear(hidden, "mlp.fc2")


def _norm(tokens: Tensor, weights: Weights, name: str) -> Tensor:
    return F.layer_norm(tokens, (WIDTH,), *_layer(weights, name), eps=1e-6)


def _layer(weights: Weights, name: str) -> tuple[Tensor, Tensor]:
    return weights[f"{name}.weight"], weights[f"{name}.bias"]
