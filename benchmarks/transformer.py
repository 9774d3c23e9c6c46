"""Checks the vision transformer example against Hugging Face Transformers, and times it beside NumPy and PyTorch."""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from time import perf_counter, sleep

import numpy as np
import torch
from transformers import ViTForImageClassification

import plait
from benchmarks.measure import median_seconds
from benchmarks.report import duration, table
from examples.vision_transformer import MODEL, forward, load_model, preprocess, read_image, read_json

TOLERANCE = 1e-3
PAUSE_SECONDS = 0.3  # for the last contender's threads to stop spinning


def reference_logits(reference: ViTForImageClassification, images: np.ndarray) -> np.ndarray:
    with torch.inference_mode():
        return reference(pixel_values=torch.from_numpy(images)).logits.numpy()


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.transformer", description=__doc__)
    parser.add_argument("--model", default=MODEL, help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--image", help="a file to classify; by default, noise")
    parser.add_argument("--batches", type=int, nargs="+", default=[1, 4], metavar="N")
    options = parser.parse_args(arguments)

    model, _ = load_model(options.model)
    reference = ViTForImageClassification.from_pretrained(options.model).eval()
    side = reference.config.image_size
    contenders: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "plait": partial(plait.jit(forward, strict=True), model),
        "NumPy": partial(forward, model),
        "PyTorch": partial(reference_logits, reference),
    }

    rows, worst = [], 0.0
    for batch in options.batches:
        images = np.random.default_rng(0).uniform(-1, 1, (batch, 3, side, side)).astype(np.float32)
        if options.image:
            images[0] = preprocess(read_image(options.image), read_json(options.model, "preprocessor_config.json"))
        start = perf_counter()
        traced = contenders["plait"](images)
        first_call = perf_counter() - start
        error = np.abs(np.stack((traced, contenders["plait"](images))) - contenders["PyTorch"](images)).max()
        worst = np.maximum(worst, error)
        times = []
        for contender in contenders.values():
            sleep(PAUSE_SECONDS)
            times.append(median_seconds(partial(partial, contender, images)))
        rows.append([batch, f"{error:.1e}", duration(first_call), *map(duration, times)])

    print(table(["images", "largest error of a logit", "plait's first call", *contenders], rows))
    if not worst <= TOLERANCE:
        sys.exit(f"the logits differ from those of Transformers by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
