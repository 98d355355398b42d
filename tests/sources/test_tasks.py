import json
import pickle
from pathlib import Path

import numpy as np
import pytest

import tensorwright as tw
from tensorwright._engines.host import counting_cuts
from tests.sources.checkpoints import lookup_repository
from tests.support.cli import tensorwright
from tests.support.raw_inputs import update_json, write_json

FIXTURES = Path(__file__).parents[1] / "fixtures"
LONG = "a " * 40 + "loud " * 20


def run(model, **inputs):
    with tw.Session(model) as session:
        return {name: x.tolist() for name, x in session.run(inputs).items()}


@pytest.fixture
def tagger(tmp_path):
    logits = {"": [9, 0, 0], "quiet": [0, 9, 0], "film": [0, 0, 9]}
    labels = ["O", "B-WORK", "I-WORK"]
    return lookup_repository(tmp_path, "ForTokenClassification", logits, labels)


@pytest.fixture
def embedder(tmp_path):
    lookup_repository(tmp_path, "Model", {"": [0, 0, 0], "a": [3, 0, 4], "loud": [0, 1, 0]})
    kinds = {"": "Transformer", "pool": "Pooling", "unit": "Normalize"}
    modules = [{"path": path, "type": f"sentence_transformers.{kinds[path]}"} for path in kinds]
    (tmp_path / "modules.json").write_text(json.dumps(modules))
    write_json(tmp_path / "pool" / "config.json", pooling_mode="mean")
    return tmp_path


@pytest.fixture
def classifier(tmp_path):
    logits = {"": [0, 0], "a": [1, 0], "loud": [0, 9]}
    return lookup_repository(tmp_path, "ForSequenceClassification", logits, ["calm", "loud"])


def test_entities_are_lists_of_whole_words_counted_in_characters(tagger):
    model, texts = pickle.loads(pickle.dumps(tw.load(tagger))), ["🙂 quiet films! quiet", "", "a"]
    assert model.signature.outputs["label"].count == "count"
    result = run(model, text=texts)
    assert result["count"] == [2, 0, 0]
    assert result["start"] == [[2, 15], [0, 0], [0, 0]] and result["end"][0] == [13, 20]
    assert result["label"] == [["WORK", "WORK"], ["", ""], ["", ""]]
    assert result["score"][0] == pytest.approx([1 / (1 + 2 * np.exp(-9))] * 2)
    assert run(model, text=[])["count"] == []
    with tw.Session(model) as session:
        for batchable in (None, False):
            rows = session.map(((x,) for x in texts), outputs=["end"], batchable=batchable)
            assert [row["end"].tolist() for row in rows] == [[13, 20], [], []]


def test_windows_find_each_entity_once_wherever_it_lies(tagger):
    texts = ["a " * before + "quiet films film. " * 9 for before in range(14)]
    starts = [[2 * before + 18 * at for at in range(9)] for before in range(14)]
    result = run(tw.load(tagger), text=texts)
    assert result["start"] == starts
    assert result["end"] == (np.array(starts) + 16).tolist()
    assert run(tw.pretrained(tagger, long_text="cut"), text=texts[:1])["start"] == [starts[0][:3]]
    with pytest.raises(tw.InputError, match="longer than the 16 tokens"):
        run(tw.load(tagger, long_text="refuse"), text=texts)


def test_where_windows_disagree_the_longer_entity_wins_and_then_the_likelier(tagger):
    """The network fails at a window's last positions, as one trained on shorter texts does."""
    ids, mask = (tw.placeholder(tw.Int64, ["n", "t"], x) for x in ("input_ids", "attention_mask"))
    tokens = {"input_ids": ids, "attention_mask": mask}
    logits = tw.load(tagger / "model.onnx")(tokens)["logits"].expect(tw.Float32)
    is_late = (tw.cumulative_sum(mask, axis=1) > 11)[..., None]
    doubt = tw.where(logits[..., :1] > 0, logits, tw.constant([0.0, 1, 0]))
    tw.Model.from_outputs({"logits": tw.where(is_late, doubt, logits)}).save(tagger / "model.onnx")
    texts = ["a " * 10 + name + " a" * 9 for name in ("quiet film", "quiet")]
    result = run(tw.load(tagger), text=texts)
    assert (result["start"], result["end"]) == ([[20], [20]], [[30], [25]])
    assert np.min(result["score"]) > 0.99


