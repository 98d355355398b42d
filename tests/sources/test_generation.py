import json
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import tensorwright as tw
from tensorwright._base.cancellation import Cancellation
from tensorwright._runtime.generation.pieces import Pieces
from tensorwright._runtime.generation.sampling import Rules, Sampler
from tensorwright._runtime.generation.scheduler import BUDGET_VARIABLE, wait
from tensorwright._runtime.session import core_of
from tests.sources.checkpoints import checkpoint, weights_of
from tests.support.raw_inputs import WORDS, update_json, write_json

FIXTURES = Path(__file__).parents[1] / "fixtures"
POSITION_BYTES = 2 * 4 * 4
"""Of the tiny Llama: a key and a value of four floats."""


def decoder(folder, family="llama", **settings):
    changes = {"tie_word_embeddings": True, "max_position_embeddings": 400}
    update_json(
        checkpoint(folder, family) / "config.json", architectures=["ForCausalLM"], **changes
    )
    write_json(folder / "generation_config.json", suppress_tokens=[0, 1, 2, 3, 4], **settings)
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return tw.load(decoder(tmp_path_factory.mktemp("llama"), do_sample=True, temperature=2.0))


@pytest.fixture(scope="module")
def session(model):
    with tw.Session(model, "fused") as session:
        yield session


def texts(session, rows):
    return [row["text"].item() for row in session.map(rows)]


def record_steps(session, monkeypatch):
    """A list that gets the number of tokens that each sequence reads in each step."""
    networks, steps = core_of(session)._networks, []
    step = networks.step
    monkeypatch.setattr(
        networks, "step", lambda rows: steps.append([len(x["ids"]) for x in rows]) or step(rows)
    )
    return steps


@pytest.mark.parametrize("family", ["llama", "qwen3", "gemma3_text"])
def test_steps_with_a_cache_choose_what_the_whole_network_does(tmp_path, family):
    folder, ids = decoder(tmp_path, family, repetition_penalty=9.0), [2, 5, 6, 7, 3]
    names, table = ["input_ids", "attention_mask"], weights_of(family)["embed_tokens.weight"]
    whole = tw.pretrained(folder, "embedding", pooling="lasttoken").extract(["embedding"], names)
    with tw.Session(whole, "onnxruntime") as network:
        for _ in range(12):
            logits = table @ network.run(([ids], [[1] * len(ids)]))["embedding"].numpy()[0]
            logits[ids] *= np.where(logits[ids] < 0, 9, 1 / 9)
            ids.append(5 + int(logits[5:].argmax()))
    with tw.Session(pickle.loads(pickle.dumps(tw.load(folder))), "onnxruntime") as session:
        result = session.run({"prompt": ["a quiet film"], "max_tokens": 12})
    decode = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).decode
    assert "a quiet film" + result["text"].tolist()[0] == decode(ids)
    assert result["finish_reason"].tolist() == ["length"]


@pytest.mark.slow
def test_a_row_gets_the_same_text_under_any_load_and_budget(model, session, monkeypatch):
    rows = [
        {"prompt": "a quiet film. " * (at % 5 * 7) + WORDS[5 + at % 6], "seed": at % 7}
        | {"max_tokens": 20 + 15 * (at % 13)}
        for at in range(24)
    ]
    with tw.Session(model, threads=1) as single:
        alone = []
        for row in rows:
            core_of(single).generator.scheduler._finished.shrink(0)
            alone.append("".join(single.stream(row)))
    assert len({*alone}) > 20
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(texts, [session] * 3, [rows] * 3)) == [alone] * 3
    monkeypatch.setenv(BUDGET_VARIABLE, str(budget := 450 * POSITION_BYTES))
    with tw.Session(model) as tight:
        networks, used = core_of(tight)._networks, []
        step = networks.step
        networks.step = lambda rows: used.append(sum(x["cache"].nbytes for x in rows)) or step(rows)
        assert texts(tight, rows) == alone
    assert max(used) <= budget


def continued(folder, prompt="a quiet film"):
    with tw.Session(tw.load(folder), "onnxruntime") as session:
        return texts(session, [{"prompt": prompt, "max_tokens": 12}])[0]


def test_a_bare_vocabulary_decodes_as_tokenizer_json_does(tmp_path):
    folder = decoder(tmp_path, repetition_penalty=9.0)
    update_json(folder / "tokenizer_config.json", tokenizer_class="BertTokenizer")
    wanted = continued(folder)
    (folder / "tokenizer.json").unlink()
    (folder / "vocab.txt").write_text("\n".join(WORDS))
    assert continued(folder) == wanted and "!" in wanted


def test_min_new_tokens_overrules_min_length(tmp_path):
    settings = {"eos_token_id": [*range(6, len(WORDS))], "repetition_penalty": 9.0}
    wanted = continued(decoder(tmp_path, **settings, min_new_tokens=1))
    assert continued(decoder(tmp_path, **settings, min_new_tokens=1, min_length=99)) == wanted
    assert continued(decoder(tmp_path, **settings, min_length=99)) != wanted


