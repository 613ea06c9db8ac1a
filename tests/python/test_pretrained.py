"""Published models, exported once with dynamic sizes, give eager's answers at other sizes."""

import inspect

import pytest
import torch
import transformers
from torch.export import Dim

import keel
from support import assert_model_matches, export, leaves, relative_error

pytestmark = pytest.mark.slow

SENTENCES = [
    "The keel keeps a boat upright.",
    "No.",
    "Although the harbour was crowded that morning, the old ferry found its berth without touching another hull.",
    "I did not enjoy the crossing at all.",
    "What a wonderful view!",
]


def largest_error(model, module, batches, **fixed):
    """Checks each batch on one runner."""
    runner, errors = model.runner(), []
    for batch in batches:
        with torch.no_grad():
            expected = module(**batch, **fixed)
        result = assert_model_matches(
            model, lambda eager=expected, **_: eager, kwargs=batch, runner=runner, of_largest=2e-4
        )
        assert list(result) == list(expected)
        errors += map(relative_error, leaves(result), leaves(expected))
    return max(errors)


@pytest.mark.parametrize(
    ("name", "factory", "fixed"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", "AutoModel", {}),
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "AutoModelForSequenceClassification", {}),
        ("openai-community/gpt2", "AutoModelForCausalLM", {"use_cache": False}),
    ],
)
def test_text_model(name, factory, fixed, record_property):
    module = getattr(transformers, factory).from_pretrained(name).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token

    def encode(sentences, **options):
        encoded = tokenizer(sentences, padding=True, return_tensors="pt", **options)
        return {key: value for key, value in encoded.items() if key in inspect.signature(module.forward).parameters}

    example = encode(SENTENCES[:2])
    shapes = {key: {0: Dim.DYNAMIC, 1: Dim.DYNAMIC} for key in example} | dict.fromkeys(fixed)
    model = keel.load(export(module, kwargs=example | fixed, dynamic_shapes=shapes), poison=True)
    batches = [encode(SENTENCES[:1]), encode(SENTENCES), encode(SENTENCES[1:4], padding_side="left")]
    record_property("largest_error", largest_error(model, module, batches, **fixed))


def test_resnet(record_property):
    module = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    example = {"pixel_values": torch.randn(2, 3, 224, 224)}
    model = keel.load(export(module, kwargs=example, dynamic_shapes={"pixel_values": {0: Dim.DYNAMIC}}), poison=True)
    batches = [{"pixel_values": torch.randn(size, 3, 224, 224)} for size in (1, 3, 4)]
    record_property("largest_error", largest_error(model, module, batches))
