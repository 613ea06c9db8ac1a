"""The programs in examples/ do what they show."""

import subprocess
from pathlib import Path

import generate_text
import numpy as np
import pytest
import torch
import train_digits
import transformers
from sklearn.datasets import load_digits

import keel

DIGITS = Path(train_digits.__file__).with_name("digits.pt2")
DECODER = "distilbert/distilgpt2"


def test_the_shipped_model_reads_held_out_digits():
    digits, count = load_digits(), train_digits.HELD_OUT
    scores = keel.load(DIGITS)(digits.images[-count:, np.newaxis].astype(np.float32) / 16)
    assert np.mean(scores.argmax(1) == digits.target[-count:]) > 0.95


def test_the_demo():
    classify = Path(keel.__file__).parents[2] / "examples" / "classify"
    shown = subprocess.run([classify, DIGITS], capture_output=True, text=True, check=True).stdout
    assert shown.count("right") == train_digits.SHOWN


@pytest.mark.slow
class TestGeneration:
    PROMPT = (464, 4074, 1364, 262, 45338, 290)

    @pytest.fixture(scope="class")
    @classmethod
    def decoder(cls, tmp_path_factory):
        path = tmp_path_factory.mktemp("decoder") / "decoder.pt2"
        generate_text.export_decoder(DECODER, path)
        return keel.load(path, poison=True)

    def test_greedy_tokens_equal_transformers(self, decoder):
        module = transformers.AutoModelForCausalLM.from_pretrained(DECODER)
        expected = module.generate(torch.tensor([self.PROMPT]), max_new_tokens=50, do_sample=False, eos_token_id=None)
        assert [*self.PROMPT, *generate_text.generate(decoder.runner(), self.PROMPT, 50)] == expected[0].tolist()

    def test_a_failed_or_refused_step_leaves_the_cache_as_it_was(self, decoder):
        def step(runner, tokens, position):
            return runner(input_ids=np.array([tokens]), cache_position=position + np.arange(len(tokens)))

        runner, last = decoder.runner(), generate_text.CACHE_LENGTH - 1
        step(runner, self.PROMPT, 0)
        untouched = runner.clone()
        with pytest.raises(keel.DataError):
            step(runner, [7, 10**6], 0)
        with pytest.raises(keel.DataError):
            step(runner, [7] * last, 2)  # Only its last token falls outside the cache.
        with pytest.raises(keel.InputError):
            step(runner, [7] * (last + 1), 0)
        np.testing.assert_array_equal(step(runner, [7], len(self.PROMPT)), step(untouched, [7], len(self.PROMPT)))