def test_a_prompt_that_the_tokenizer_fails_on_is_an_input_error(tmp_path):
    file = decoder(tmp_path) / "tokenizer.json"
    update_json(file, model=json.loads(file.read_text())["model"] | {"unk_token": "absent"})
    with pytest.raises(tw.InputError, match="cannot encode"):
        continued(tmp_path, "zzz")


def test_a_shared_beginning_is_read_once_and_a_long_one_in_pieces(session, monkeypatch):
    steps, start = record_steps(session, monkeypatch), "loud " * 300
    session.run({"prompt": [start + word for word in ("a", "film", "!")], "max_tokens": 1})
    assert sum(map(sum, steps)) == 301 + 3 * 2
    assert max(map(sum, steps)) == 256


def test_what_can_never_fit_is_refused_at_once(model, session, monkeypatch):
    for size in (398, 10**6):
        with pytest.raises(tw.InputError, match=r"Row 1: .* context of 400 tokens"):
            session.run({"prompt": ["a", "a " * size]})
    assert session.run({"prompt": ["a " * 397]})["finish_reason"].tolist() == ["length"]
    monkeypatch.setenv(BUDGET_VARIABLE, str(64 * POSITION_BYTES))
    with tw.Session(model, "onnxruntime") as small:
        with pytest.raises(tw.InputError, match=f"holds 64. .* {BUDGET_VARIABLE}"):
            small.stream({"prompt": "a", "max_tokens": 62})
        future = core_of(small).generator.start({"prompt": "a"}, None, open_ended=True)
        assert future.result()["completion_tokens"] == 61


@pytest.mark.parametrize("name", ["max_tokens", "temperature", "top_p"])
def test_a_bad_option_fails_its_row_alone(session, name):
    rows = session.map([{"prompt": "a", "max_tokens": 2}, {"prompt": "a", name: -2}])
    assert next(rows)["text"].item()
    with pytest.raises(tw.InputError, match=f"Row 1: Expected {name}"):
        next(rows)


def test_a_cancelled_sequence_is_freed_at_the_next_step(session, monkeypatch):
    steps, cancellation = record_steps(session, monkeypatch), Cancellation()
    future = core_of(session).generator.start(
        {"prompt": "a"}, cancellation, on_text=lambda _: cancellation.cancel(tw.RunError("Gone."))
    )
    with pytest.raises(tw.RunError, match="Gone"):
        future.result()
    assert len(steps) == 1


def test_dropping_a_stream_ends_it_and_closing_waits_for_it(model):
    with tw.Session(model, "onnxruntime") as session:
        scheduler, meeting = core_of(session).generator.scheduler, threading.Barrier(2)
        blocker = scheduler.submit([2], 1, lambda _: [meeting.wait(), meeting.wait()][:0])
        meeting.wait()
        session.stream({"prompt": "a"})
        [dropped] = scheduler._waiting
        kept = session.stream({"prompt": "a", "max_tokens": 3})
    meeting.wait()
    assert wait(blocker, None) is None and len(list(kept)) == 3
    assert "no longer wanted" in str(dropped.future.exception())
    with pytest.raises(tw.ClosedError):
        session.stream({"prompt": "a"})


def test_the_repositorys_settings_are_honoured_or_refused(tmp_path):
    def generated(**settings):
        with tw.Session(decoder(tmp_path, **settings), "onnxruntime") as session:
            future = core_of(session).generator.start({"prompt": "a"}, None)
            return future.result()["completion_tokens"], future.result()["finish_reason"].item()

    assert generated(max_new_tokens=4, max_length=30) == (4, b"length")
    assert generated(max_length=9) == (6, b"length")
    assert (
        generated(eos_token_id=[6, 7, 8, 9, 10, 11], min_new_tokens=1, no_repeat_ngram_size=2)[1]
        == b"stop"
    )
    with pytest.raises(tw.ModelError, match="num_beams to 4"):
        generated(num_beams=4)


def test_a_prompt_is_one_message_where_there_is_a_template(tmp_path, session):
    template = "{{ cls_token }}{% for m in messages %}{{ m.content }} ! {% endfor %}[SEP]"
    (decoder(tmp_path) / "chat_template.jinja").write_text(template)
    messages = json.dumps([{"role": "user", "content": "a film"}])
    rows = [{"prompt": "a film", "max_tokens": 5}, {"messages": messages, "max_tokens": 5}]
    [plain] = texts(session, [{"prompt": "a film !", "max_tokens": 5, "temperature": 0}])
    with tw.Session(tmp_path, "onnxruntime") as chat:
        assert [text.lstrip("# ") for text in texts(chat, rows)] == [plain.strip()] * 2
        for row, message in (
            (rows[0] | rows[1], "not both"),
            ({"seed": 1}, "Give a prompt or messages"),
            ({"messages": "hello"}, "as JSON"),
        ):
            with pytest.raises(tw.InputError, match=message):
                chat.stream(row)


def test_other_uses_are_refused_with_the_way_on(model, session):
    with pytest.raises(tw.ModelError, match="precision="):
        session.tune([{"prompt": "a"}])
    text = tw.placeholder(tw.String, ["n"], "words")
    with pytest.raises(tw.ModelError, match="a session of its own"):
        tw.Session(tw.Model.from_outputs({"y": model({"prompt": text[:1]})["text"]}))
    with pytest.raises(tw.InputError, match="generates text"):
        tw.Session(tw.Model.from_outputs({"y": text})).stream({"words": "a"})
    assert session.run({"prompt": []})["text"].tolist() == []


