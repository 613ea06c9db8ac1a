"""The programs in examples/ do what they show."""

import re
import subprocess
import sys

import numpy as np
import pytest
import torch
import transformers
from sklearn.datasets import load_digits

import embed_sentences
import export_recommender
import generate_text
import keel
import train_digits
import train_on_device
from programs import BUILD, DIGITS, run
from support import Counts

DECODER = "distilbert/distilgpt2"


def test_the_shipped_model_reads_held_out_digits():
    digits, count = load_digits(), train_digits.HELD_OUT
    scores = keel.load(DIGITS)(digits.images[-count:, np.newaxis].astype(np.float32) / 16)
    assert np.mean(scores.argmax(1) == digits.target[-count:]) > 0.95


def test_training_on_the_lazy_device(dev):
    counts = Counts()
    assert train_on_device.main() >= 0.95
    assert counts.fallbacks == {}


def test_the_demo():
    assert run(BUILD / "examples/classify", DIGITS).count("right") == train_digits.SHOWN


def test_many_threads():
    count = train_digits.SHOWN
    assert run(BUILD / "examples/many_threads", DIGITS).count(f"{count} of {count} right") == 4


def test_the_recommender_keeps_to_the_genre(tmp_path):
    command = [BUILD / "examples/recommend", tmp_path / "recommender.pt2"]
    export_recommender.save(command[1])
    songs = [int(song) for song in re.findall(r"song (\d+)", run(*command, 312, 350, 377))]
    assert len(songs) == 15
    assert all(300 <= song < 400 for song in songs)
    assert not {312, 350, 377} & set(songs[:5])

    refused = subprocess.run([*command, "1000"], capture_output=True, text=True)
    assert refused.returncode == 1
    assert "1000" in refused.stderr


def test_sentence_embeddings_equal_transformers(tmp_path):
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = ["The boat sails at dawn.", "A ship leaves the harbour early in the morning.", "Taxes rose."]
    embed_sentences.export_encoder(name, tmp_path / "all-MiniLM-L6-v2.pt2")
    vectors = embed_sentences.embed(keel.load(tmp_path / "all-MiniLM-L6-v2.pt2"), sentences)

    module, tokenizer = transformers.AutoModel.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    for sentence, vector in zip(sentences, vectors, strict=True):
        mean = module(**tokenizer(sentence, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        np.testing.assert_allclose(vector, mean / mean.norm(), atol=1e-5)

    shown = run(sys.executable, embed_sentences.__file__, *sentences, cwd=tmp_path)
    same, alike, unlike = (float(line.split()[0]) for line in shown.splitlines())
    assert same == 1 > alike > 0.5 > unlike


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