def test_a_default_prompt_goes_to_the_rows_that_name_none(embedder, tmp_path):
    options = {"prompts": {"calm": "a ", "shout": "loud "}}
    model = tw.pretrained(embedder, **options, defaults={"prompt_name": "shout"})
    wanted = run(tw.pretrained(embedder, **options), text=["a"] * 2, prompt_name=["shout", "calm"])
    assert run(model, text=["a"])["embedding"] == wanted["embedding"][:1]
    assert run(model, text=["a"] * 2, prompt_name=["", "calm"]) == wanted
    tw.pretrained(embedder, **options).save(tmp_path / "saved.onnx")
    saved = tw.load(tmp_path / "saved.onnx", defaults={"prompt_name": "shout"})
    assert run(saved, text=["a"] * 2, prompt_name=["", "calm"]) == wanted
    with pytest.raises(tw.InputError, match="mean 'shout'"):
        tw.pretrained(embedder, **options, defaults={"prompt_name": "shoot"})

    (table := tmp_path / "in.csv").write_text("text\na\n")
    command = ["batch", embedder, table, "--prompt=shout=loud ", "-o", tmp_path / "out.jsonl"]
    assert "--default prompt_name=" in tensorwright(*command, "--input=prompt_name=shout").err
    assert "add --default prompt_name=shout." in tensorwright(*command).out
    assert (
        "--default" not in tensorwright(*command, "--overwrite", "--default=prompt_name=shout").out
    )
    assert json.loads(command[-1].read_text())["embedding"] == pytest.approx(wanted["embedding"][0])


def test_a_model_with_windows_can_be_called_in_a_graph(tagger):
    def lengths(words: tw.Output[tw.String]) -> dict[str, tw.Output[tw.DataType]]:
        found = tw.load(tagger)({"text": words})
        starts, ends = (found[name].expect(tw.Int64) for name in ("start", "end"))
        return {"total": tw.sum(ends - starts, axis=1), "label": found["label"]}

    model, texts = tw.trace(lengths, shapes={"words": ["n"]}), ["quiet. " * 20, "a", "film"]
    assert run(model, words=texts)["total"] == [100, 0, 4]
    with tw.Session(model) as session:
        assert [row["total"].item() for row in session.map((x,) for x in texts)] == [100, 0, 4]


def test_one_question_serves_for_many_texts(tmp_path):
    logits = {"": [0, 0], "quiet": [9, 0], "film": [0, 9]}
    model = tw.load(lookup_repository(tmp_path, "ForQuestionAnswering", logits))
    result = run(model, question="quiet film", text=["é Quiet films.", LONG + "quiet film", ""])
    assert result["answer"] == ["Quiet films", "quiet film", ""]
    assert (result["start"], result["end"]) == ([2, 180, 0], [13, 190, 0])
    assert result["score"] == pytest.approx([1, 1, 0], abs=0.01)
    asked = tw.load(model, defaults={"question": "quiet film"})
    assert run(asked, text=["é Quiet films.", LONG + "quiet film", ""]) == result
    assert run(asked, text=[])["answer"] == []
    with pytest.raises(tw.InputError, match="Shorten the question"):
        run(model, question=LONG, text=[LONG])


def test_one_query_serves_for_a_whole_job(tmp_path):
    logits = {"": [0], "a": [1], "loud": [9]}
    (folder := tmp_path / "model").mkdir()
    lookup_repository(folder, "ForSequenceClassification", logits, ["score"])
    tw.pretrained(folder, "rerank").save(saved := tmp_path / "reranker.onnx")
    wanted = {
        query: run(saved, query=query, text=["a", "film"])["score"] for query in ("a", "loud")
    }
    assert wanted["a"] != wanted["loud"]
    (table := tmp_path / "in.csv").write_text("text\na\nfilm\n")
    output = tmp_path / "out.jsonl"
    for source in ([folder, "--task=rerank"], [saved]):
        command = ["batch", *source, table, "-o", output, "--overwrite"]
        assert "--default query=VALUE" in tensorwright(*command).err
        for query, scores in wanted.items():
            tensorwright(*command, f"--default=query={query}")
            found = [json.loads(line)["score"] for line in output.read_text().splitlines()]
            assert found == pytest.approx(scores)
    assert run(tw.load(saved, defaults={"query": "a"}), query="loud", text=["a", "film"]) == {
        "score": wanted["loud"]
    }


