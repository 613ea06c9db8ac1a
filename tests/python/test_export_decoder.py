"""keel.export_decoder gives, a step at a time, the logits that the model gives for the whole sequence."""

import copy
import json

import numpy as np
import pytest
import torch
import transformers

import keel
from programs import run
from support import assert_close

LENGTH, VOCABULARY = 12, 96
TOKENS = torch.randint(3, VOCABULARY, (1, LENGTH), generator=torch.Generator().manual_seed(1))

IDS = {"vocab_size": VOCABULARY, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
PLAIN = IDS | {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 4}
GROUPED = PLAIN | {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
BART = IDS | {"d_model": 32, "decoder_start_token_id": 1, "encoder_layers": 2, "decoder_layers": 1}
BART |= {f"{side}_{key}": 4 for side in ("encoder", "decoder") for key in ("attention_heads", "ffn_dim")}
T5 = IDS | {"d_model": 32, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_decoder_layers": 2, "num_heads": 4}
LONG_ROPE = {
    "max_position_embeddings": 64,
    "original_max_position_embeddings": LENGTH,
    "rope_parameters": {"rope_type": "longrope", "short_factor": [1.0, 2, 3, 4], "long_factor": [5.0] * 4},
}


def make(kind, dtype=torch.float32, **options):
    config = transformers.AutoConfig.for_model(kind, initializer_range=0.2, **copy.deepcopy(options))
    factory = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    factory = transformers.AutoModelForSpeechSeq2Seq if kind == "whisper" else factory
    return factory.from_config(config, dtype=dtype).eval()


def feed(step, start, end):
    return step(TOKENS[:, start:end], torch.arange(start, end))


def assert_decodes(step, expected, of_largest=2e-5):
    """With prompts of several lengths, one of them the whole cache. Each sequence starts over on the same runner."""
    for ends in ([LENGTH], [1, 2, 7, 8, LENGTH], [5, *range(6, LENGTH + 1)]):
        for start, end in zip([0, *ends], ends, strict=False):
            assert_close(feed(step, start, end), expected[:, end - 1 : end].detach(), of_largest=of_largest)


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "decoder.pt2"


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("mistral", GROUPED | {"sliding_window": 4}),
        ("phi3", GROUPED | LONG_ROPE),
        ("bloom", PLAIN),
        slow("gemma3_text", GROUPED | {"sliding_window": 4, "num_hidden_layers": 2, "sliding_window_pattern": 2}),
        slow("gemma2", GROUPED | {"sliding_window": 4, "num_hidden_layers": 2, "attn_implementation": "eager"}),
        slow("qwen3", GROUPED),
        slow("phi", GROUPED),
        slow("opt", PLAIN | {"ffn_dim": 32, "word_embed_proj_dim": 32}),
        slow("gptj", PLAIN | {"rotary_dim": 4}),
        slow("gpt_neox", PLAIN | {"intermediate_size": 48}),
        slow("falcon", PLAIN),
    ],
)
def test_architecture(kind, options, path):
    module = make(kind, **options)
    keel.export_decoder(module, path, max_length=LENGTH)
    assert_decodes(keel.load(path, poison=True).runner(), module(TOKENS).logits)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", GROUPED | {"attn_implementation": "eager"}),
        ("t5", T5 | {"num_decoder_layers": 1}),
        slow("llama", GROUPED),
        slow("bart", BART | {"attn_implementation": "eager"}),
        slow("falcon", PLAIN | {"alibi": True}),
        slow("gpt_oss", GROUPED | {"num_local_experts": 4, "num_experts_per_tok": 2}),
    ],
)
def test_a_forgotten_nan_does_no_harm(kind, options, path):
    module, spoilt = make(kind, **options), torch.tensor([[5, 6, 7, 8, 2, 9]])
    module.lm_head.weight = torch.nn.Parameter(module.lm_head.weight.detach().clone())
    module.get_input_embeddings().weight.data[2] = torch.nan
    keel.export_decoder(module, path, max_length=LENGTH)
    step = runner = keel.load(path, poison=True).runner()
    if module.config.is_encoder_decoder:
        step, expected = runner.methods["decode"], module(TOKENS[:, :3], decoder_input_ids=TOKENS).logits.detach()
        runner.methods["encode"](spoilt)
        runner.methods["encode"](TOKENS[:, :3])
    else:
        expected = module(TOKENS).logits.detach()
    for start, end in [(0, 1), (0, 3), (3, 4)]:
        assert np.isnan(np.asarray(step(spoilt, torch.arange(start, start + 6)))).all()
        assert_close(feed(step, start, end), expected[:, end - 1 : end], of_largest=1e-4)


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("gpt_neo", PLAIN | {"attention_types": [[["global"], 1]], "max_position_embeddings": LENGTH}),
        slow("roberta", PLAIN | {"intermediate_size": 48, "is_decoder": True, "max_position_embeddings": LENGTH + 1}),
    ],
)
def test_the_cache_is_no_longer_than_the_positions(kind, options, path):
    module = make(kind, **options)
    with pytest.raises(keel.UsageError, match=f"has only {LENGTH} positions"):
        keel.export_decoder(module, path, max_length=LENGTH + 1)
    keel.export_decoder(module, path)
    runner = keel.load(path).runner()
    assert_decodes(runner, module(TOKENS).logits)
    with pytest.raises(keel.DataError, match=f"below {LENGTH}, the max_length"):
        runner(TOKENS[:, :1], torch.tensor([LENGTH]))


