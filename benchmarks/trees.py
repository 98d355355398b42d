"""Trained trees from a frame to a frame, untuned, beside each library's own `predict`."""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

import catboost
import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tensorwright as tw
from benchmarks.harness import Row, interleave, save
from benchmarks.peers import THREADS, on_onnxruntime

ROWS, EXPLAINED_ROWS, JOB_ROWS = 20_000, 2_000, 1_000_000
FLOATS = [f"x{at}" for at in range(22)]
NUMBERS = [*FLOATS, "visits", "joined", "account", "member"]
CATEGORIES = {"plan": 4, "city": 50, "device": 12, "store": 30}
LIGHTGBM = {"n_jobs": THREADS, "verbose": -1}
XGBOOST = {"n_jobs": THREADS, "enable_categorical": True}


def table(seed):
    """30 columns: floats with holes, counts, a timestamp, ids, a Boolean and four categories."""
    random, effects = np.random.default_rng(seed), np.random.default_rng(0)
    x = random.normal(size=(ROWS, len(FLOATS)))
    score = np.sin(x @ effects.normal(size=len(FLOATS)) / 3) + x[:, 0] * x[:, 1]
    frame = pd.DataFrame(np.where(random.random(x.shape) < 0.05, np.nan, x), columns=FLOATS).assign(
        visits=random.poisson(4, ROWS),
        joined=random.uniform(1.6e9, 1.7e9, ROWS),
        account=random.integers(10**11, 10**12, ROWS),
        member=random.random(ROWS) < 0.3,
    )
    for name, count in CATEGORIES.items():
        codes = random.integers(0, count, ROWS)
        values = [100 + 7 * at if name == "store" else f"{name} {at}" for at in range(count)]
        frame[name] = pd.Categorical.from_codes(codes, values)
        score += effects.normal(size=count)[codes] / 2
    score += frame.member + frame.visits / 8 + frame.joined / 1e8 + random.normal(size=ROWS) / 2
    return frame, (score > score.median()).to_numpy(int)


def with_text(frame):
    """A pipeline's users hold plain text and integers."""
    return frame.astype({name: int if name == "store" else str for name in CATEGORIES})


def train():
    frame, y = table(1)
    numbers, categories = make_pipeline(SimpleImputer(), StandardScaler()), [*CATEGORIES]
    encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    columns = make_column_transformer((numbers, NUMBERS), (encoder, categories))
    histograms = HistGradientBoostingClassifier(max_iter=300, early_stopping=False)
    quiet = {"verbose": False, "allow_writing_files": False, "thread_count": THREADS}
    return {
        "LightGBM": lightgbm.LGBMClassifier(n_estimators=300, **LIGHTGBM).fit(frame, y),
        "XGBoost": xgboost.XGBClassifier(n_estimators=300, **XGBOOST).fit(frame, y),
        "CatBoost": catboost.CatBoostClassifier(300, **quiet).fit(frame[NUMBERS], y),
        "pipeline": make_pipeline(columns, histograms).fit(with_text(frame), y),
        "forest": RandomForestClassifier(n_jobs=THREADS, random_state=0).fit(frame[NUMBERS], y),
        "numbers": lightgbm.LGBMRegressor(n_estimators=300, **LIGHTGBM).fit(frame[FLOATS], y),
        "many LightGBM": lightgbm.LGBMRegressor(n_estimators=5000, **LIGHTGBM).fit(frame, y),
        "many XGBoost": xgboost.XGBRegressor(n_estimators=5000, eta=0.02, **XGBOOST).fit(frame, y),
    }


def scoring(models):
    frame = table(2)[0]
    for case, peer, trained, rows in [
        ("LightGBM", "LightGBM", models["LightGBM"], frame),
        ("XGBoost", "XGBoost", models["XGBoost"], frame),
        ("CatBoost", "CatBoost", models["CatBoost"], frame[NUMBERS]),
        ("A pipeline with encoders", "scikit-learn", models["pipeline"], with_text(frame)),
        ("A random forest of 100 full trees", "scikit-learn", models["forest"], frame[NUMBERS]),
    ]:
        with tw.batch.Predictor(trained, threads=THREADS) as predictor:
            found = predictor.predict(rows).iloc[:, 1:]
            np.testing.assert_allclose(found, trained.predict_proba(rows), atol=1e-5)
            for name, given, calls in ((case, rows, 1), (f"{case}, one row", rows[:1], 10)):
                ways = (partial(way, given) for way in (predictor.predict, trained.predict))
                seconds = interleave(dict(zip("ab", ways, strict=True)), 7, calls, 0.05)
                yield Row(name, peer, *seconds.values())