def test_sparse_embeddings_keep_what_is_not_zero(tmp_path):
    logits = {"": [-1, 0, 0], "a": [0, 0, 1], "loud": [3, -2, 0.5]}
    folder = lookup_repository(tmp_path, "ForMaskedLM", logits)
    result = run(tw.pretrained(folder, "sparse-embedding"), text=["a loud", "film", LONG])
    assert (result["indices"], result["count"]) == ([[0, 2], [0, 0], [2, 0]], [2, 0, 1])
    assert result["values"][0] == pytest.approx(np.log([4, 2]))
    whole = run(tw.pretrained(folder, "sparse-embedding", long_text="windows"), text=[LONG])
    assert whole["values"] == result["values"][:1]


def test_advice_can_be_followed_wherever_the_model_was_named(classifier):
    with tw.Session(classifier, long_text="cut") as session:
        assert session.run({"text": [LONG]})["label"].item() == "calm"
    for make in (tw.load, tw.Session, tw.batch.Predictor, tw.serving.serve):
        with pytest.raises(tw.InputError, match="Did you mean 'long_text'"):
            make(classifier, longtext="cut")


def test_a_classifier_refuses_long_text_until_it_is_told_what_to_do(classifier):
    with pytest.raises(tw.InputError, match=r'Row 1: .*long_text="cut" \(--long-text cut\)'):
        run(tw.load(classifier), text=["a", LONG])
    for choice, label in (("cut", "calm"), ("windows", "loud")):
        result = run(
            tw.pretrained(classifier, long_text=choice), text=["a", "a " * 14 + "loud " * 40]
        )
        assert result["label"] == ["calm", label]
        assert np.sum(result["probabilities"], axis=1) == pytest.approx(1)
    assert run(tw.load(tw.load(classifier), long_text="cut"), text=[LONG])["label"] == ["calm"]
    with pytest.raises(tw.InputError, match="Make it again from its repository"):
        tw.Session(tw.load(classifier), long_text="windows")


def test_embeddings_are_cut_and_counted_or_read_in_windows(embedder):
    with counting_cuts() as cuts:
        found = run(tw.load(embedder), text=["a", LONG, LONG])["embedding"]
    np.testing.assert_allclose(found, [[0.6, 0, 0.8]] * 3, atol=1e-6)
    assert cuts.rows == 2
    with pytest.raises(tw.InputError, match="long_text"):
        run(tw.pretrained(embedder, long_text="refuse"), text=[LONG])
    with counting_cuts() as cuts:
        short, long = run(tw.pretrained(embedder, long_text="windows"), text=["a", LONG])[
            "embedding"
        ]
    assert short == pytest.approx(found[0]) and cuts.rows == 0
    assert long[1] > 0.2 and np.linalg.norm(long) == pytest.approx(1)


def test_each_row_may_name_a_prompt(embedder):
    update_json(embedder / "config_sentence_transformers.json", prompts={"query": "a "})
    model = tw.load(tw.pretrained(embedder, prompts={"shout": "loud "}).to_bytes())
    assert model.signature.inputs["prompt_name"].categories == ("query", "shout")
    each = run(model, text=["."] * 3, prompt_name=["query", "shout", ""])["embedding"]
    np.testing.assert_allclose(each, [[0.6, 0, 0.8], [0, 1, 0], [0, 0, 0]], atol=1e-6)
    assert run(model, text=[".", "!"], prompt_name="shout")["embedding"] == [each[1]] * 2
    assert run(model, text=[".", "!"])["embedding"] == [each[2]] * 2
    with tw.Session(model) as session:
        rows = session.map([{"text": "."}, {"text": ".", "prompt_name": "shout"}])
        assert [row["embedding"].tolist() for row in rows] == [each[2], each[1]]
    with pytest.raises(tw.InputError, match="'query'"):
        run(model, text=["."], prompt_name="qeury")
    windows = tw.pretrained(embedder, prompts={"shout": "loud "}, long_text="windows")
    assert run(windows, text=["film " * 50], prompt_name="shout")["embedding"] == [each[1]]