def test_bfloat16(path):
    module = make("qwen2", torch.bfloat16, **GROUPED)
    keel.export_decoder(module, path, max_length=LENGTH)
    model = keel.load(path, poison=True)
    assert_decodes(model.runner(), module(TOKENS).logits, of_largest=5e-2)
    assert {port.dtype for port in model.state_ports} == {"bfloat16", "int64"}


def test_a_long_cache_of_halves(path, keel_command):
    module, tokens = make("llama", **GROUPED), torch.randint(VOCABULARY, (1, 600))
    keel.export_decoder(module, path, max_length=32768, cache_dtype=torch.float16)
    runner, expected = keel.load(path, poison=True, threads=3).runner(), module(tokens).logits.detach()
    for start, end in [(0, 597), (597, 599), (599, 600)]:
        assert_close(
            runner(tokens[:, start:end], torch.arange(start, end)), expected[:, end - 1 : end], of_largest=5e-3
        )

    # No step widens or repeats the cache, and the model keeps no copy of it beside the runner's.
    profile = json.loads(run(keel_command, "bench", path, "--profile", "--runs", 1, "--threads", 1, "--json"))
    assert {step["kernel"] for step in profile["steps"] if step["shape"][-2:] == [32768, 8]} == {"scatter"}
    assert profile["memory_bytes"]["total"] < 1.5 * sum(array.nbytes for array in runner.state().values())


class TestLlama:
    @pytest.fixture(scope="class")
    @classmethod
    def module(cls):
        return make("llama", **GROUPED | {"num_hidden_layers": 2, "tie_word_embeddings": True, "vocab_size": 8192})

    @pytest.fixture(scope="class")
    @classmethod
    def saved(cls, module, tmp_path_factory):
        path = tmp_path_factory.mktemp("llama") / "llama.pt2"
        keel.export_decoder(module.train(), path, max_length=LENGTH)
        assert module.training
        module.eval()
        return path

    def test_logits(self, module, saved, isa):
        assert_decodes(keel.load(saved, poison=True).runner(), module(TOKENS).logits)

    def test_the_tied_head_is_stored_once(self, module, saved):
        assert saved.stat().st_size < 1.8 * module.lm_head.weight.nbytes

    def test_keel_check_passes(self, saved, keel_command):
        assert "pytorch" in run(keel_command, "check", saved)

    def test_going_back_forgets_later_tokens(self, module, saved):
        runner = keel.load(saved).runner()
        feed(runner, 0, 4)
        runner(input_ids=np.full((1, 6), 7), cache_position=np.arange(4, 10))
        assert_close(feed(runner, 4, 5), module(TOKENS).logits[:, 4:5].detach(), of_largest=2e-5)
        with pytest.raises(keel.DataError, match="earlier calls have reached"):
            feed(runner, 6, 7)

    @pytest.mark.parametrize(
        ("tokens", "positions", "error", "message"),
        [
            ([7], [LENGTH], keel.DataError, f"below {LENGTH}, the max_length"),
            ([7] * (LENGTH - 1), range(2, LENGTH + 1), keel.DataError, "max_length"),
            ([7] * (LENGTH + 1), range(LENGTH + 1), keel.InputError, "input_ids"),
            ([7], [5], keel.DataError, "count up by one"),
            ([7], [-1], keel.DataError, "count up by one"),
            ([7, 7], [1, 3], keel.DataError, "count up by one"),
            ([7, 7], [1], keel.InputError, "cache_position"),
            ([7, 10**6], [0, 1], keel.DataError, "out of range"),
            ([], [], keel.InputError, "of size 0"),
        ],
    )
    def test_a_bad_step_leaves_the_cache_as_it_was(self, saved, tokens, positions, error, message):
        runner = keel.load(saved).runner()
        feed(runner, 0, 4)
        before = runner.state()
        with pytest.raises(error, match=message):
            runner(np.array([tokens], dtype=np.int64), np.array(positions, dtype=np.int64))
        np.testing.assert_equal(runner.state(), before)


