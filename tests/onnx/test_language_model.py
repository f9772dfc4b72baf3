"""`LanguageModel` on tiny random decoders, against ONNX Runtime's CPU provider."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import islice
from unittest import mock

import numpy as np
import onnx
import pytest

import gpuact as ga
from gpuact._core.errors import OutOfMemoryError
from gpuact._engine import program
from tests.onnx import tiny_decoders as tiny
from tests.onnx.small_models import make_model, randoms
from tests.onnx.tiny_decoders import LAYERS, POSITIONS, VOCABULARY, assert_greedy

EXPORTS = {
    "4 bits": tiny.grouped,
    "8 bits, windowed and capped": partial(
        tiny.grouped, bits=8, attributes=", local_window_size=5, softcap=2.0"
    ),
    "float16": partial(tiny.grouped, dtype="float16"),
    "plain": tiny.concatenating,
    "GPT-2's kind": partial(tiny.concatenating, rotary=False),
    "no position_ids": partial(tiny.concatenating, takes_positions=False),
    "Gemma's kind": partial(tiny.concatenating, takes_positions=False, computes_angles=True),
}
PROMPT = [5, 17, 80]


def random_ids(count):
    return np.random.default_rng(count).integers(0, VOCABULARY, count).tolist()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny.grouped(tmp_path_factory.mktemp("decoder"))


@pytest.fixture(scope="module")
def model(folder):
    return ga.onnx.LanguageModel(folder, max_length=600)


@pytest.mark.parametrize("export", EXPORTS)
def test_greedy_tokens(export, tmp_path):
    folder, prompt = EXPORTS[export](tmp_path), random_ids(12)
    tokens = list(ga.onnx.LanguageModel(folder).generate(prompt, 8))
    assert len(tokens) == 8 and {type(token) for token in tokens} == {int}
    assert_greedy(folder, prompt, tokens, 1e-2 if export == "float16" else 1e-4)


@pytest.mark.usefixtures("both_kernel_families")
@pytest.mark.parametrize("export", ["4 bits", "plain"])
def test_a_long_prompt_and_a_cache_that_doubles(export, tmp_path):
    folder, prompt = EXPORTS[export](tmp_path), random_ids(250)
    assert_greedy(folder, prompt, list(ga.onnx.LanguageModel(folder).generate(prompt, 12)))


@pytest.mark.parametrize("export", ["4 bits", "plain", "GPT-2's kind", "Gemma's kind"])
def test_a_token_makes_nothing_new_and_reads_back_once(export, tmp_path, counted):
    tokens = ga.onnx.LanguageModel(EXPORTS[export](tmp_path)).generate([3], 20)
    list(islice(tokens, 5))
    with mock.patch.object(program, "make_plan") as plan, counted() as used:
        assert len(list(islice(tokens, 10))) == 10
    assert (plan.call_count, used.pipelines_compiled, used.buffers_created) == (0, 0, 0)
    assert used.readbacks == 10
    # The extra dispatches are for the embedding, the positions, the output layer and sampling.
    assert used.dispatches <= 10 * (6 * LAYERS + 12)


def test_a_shared_prefix_is_not_computed_again(folder, model, counted):
    prompt = random_ids(40)
    longer = [*prompt, *model.generate(prompt, 3)]
    with counted() as continued:
        tokens = list(model.generate(longer, 1))
    with counted() as alone:
        list(model.generate([1], 1))
    assert continued.dispatches == alone.dispatches
    assert_greedy(folder, longer, tokens)
    list(model.generate(prompt, 1))
    changed = [*prompt[:20], 0, *prompt[21:]]
    assert_greedy(folder, changed, list(model.generate(changed, 4)))


def test_generators_may_be_dropped_or_take_turns(folder, model):
    next(model.generate(random_ids(9), 50))
    prompts = PROMPT, random_ids(7)
    replies = zip(*zip(*(model.generate(prompt, 4) for prompt in prompts)))
    for prompt, reply in zip(prompts, replies, strict=True):
        assert_greedy(folder, prompt, list(reply))


def test_threads_share_a_model(folder, model):
    prompts = [random_ids(count) for count in (2, 3, 4)]
    with ThreadPoolExecutor(3) as pool:
        for prompt, reply in zip(prompts, pool.map(lambda x: list(model.generate(x, 4)), prompts)):
            assert_greedy(folder, prompt, reply)


def test_an_interrupt_in_the_middle_of_a_prompt_leaves_the_model_usable(folder, model):
    first, second = random_ids(30), random_ids(31)
    list(model.generate(first, 1))
    with (
        mock.patch.object(model._sampler, "pick", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        list(model.generate(second, 1))
    assert_greedy(folder, first, list(model.generate(first, 3)))


def test_a_seed_gives_the_same_tokens_whatever_the_cache_held(model):
    def reply(seed):
        return list(model.generate(PROMPT, 12, temperature=2.0, top_k=30, top_p=0.95, seed=seed))

    assert reply(1) == reply(1) != reply(2)
    assert reply(None) != reply(None)


def test_samples_follow_the_models_distribution(folder, model):
    logits = tiny.logits_on_cpu(folder, PROMPT)[-1]
    likeliest = np.argsort(-logits)[:4]
    chances = np.exp(logits[likeliest] / 0.8) / np.exp(logits[likeliest] / 0.8).sum()
    drawn = [next(model.generate(PROMPT, 1, 0.8, top_k=4, seed=seed)) for seed in range(300)]
    counts = np.bincount(drawn, minlength=VOCABULARY)[likeliest]
    assert counts.sum() == 300
    assert (np.abs(counts - 300 * chances) < 4 * np.sqrt(300 * chances * (1 - chances))).all()


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("generation_config.json", lambda end: {"eos_token_id": [VOCABULARY + 1, end]}),
        ("genai_config.json", lambda end: {"model": {"eos_token_id": end}}),
        ("config.json", lambda end: {"eos_token_id": end}),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_it_stops_before_the_folders_end_token(model, tmp_path, name, settings, encoding):
    tokens = list(model.generate([3], 6))
    (tiny.grouped(tmp_path) / name).write_text(json.dumps(settings(tokens[3])), encoding)
    expected = tokens[: tokens.index(tokens[3])]
    assert list(ga.onnx.LanguageModel(tmp_path / "model.onnx").generate([3], 6)) == expected


def test_it_stops_at_max_length(folder):
    short = ga.onnx.LanguageModel(folder, max_length=6)
    tokens = list(short.generate(PROMPT, 50))
    assert len(tokens) == 3 and list(short.generate(PROMPT * 2, 1)) == []
    assert_greedy(folder, PROMPT, tokens)
    assert ga.onnx.LanguageModel(folder, max_length=10**9).max_length == POSITIONS


def test_it_pickles_as_its_path(model):
    copy = pickle.loads(pickle.dumps(model))
    assert copy.max_length == 600
    assert list(copy.generate(np.int32([PROMPT]), 3)) == list(model.generate(PROMPT, 3))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], 1), "prompt is empty"),
        (([1] * 601, 1), "601 tokens, and max_length is 600.*raise max_length"),
        (([1, VOCABULARY], 1), "id 100 is outside the vocabulary, 0 to 99"),
        (([-1], 1), "id -1 is outside"),
        (("Hello", 1), "Encode text with its tokenizer"),
        (([[1], [2]], 1), "one list of integers"),
        (([1.5], 1), "one list of integers"),
        (([1], -1), "max_new_tokens"),
        (([1], 1, -0.5), "temperature"),
        (([1], 1, float("nan")), "temperature"),
        (([1], 1, 1.0, 0), "top_k"),
        (([1], 1, 1.0, None, 1.5), "top_p"),
        (([1], 1, 1.0, None, None, "seed"), "seed"),
    ],
)
def test_a_bad_argument_raises_at_the_call(model, arguments, message):
    with pytest.raises(ga.GpuactError, match=message):
        model.generate(*arguments)


@pytest.mark.no_adapter
def test_what_is_no_decoder_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"no model\.onnx\. Export"):
        ga.onnx.LanguageModel(tmp_path)
    onnx.save(make_model("y = Relu(x)", {"x": randoms(3)}), tmp_path / "relu.onnx")
    with pytest.raises(FileNotFoundError, match=r"relu\.onnx"):
        ga.onnx.LanguageModel(tmp_path)
    with pytest.raises(ga.GpuactError, match=r"not a text decoder.*\['x'\].*docs/onnx\.md"):
        ga.onnx.LanguageModel(tmp_path / "relu.onnx")


@pytest.mark.no_adapter
@pytest.mark.parametrize("text", ["{", "[]", '{"eos_token_id": "2"}'])
def test_damaged_settings_are_named(tmp_path, text):
    (tiny.grouped(tmp_path) / "config.json").write_text(text)
    with pytest.raises(ga.GpuactError, match=r"config\.json"):
        ga.onnx.LanguageModel(tmp_path)


def test_a_model_that_is_too_large_for_the_device_is_told_so(folder, fresh_device):
    full = OutOfMemoryError("Out of memory.")
    with (
        mock.patch.object(fresh_device._stream, "allocate", side_effect=full),
        pytest.raises(MemoryError, match=r"too large.*weights take [\d,]+ bytes\. Use a 4-bit"),
    ):
        ga.onnx.LanguageModel(folder)


def test_a_decoder_whose_sizes_depend_on_data(tmp_path):
    path = tiny.concatenating(tmp_path) / "model.onnx"
    model = onnx.load(path)
    next(node for node in model.graph.node if "logits" in node.output).output[0] = "all"
    # Add a size that depends on the data, as a mixture of experts has. The logits do not change.
    routing = """m = ReduceMax<keepdims=0>(all)  k = Equal(m, m)  c = Expand(k, one)
                 logits = Compress<axis=0>(all, c)"""
    more = make_model(routing, {}, one=np.int64([1])).graph
    model.graph.node.extend(more.node)
    model.graph.initializer.extend(more.initializer)
    onnx.save(model, path)
    assert_greedy(tmp_path, PROMPT, list(ga.onnx.LanguageModel(tmp_path).generate(PROMPT, 3)))


def test_rotary_tables_that_depend_on_the_length_of_the_text(tmp_path):
    folder = tiny.grouped(tmp_path, long_from=24)
    model, text = ga.onnx.LanguageModel(folder), random_ids(40)
    # Across the threshold, then far past it, then back below it with the same prefix.
    for length, count in ((22, 5), (40, 2), (14, 2)):
        prompt = text[:length]
        for token in model.generate(text[:length], count):
            assert token == tiny.logits_on_cpu(folder, prompt)[-1].argmax()
            prompt.append(token)


def test_a_sliding_cache_and_a_head_size_that_only_the_settings_give(tmp_path):
    window = ", local_window_size=5"
    plain = tiny.grouped(tmp_path / "plain", attributes=window)
    sliding = tiny.grouped(tmp_path / "sliding", attributes=f"{window}, sliding_window_cache=1")
    assert_greedy(plain, PROMPT, list(ga.onnx.LanguageModel(sliding).generate(PROMPT, 8)))
    folder = tiny.concatenating(tmp_path / "free")
    model = onnx.load(folder / "model.onnx")
    for port in model.graph.input[3:]:
        port.type.tensor_type.shape.dim[3].dim_param = "size"
    onnx.save(model, folder / "model.onnx")
    settings = {"model": {"decoder": {"head_size": tiny.SIZE}}}
    (folder / "genai_config.json").write_text(json.dumps(settings))
    assert_greedy(folder, PROMPT, list(ga.onnx.LanguageModel(folder).generate(PROMPT, 2)))