def test_fewer_dimensions_still_have_length_one(embedder):
    assert run(tw.pretrained(embedder, dimensions=2), text=["a"])["embedding"] == [[1, 0]]
    with pytest.raises(tw.InputError, match="has only 3"):
        tw.pretrained(embedder, dimensions=4)


def test_one_output_is_a_score_or_a_prediction_as_the_user_says(tmp_path):
    folder = lookup_repository(tmp_path, "ForSequenceClassification", {"": [0], "loud": [6]}, ["x"])
    with pytest.raises(tw.ModelError, match=r'task="rerank" or .*"regression"'):
        tw.load(folder)
    assert run(tw.pretrained(folder, "regression"), text=["loud"])["prediction"] == [2]
    for choice, logit in (("cut", 0), ("windows", 6 * 12 / 16)):
        model = tw.pretrained(folder, "rerank", long_text=choice)
        scores = run(model, query="a", text=["", "a " * 20 + "loud " * 40])["score"]
        assert scores == pytest.approx([0.5, 1 / (1 + np.exp(-logit))])
    update_json(folder / "config.json", problem_type="regression")
    assert [*tw.load(folder).signature.outputs] == ["prediction"]


def test_a_head_is_never_used_for_another_task(tagger):
    with pytest.raises(tw.ModelError, match=r'one for token-classification. Give task="entities"'):
        tw.pretrained(tagger, "classification")
    update_json(tagger / "config.json", architectures=["LookupForMultipleChoice"])
    with pytest.raises(tw.ModelError, match="multiple-choice, a task that Tensorwright does not"):
        tw.load(tagger)


@pytest.mark.parametrize(
    "options",
    [
        {"dimensions": 2},
        {"dimensions": 0},
        {"prompts": {"query": "a"}},
        {"prompts": "a"},
        {"modality": "image"},
        {"long_text": "split"},
        {"defaults": {"language": "fr"}},
        {"defaults": "fr"},
    ],
)
def test_an_option_that_does_not_apply_is_refused(classifier, options):
    with pytest.raises(tw.InputError, match=next(iter(options))):
        tw.pretrained(classifier, **options)


def test_the_kept_samples_of_version_2_run():
    def sample(name, **inputs):
        return run(FIXTURES / f"host-ops-2-{name}.onnx", **inputs)

    assert sample("entities", text=[LONG + "quiet films"])["end"] == [[191]]
    assert sample("answer", question="a", text=[LONG + "quiet film"])["answer"] == ["quiet film"]
    assert sample("sparse", text=["a loud"])["indices"] == [[0, 2]]
    assert sample("embedding", text=["film " * 50], prompt_name="shout")["embedding"] == [[0, 1, 0]]
    picture = [(FIXTURES / "pictures" / "0.png").read_bytes()]
    stored, made = sample("pictures", image=picture), run(FIXTURES / "pictures/timm", image=picture)
    assert stored["label"] == made["label"] and stored["label"][0] in ("flower", "temple")
    np.testing.assert_allclose(stored["probabilities"], made["probabilities"], atol=1e-5)


def test_a_text_may_go_through_the_chat_template(embedder):
    states = {"method": "forward", "method_output_name": "last_hidden_state"}
    modalities = {"text": states, "message": states | {"format": "flat"}}
    write_json(embedder / "sentence_bert_config.json", modality_config=modalities)
    template = embedder / "chat_template.jinja"
    template.write_text("{% for m in messages %}[CLS]{{ m.content | trim }}[SEP]!{% endfor %}")
    model = tw.pretrained(embedder, prompts={"shout": "loud"}, max_length=9).extract(["input_ids"])
    assert run(model, text=[" film "])["input_ids"] == [[2, 7, 3, 9]]
    assert run(model, text=[LONG], prompt_name="shout")["input_ids"] == [
        [2, 8, 3, 9, 2, 5, 5, 3, 9]
    ]
    template.write_text("{% for m in messages %}{{ m.content }}{{ m.content }}{% endfor %}")
    with pytest.raises(tw.ModelError, match="does more than surround them"):
        tw.load(embedder)
