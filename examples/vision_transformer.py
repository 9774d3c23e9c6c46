"""Classifies image files with a vision transformer whose forward pass is NumPy code.

It needs `pip install huggingface_hub safetensors pillow scipy`, and downloads the model (350 MB) on first use.
"""

import argparse
import json
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps, UnidentifiedImageError
from safetensors.numpy import load_file
from scipy.special import erf

import plait
from plait import nn

MODEL = "google/vit-base-patch16-224"


@dataclass
class Affine:
    """A dense layer's weight is a matrix (inputs, outputs); a layer norm's is a vector."""

    weight: np.ndarray
    bias: np.ndarray


@dataclass
class Block:
    attention_norm: Affine
    query_key_value: Affine
    attention_output: Affine
    mlp_norm: Affine
    mlp_input: Affine
    mlp_output: Affine


@dataclass
class Model:
    patch_size: int
    heads: int
    epsilon: float
    patches: Affine
    class_token: np.ndarray
    positions: np.ndarray
    blocks: list[Block]
    final_norm: Affine
    classifier: Affine


def dense(layer, x):
    """One matrix product for the whole batch, where `x @ weight` would make one for each image."""
    return (x.reshape(-1, x.shape[-1]) @ layer.weight + layer.bias).reshape(*x.shape[:-1], -1)


def layer_norm(layer, x, epsilon):
    centered = x - x.mean(axis=-1, keepdims=True)
    return centered / np.sqrt((centered**2).mean(axis=-1, keepdims=True) + epsilon) * layer.weight + layer.bias


def softmax(x):
    weights = np.exp(x - x.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + erf(x * 0.5**0.5))


def attention(block, x, heads):
    batch, tokens, width = x.shape
    query, key, value = (
        part.reshape(batch, tokens, heads, width // heads).transpose(0, 2, 1, 3)
        for part in nn.chunk(dense(block.query_key_value, x), 3)
    )
    mixed = softmax(query @ key.mT * (width // heads) ** -0.5) @ value
    return dense(block.attention_output, mixed.transpose(0, 2, 1, 3).reshape(x.shape))


def embed(model, images):
    """A token for each patch, after the class token."""
    batch, channels, height, width = images.shape
    side = model.patch_size
    grid = images.reshape(batch, channels, height // side, side, width // side, side)
    patches = grid.transpose(0, 1, 3, 5, 2, 4).reshape(batch, channels * side * side, height // side, width // side)
    tokens = dense(model.patches, nn.flatten_spatial(patches))
    first = np.broadcast_to(model.class_token, (batch, 1, tokens.shape[-1]))
    return np.concatenate((first, tokens), axis=1) + model.positions


def forward(model, images):
    """The logits of each image in a batch (N, C, H, W)."""
    x = embed(model, images)
    for block in model.blocks:
        x = x + attention(block, layer_norm(block.attention_norm, x, model.epsilon), model.heads)
        x = x + dense(block.mlp_output, gelu(dense(block.mlp_input, layer_norm(block.mlp_norm, x, model.epsilon))))
    return dense(model.classifier, layer_norm(model.final_norm, x[:, 0], model.epsilon))


def find(name, file):
    """`name` is a folder, or a model on the Hugging Face Hub."""
    return Path(name, file) if Path(name).is_dir() else Path(hf_hub_download(name, file))


def read_json(name, file):
    return json.loads(find(name, file).read_text(encoding="utf-8"))


def load_model(name):
    """The model, and the name of each class."""
    config = read_json(name, "config.json")
    if "ViTForImageClassification" not in config.get("architectures", ()) or config["hidden_act"] != "gelu":
        raise ValueError(f"{name} is not a ViT image classifier with GELU")
    stored = {key: x.astype(np.float32, copy=False) for key, x in load_file(find(name, "model.safetensors")).items()}

    def norm(prefix):
        return Affine(stored[f"{prefix}.weight"], stored[f"{prefix}.bias"])

    def linear(*prefixes):
        """Several layers that share an input become one."""
        weight = np.concatenate([stored.pop(f"{prefix}.weight") for prefix in prefixes])
        has_bias = f"{prefixes[0]}.bias" in stored
        bias = np.concatenate([stored[f"{p}.bias"] for p in prefixes]) if has_bias else np.zeros(len(weight), "f4")
        return Affine(np.ascontiguousarray(weight.reshape(len(weight), -1).T), bias)

    def block(prefix):
        return Block(
            norm(f"{prefix}.layernorm_before"),
            linear(*(f"{prefix}.attention.attention.{part}" for part in ("query", "key", "value"))),
            linear(f"{prefix}.attention.output.dense"),
            norm(f"{prefix}.layernorm_after"),
            linear(f"{prefix}.intermediate.dense"),
            linear(f"{prefix}.output.dense"),
        )

    model = Model(
        config["patch_size"],
        config["num_attention_heads"],
        config["layer_norm_eps"],
        linear("vit.embeddings.patch_embeddings.projection"),
        stored["vit.embeddings.cls_token"],
        stored["vit.embeddings.position_embeddings"],
        [block(f"vit.encoder.layer.{number}") for number in range(config["num_hidden_layers"])],
        norm("vit.layernorm"),
        linear("classifier"),
    )
    return model, [config["id2label"][str(number)] for number in range(len(model.classifier.bias))]


def read_image(path):
    """The picture as a viewer shows it, in RGB: upright, and on white where it is transparent."""
    try:
        with Image.open(path) as stored:
            image = ImageOps.exif_transpose(stored)
    except UnidentifiedImageError:
        raise ValueError(f"{path} is not an image that Pillow reads; save it as JPEG, PNG or WebP") from None
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}") from None
    if image.mode.startswith(("I", "F")):  # `convert` would clip these at 255
        grey = np.asarray(image, np.float64) / (1 if image.mode == "F" else 65535)
        if not 0 <= grey.min() <= grey.max() <= 1:
            raise ValueError(f"{path} holds measurements with no set range; save it with 8 or 16 bits a sample")
        image = Image.fromarray(np.rint(grey * 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def preprocess(image, settings):
    """An array (C, H, W), by the settings in the model's preprocessor_config.json."""
    size = settings["size"]
    size = (size, size) if isinstance(size, int) else (size["width"], size["height"])
    pixels = np.asarray(image.resize(size, settings.get("resample", Image.Resampling.BILINEAR))) / 255
    return ((pixels - settings["image_mean"]) / settings["image_std"]).transpose(2, 0, 1).astype(np.float32, "C")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", nargs="+", type=Path, metavar="IMAGE")
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    options = parser.parse_args(arguments)
    try:
        images = list(map(read_image, options.images))
        model, labels = load_model(options.model)
        settings = read_json(options.model, "preprocessor_config.json")
    except (OSError, ValueError) as error:
        sys.exit(f"error: {error}")

    classify = plait.jit(forward, strict=True)  # or write @plait.jit above the function
    for path, image in zip(options.images, images, strict=True):
        [chances] = softmax(classify(model, preprocess(image, settings)[None]))
        print(path)
        for number in np.argsort(-chances)[:5]:
            print(f"  {chances[number]:6.1%}  {labels[number]}")


if __name__ == "__main__":
    main()