@pytest.mark.parametrize(
    ("rules", "top_p", "expected"),
    [
        (Rules(), 1, [0.1, 0.4, 0.2, 0.3]),
        (Rules(), 0.6, [0, 4 / 7, 0, 3 / 7]),
        (Rules(top_k=3), 0.75, [0, 4 / 7, 0, 3 / 7]),
        (Rules(min_p=0.4), 1, [0, 4 / 9, 2 / 9, 3 / 9]),
        (Rules(top_k=2), 1, [0, 4 / 7, 0, 3 / 7]),
        (Rules(), 0, [0, 1, 0, 0]),
    ],
)
def test_tokens_are_drawn_by_their_probabilities(rules, top_p, expected):
    sampler, logits = Sampler(rules, [], 2, top_p, 5), np.full(800, -np.inf, np.float32)
    logits[199::200] = 2 * np.log([1, 4, 2, 3])
    counts = np.bincount([sampler.choose(logits.copy()) for _ in range(2000)], minlength=800)
    shares = counts[199::200] / 2000
    np.testing.assert_allclose(shares, expected, atol=0.03)
    assert ((shares == 0) == (np.array(expected) == 0)).all()


@pytest.mark.parametrize(
    ("stop", "kept"), [((), "é 🙂 ENd END. EN"), (("END", "zz"), "é 🙂 ENd "), (("🙂",), "é ")]
)
def test_pieces_hold_whole_characters_and_no_stop_string(stop, kept):
    alphabet = tokenizers.pre_tokenizers.ByteLevel.alphabet()
    tokenizer = tokenizers.ByteLevelBPETokenizer({x: at for at, x in enumerate(alphabet)}, [])
    pieces, found = Pieces(tokenizer, tokenizer.encode("漢").ids, stop), []
    for token in tokenizer.encode("é 🙂 ENd END. EN").ids:
        found += [] if pieces.has_stopped else [pieces.add(token)]
    assert "".join([*found, pieces.rest()]) == kept


def test_the_kept_sample_generates(session):
    row = {"prompt": "a quiet film", "seed": 3, "max_tokens": 9}
    with tw.Session(FIXTURES / "host-ops-2-generation.onnx", "onnxruntime") as sample:
        assert texts(sample, [row]) == texts(session, [row])


def test_the_kept_sample_with_an_encoder_and_a_template_generates():
    with tw.Session(FIXTURES / "host-ops-2-encoder-chat.onnx", "onnxruntime") as sample:
        assert texts(sample, [{"prompt": "a quiet film"}]) == [
            "loud a quiet! loud a quiet!"
        ]  # From transformers.


def test_defaults_replace_the_repositorys(tmp_path, session):
    folder, row = decoder(tmp_path), {"prompt": "a film"}
    model = tw.pretrained(folder, defaults={"max_tokens": "4", "temperature": 2, "seed": 3})
    with tw.Session(model, "onnxruntime") as chosen:
        wanted = texts(session, [row | {"max_tokens": n, "seed": 3} for n in (4, 6)])
        assert texts(chosen, [row]) + texts(chosen, [row | {"max_tokens": 6}]) == wanted
    for defaults, words in (({"max_tokens": "few"}, "Expected int64"), ({"top_k": 1}, "'top_p'")):
        with pytest.raises(tw.InputError, match=words):
            tw.pretrained(folder, defaults=defaults)


def test_spaces_are_cleaned_up_alike_however_the_text_is_cut():
    parts = [" ", " ", "'", "n", "t", "s", "ve", ".", "?", "a"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({x: parts.index(x) for x in parts})
    )
    tokenizer.decoder = tokenizers.decoders.Fuse()
    for row in np.random.default_rng(0).choice(parts, (2000, 9)).tolist():
        pieces, wanted = Pieces(tokenizer, [], (), cleans_up=True), "".join(row)
        for spaced in (" .", " ?", " ' ", " n't", " 's", " 've"):
            wanted = wanted.replace(spaced, spaced.strip())
        assert "".join(pieces.add(parts.index(x)) for x in row) + pieces.rest() == wanted


@pytest.mark.parametrize(("cleans_up", "wanted"), [(True, "..."), (False, " . . .")])
def test_a_tokenizer_may_ask_for_that(tmp_path, cleans_up, wanted):
    others = [at for at, word in enumerate(WORDS) if word != "."]
    write_json(decoder(tmp_path) / "generation_config.json", suppress_tokens=others)
    update_json(tmp_path / "tokenizer.json", decoder=None)
    write_json(
        tmp_path / "tokenizer_config.json",
        tokenizer_class="PreTrainedTokenizerFast",
        clean_up_tokenization_spaces=cleans_up,
    )
    with tw.Session(tmp_path, "onnxruntime") as session:
        assert texts(session, [{"prompt": "a", "max_tokens": 3}]) == [wanted]