def contributions(models):
    rows = table(2)[0][:EXPLAINED_ROWS]
    matrix = partial(xgboost.DMatrix, rows, enable_categorical=True)
    for name, theirs in {
        "LightGBM": partial(models["LightGBM"].predict, rows, pred_contrib=True),
        "XGBoost": lambda: models["XGBoost"].get_booster().predict(matrix(), pred_contribs=True),
    }.items():
        model = tw.trees.with_contributions(tw.load(models[name]))
        with tw.batch.Predictor(model, threads=THREADS) as predictor:
            ways = {"ours": partial(predictor.predict, rows), "theirs": theirs}
            np.testing.assert_allclose(ways["ours"]().filter(like="contrib"), theirs(), atol=1e-4)
            yield Row(f"{name}, contributions", name, *interleave(ways, 3).values())


def loading(models):
    """Imports aside. The second figure goes on to a first row's score, with either library."""
    row = table(2)[0][:1]

    def scored(path):
        with tw.batch.Predictor(path, threads=THREADS) as predictor:
            predictor.predict(row)

    for name, suffix, load, predict in [
        ("LightGBM", "txt", lambda x: lightgbm.Booster(model_file=x), lightgbm.Booster.predict),
        (
            "XGBoost",
            "json",
            lambda x: xgboost.Booster(model_file=x),
            xgboost.Booster.inplace_predict,
        ),
        (
            "XGBoost",
            "ubj",
            lambda x: xgboost.Booster(model_file=x),
            xgboost.Booster.inplace_predict,
        ),
    ]:
        trained = models[f"many {name}"]
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, f"model.{suffix}")
            getattr(trained, "booster_", trained).save_model(path)
            ways = {
                "ours": partial(tw.load, path),
                "theirs": partial(load, path),
                "ours, scored": partial(scored, path),
                "theirs, scored": lambda: predict(load(path), row),  # noqa: B023
            }
            with patch.dict(os.environ, TENSORWRIGHT_CACHE_GB="0"):  # Or only the first would load.
                seconds = [*interleave(ways, 5, pause=0.05).values()]
        yield Row(f"Loading 5,000 trees from `.{suffix}`", name, *seconds[:2])
        yield Row("The same, and scoring a first row", name, *seconds[2:])


def converted(models):
    """A converter's file, from an array to an array."""
    types = [("x", FloatTensorType([None, len(FLOATS)]))]
    proto = onnxmltools.convert_lightgbm(models["numbers"], initial_types=types)
    theirs, x = on_onnxruntime(proto.SerializeToString()), table(2)[0][FLOATS].to_numpy("float32")
    with tw.Session(proto) as session:
        for name, rows, calls in (
            ("", np.ascontiguousarray(x), 1),
            (", one row", x[:1].copy(), 200),
        ):
            feeds = {"x": rows}
            np.testing.assert_allclose(*session.run(feeds).values(), theirs(feeds), atol=1e-4)
            ways = {"ours": partial(session.run, feeds), "theirs": partial(theirs, feeds)}
            seconds = interleave(ways, 9, calls, 0.1).values()
            yield Row(f"LightGBM through onnxmltools{name}", "ONNX Runtime", *seconds)


def whole_job(models):
    booster, block = models["LightGBM"].booster_, pa.table(table(2)[0])
    with tempfile.TemporaryDirectory() as name:
        model, source, *results = (
            Path(name, x) for x in ("model.txt", "rows.parquet", "ours.parquet", "theirs.parquet")
        )
        booster.save_model(model)
        pq.write_table(pa.concat_tables([block] * (JOB_ROWS // ROWS)), source)

        def ours():
            results[0].unlink(missing_ok=True)
            command = [sys.executable, "-m", "tensorwright", "batch", model, source, "-o"]
            subprocess.run([*command, results[0]], check=True, capture_output=True)

        def theirs():
            with pq.ParquetWriter(results[1], pa.schema({"p": pa.float64()})) as output:
                for batch in pq.ParquetFile(source).iter_batches():
                    rows = batch.to_pandas().astype(dict.fromkeys(CATEGORIES, "category"))
                    output.write_table(pa.table({"p": booster.predict(rows)}))

        seconds = interleave({"ours": ours, "theirs": theirs}, 1).values()
        found, wanted = (pq.read_table(path).columns[-1][-999:].to_pylist() for path in results)
        np.testing.assert_allclose(np.reshape(found, (999, -1))[:, -1], wanted, atol=1e-9)
    yield Row("`batch` over a million Parquet rows", "a pyarrow loop with LightGBM", *seconds)


PARTS = (scoring, contributions, loading, converted, whole_job)


def main():
    models = train()
    save("trees", [row for part in PARTS for row in part(models)])


if __name__ == "__main__":
    main()
