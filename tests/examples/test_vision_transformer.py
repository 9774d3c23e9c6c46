"""The example on a tiny random model, which Transformers makes and saves. Nothing is downloaded."""

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from transformers import ViTConfig, ViTForImageClassification, ViTImageProcessorPil

import plait
from benchmarks.transformer import reference_logits
from examples.vision_transformer import forward, load_model, main, preprocess, read_image, read_json

SIDE = 12
RED, WHITE = (200, 30, 30), (255, 255, 255)


def save_model(folder, **options):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24, "num_hidden_layers": 2}
    reference = ViTForImageClassification(ViTConfig(image_size=SIDE, patch_size=4, num_labels=7, **sizes, **options))
    for parameter in reference.parameters():  # biases start at zero, which would hide a mistake
        torch.nn.init.normal_(parameter, std=0.5)
    reference.save_pretrained(folder)
    ViTImageProcessorPil(size={"height": SIDE, "width": SIDE}).save_pretrained(folder)
    return reference.eval()


@pytest.fixture
def photo():
    return Image.fromarray(np.random.default_rng(0).integers(0, 256, (20, 31, 3), np.uint8))


@pytest.mark.parametrize("qkv_bias", [True, False])
def test_the_logits_match_transformers_and_the_call_replays(tmp_path, qkv_bias):
    reference, (model, _) = save_model(tmp_path, qkv_bias=qkv_bias), load_model(tmp_path)
    classify, rng = plait.jit(forward, strict=True), np.random.default_rng(0)
    for batch in (3, 5):
        images = rng.standard_normal((batch, 3, SIDE, SIDE), np.float32)
        logits = classify(model, images)
        assert logits.dtype == np.float32
        np.testing.assert_allclose(logits, reference_logits(reference, images), atol=1e-4)
    assert plait.stats(classify).traces == 1


def test_the_command_names_the_class_that_transformers_does(tmp_path, photo, capsys):
    reference = save_model(tmp_path)
    photo.save(tmp_path / "photo.png")
    pixels = ViTImageProcessorPil.from_pretrained(tmp_path)(photo, return_tensors="np").pixel_values
    np.testing.assert_allclose(preprocess(photo, read_json(tmp_path, "preprocessor_config.json")), pixels[0], atol=1e-6)
    main([str(tmp_path / "photo.png"), "--model", str(tmp_path)])
    assert capsys.readouterr().out.splitlines()[1].endswith(f"LABEL_{reference_logits(reference, pixels).argmax()}")


def test_another_architecture_is_refused(tmp_path):
    save_model(tmp_path, hidden_act="relu")
    with pytest.raises(ValueError, match="not a ViT image classifier with GELU"):
        load_model(tmp_path)


def test_a_photo_is_turned_upright(tmp_path, photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "sideways.png", exif=exif)
    np.testing.assert_array_equal(read_image(tmp_path / "sideways.png"), photo)


@pytest.mark.parametrize(
    ("file", "image", "options", "color"),
    [
        ("grey.jpg", Image.new("L", (8, 8), 90), {}, (90, 90, 90)),
        ("bits.png", Image.new("1", (8, 8), 1), {}, WHITE),
        ("deep.png", Image.new("I;16", (8, 8), 90 * 257), {}, (90, 90, 90)),
        ("deep.pgm", Image.new("I;16", (8, 8), 90 * 257), {}, (90, 90, 90)),
        ("float.tif", Image.new("F", (8, 8), 0.2), {}, (51, 51, 51)),
        ("clear.png", Image.new("RGBA", (8, 8), (0, 0, 0, 0)), {}, WHITE),
        ("half.png", Image.new("LA", (8, 8), (0, 128)), {}, (127, 127, 127)),
        ("keyed.png", Image.new("RGB", (8, 8), RED), {"transparency": RED}, WHITE),
        ("palette.gif", Image.new("RGB", (8, 8), RED).quantize(), {}, RED),
        ("clear.gif", Image.new("RGB", (8, 8), RED).quantize(), {"transparency": 0}, WHITE),
        ("print.jpg", Image.new("RGB", (8, 8), RED).convert("CMYK"), {}, RED),
        ("web.webp", Image.new("RGB", (8, 8), RED), {"lossless": True}, RED),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_file_gives_the_colors_that_a_viewer_shows(tmp_path, file, image, options, color):
    image.save(tmp_path / file, **options)
    np.testing.assert_allclose(read_image(tmp_path / file), np.full((8, 8, 3), color), atol=2)


def test_a_file_that_cannot_be_used_gets_a_message(tmp_path, photo):
    (tmp_path / "notes.jpg").write_text("not a picture")
    photo.save(tmp_path / "whole.jpg")
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "whole.jpg").read_bytes()[:-100])
    Image.new("F", (8, 8), 3000.0).save(tmp_path / "heights.tif")
    complaints = {"notes.jpg": "not an image", "cut.jpg": "truncated", "heights.tif": "no set range"}
    for file, complaint in (complaints | {"absent.png": "No such file", ".": "directory"}).items():
        with pytest.raises(SystemExit, match=complaint):
            main([str(tmp_path / file)])
