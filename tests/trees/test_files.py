"""The libraries' own files: whole, damaged, mistaken, and as we save them."""

import json
import pickle
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorwright as tw
from fuzz.targets import TREE_FILES, check_trees
from tensorwright._sources.trees import is_tree_file
from tests.trees.frames import customers, outputs_of

FILES = {path.name: path for path in TREE_FILES}
STORED = Path(__file__).parents[1] / "fixtures" / "trees-1"
OLDER = Path(__file__).with_name("older")
NUMBERS = [b"0", b"1", b"-1", b"2", b"7", b"-9", b"99999999999", b"1e999", b"nan", b"", b"0.5"]


@pytest.mark.slow
def test_no_library_is_needed():
    script = f"""import sys
sys.modules.update(dict.fromkeys(["lightgbm", "xgboost", "catboost", "sklearn", "pandas"]))
import tensorwright as tw
print(*(len(tw.load(path).signature.inputs) for path in {[*map(str, TREE_FILES)]}))"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "2 2 3 3 3 3\n"


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_standard_onnx_once_saved(name):
    assert is_tree_file(FILES[name])
    onnx.checker.check_model(tw.load(FILES[name]).to_bytes(), full_check=True)


@pytest.mark.parametrize("name", FILES)
def test_a_file_cut_short_is_refused(name):
    data = FILES[name].read_bytes().rstrip()
    for length in [*range(1, len(data), 97), len(data) - 1]:
        if not data[:length].rstrip().endswith(b"end of parameters"):  # As the C library writes it.
            with pytest.raises(tw.ModelError):
                tw.load(data[:length])


@pytest.mark.parametrize("rounds", [25, pytest.param(150, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", FILES)
def test_a_damaged_file_is_refused_or_runs(name, rounds):
    data, random = FILES[name].read_bytes(), np.random.default_rng(rounds)
    numbers = [*re.finditer(rb"-?\d[\d.eE-]*", data.partition(b"\nparameters:")[0])]
    for turn in range(rounds):
        if name.endswith("ubj") or turn % 4 == 0:
            start = random.integers(len(data))
            end, new = start + 1, random.bytes(1)
        else:
            (start, end), new = (
                numbers[random.integers(len(numbers))].span(),
                random.choice(NUMBERS),
            )
        check_trees(data[:start] + new + data[end:])


@pytest.mark.parametrize(
    ("data", "advice"),
    [
        (pickle.dumps({"a": "model"}), "load it yourself with joblib.load, and pass the object"),
        (b'{"name":"tree",\n"version":"v4"}', "save_model, and not dump_model"),
        (b'[\n  { "nodeid": 0 }]', "save_model, and not dump_model"),
        (b"binf" + bytes(200), "old binary format"),
    ],
)
def test_other_files_of_trees_get_advice(tmp_path, data, advice):
    (path := tmp_path / "model.json").write_bytes(data)
    assert not is_tree_file(path)
    with pytest.raises(tw.ModelError, match=advice):
        tw.load(path)


def test_files_of_other_releases_of_xgboost():
    document = json.loads(FILES["xgboost.json"].read_text())
    with pytest.raises(tw.ModelError, match=r"XGBoost 9\.0 wrote it"):
        tw.load(json.dumps(document | {"version": [9, 0, 0]}).encode())
    del document["learner"]["gradient_booster"]["model"]["cats"]
    with pytest.raises(tw.ModelError, match="splits on the codes of 'city'"):
        tw.load(json.dumps(document | {"version": [3, 0, 0]}).encode())


@pytest.mark.parametrize("path", sorted(OLDER.glob("*.json")), ids=lambda path: path.stem)
def test_files_of_xgboost_1_give_the_answers_that_it_gave(path):
    wanted = json.loads(path.with_suffix(".answers").read_text())
    with tw.Session(tw.load(path)) as session:
        found = session.run({"features": wanted.pop("features")})
    if "label" in wanted:
        assert found["label"].tolist() == wanted.pop("label")
    [(name, values)] = wanted.items()
    np.testing.assert_allclose(found[name].numpy(), values, atol=1e-6)


def test_stored_models_still_open():
    rows = customers(1, 20)[0]
    wanted = outputs_of(tw.trees.with_contributions(tw.load(STORED / "plain.onnx")), rows)
    found = outputs_of(tw.load(STORED / "with-contributions.onnx"), rows)
    stored = json.loads((STORED / "answers.json").read_text())
    for name, values in stored.items():
        np.testing.assert_allclose([found[name], wanted[name]], [values] * 2, atol=1e-12)


def test_a_trained_model_inside_a_larger_one():
    model, rows = tw.load(FILES["xgboost.json"]), customers(1, 40)[0]

    def doubled(
        city: tw.Output[tw.String], store: tw.Output[tw.Float64], spent: tw.Output[tw.Float64]
    ):
        shares = model({"city": city, "store": store, "spent": tw.sin(spent)})["probabilities"]
        return {"odds": tw.log(shares.expect(tw.Float64)) * 2}

    larger = tw.trace(doubled, shapes=dict.fromkeys(["city", "store", "spent"], ("n",)))
    with tw.Session(larger) as session:
        assert "machine code scores its 3 trees" in session.explain()
    wanted = outputs_of(model, rows.assign(spent=np.sin(rows.spent)))["probabilities"]
    np.testing.assert_allclose(outputs_of(larger, rows)["odds"], np.log(wanted) * 2, 1e-12)