class TestEncoderDecoders:
    @pytest.mark.parametrize(("kind", "options"), [("t5", T5), slow("bart", BART)])
    def test_text(self, kind, options, path, keel_command):
        module = make(kind, **options)
        keel.export_decoder(module, path, max_length=LENGTH, max_source_length=70)
        runner = keel.load(path, poison=True).runner()
        encode, decode = runner.methods["encode"], runner.methods["decode"]
        with pytest.raises(keel.DataError, match="encode must be called before decode"):
            feed(decode, 0, 1)
        for length in (70, 1, 9):
            source = torch.randint(3, VOCABULARY, (1, length))
            encode(input_ids=source)
            with pytest.raises(keel.DataError, match="earlier calls have reached"):
                feed(decode, 1, 2)
            assert_decodes(decode, module(source, decoder_input_ids=TOKENS).logits, of_largest=1e-4)
        with pytest.raises(keel.InputError, match="70"):
            encode(torch.ones(1, 71, dtype=torch.int64))

        # A step of one token multiplies single rows, and never the encoder's.
        listing = run(keel_command, "info", "--ir", "--method", "decode", path)
        products = [line for line in listing.splitlines() if "= matmul(" in line]
        assert products
        assert all("float32[1, " in line and "70" not in line.partition(":")[2].partition("=")[0] for line in products)

    def test_a_front_end_goes_in_the_graph(self, path):
        class Frames(torch.nn.Module):
            def forward(self, waveform):
                return torch.nn.functional.pad(waveform, (0, 160 - waveform.shape[1])).view(1, 8, 20)

        module = make("whisper", **BART, num_mel_bins=8, max_source_positions=10)
        keel.export_decoder(module, path, max_length=LENGTH, preprocess=Frames(), source=torch.randn(1, 100))
        runner, waveform = keel.load(path, poison=True).runner(), torch.randn(1, 131)
        runner.methods["encode"](waveform=waveform)
        assert_decodes(runner.methods["decode"], module(Frames()(waveform), decoder_input_ids=TOKENS).logits)


class TestRefusals:
    @pytest.mark.parametrize(
        ("kind", "options", "message"),
        [
            ("mamba", IDS | {"hidden_size": 16, "num_hidden_layers": 1}, "no cache of keys and values"),
            ("lfm2", GROUPED | {"num_hidden_layers": 2, "full_attn_idxs": [1]}, "LinearAttentionLayer"),
            ("phi3", GROUPED | LONG_ROPE, f"max_length of at most {LENGTH}"),
            slow("m2m_100", BART, "cannot be traced with a cache of fixed size"),
        ],
    )
    def test_unsupported_model(self, kind, options, message, path):
        with pytest.raises(keel.UnsupportedError, match=message):
            keel.export_decoder(make(kind, **options), path, max_length=LENGTH + 1)
        assert not list(path.parent.iterdir())

    def test_a_model_that_misreads_a_fixed_cache(self, path):
        """GPT-Neo takes the end of the cache for the position of the token."""
        path.write_text("older")
        module = make("gpt_neo", **PLAIN, attention_types=[[["local"], 1]], window_size=4)
        with pytest.raises(keel.Error, match="differ from the model's"):
            keel.export_decoder(module, path, max_length=LENGTH)
        assert path.read_text() == "older"

    def test_bad_arguments(self, path):
        module = make("llama", **GROUPED)
        with pytest.raises(TypeError, match="transformers model"):
            keel.export_decoder(torch.nn.Linear(1, 1), path)
        with pytest.raises(keel.UsageError, match="with its head"):
            keel.export_decoder(module.model, path)
        with pytest.raises(keel.UsageError, match="max_length must be"):
            keel.export_decoder(module, path, max_length=0)
        with pytest.raises(keel.UsageError, match="cache_dtype must be"):
            keel.export_decoder(module, path, cache_dtype=torch.int8)
        with pytest.raises(keel.UsageError, match="has no encoder"):
            keel.export_decoder(module, path, max_source_length=8)


@pytest.mark.slow
def test_t5_small_gives_the_tokens_of_generate(path):
    name = "google-t5/t5-small"
    module = transformers.AutoModelForSeq2SeqLM.from_pretrained(name)
    keel.export_decoder(module, path, max_length=128)
    runner = keel.load(path).runner()
    for text in (
        "translate English to German: The old ferry left the harbour at dawn.",
        "translate English to French: No.",
    ):
        source = transformers.AutoTokenizer.from_pretrained(name)(text, return_tensors="pt").input_ids
        runner.methods["encode"](source)
        tokens = [module.config.decoder_start_token_id]
        while tokens[-1] != module.config.eos_token_id:
            tokens.append(int(runner.methods["decode"](np.array([tokens[-1:]]), np.array([len(tokens) - 1])).argmax()))
        assert tokens == module.generate(source, max_length=128)[0].tolist()
