"""Tree ensembles, untuned, beside ONNX Runtime and each library's own `predict`."""

import inspect
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import lightgbm
import numpy as np
import onnxmltools
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import skl2onnx
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import tensorwright as tw
from benchmarks.harness import Row, interleave, peak_megabytes, save
from benchmarks.peers import THREADS, on_onnxruntime

ROWS, FEATURES, JOB_ROWS = 20_000, 30, 5_000_000
TYPES = [("x", FloatTensorType([None, FEATURES]))]
RANDOM = np.random.default_rng(0)
DIRECTION = RANDOM.normal(size=FEATURES) / 3


def table(rows=ROWS):
    x = RANDOM.standard_normal((rows, FEATURES), np.float32)
    y = np.sin(x @ DIRECTION) + x[:, 0] * x[:, 1] + RANDOM.normal(size=rows) / 5
    x[RANDOM.random(x.shape, np.float32) < 0.05] = np.nan
    return x, y


def compare(case, proto, feeds, predict, library):
    theirs, one = on_onnxruntime(proto.SerializeToString()), {k: x[:1] for k, x in feeds.items()}
    with tw.Session(proto) as session:
        [found] = session.run(feeds).values()
        np.testing.assert_allclose(found, theirs(feeds), atol=1e-4)
        ways = {"ours": partial(session.run, feeds), "ONNX Runtime": partial(theirs, feeds)}
        many = interleave({**ways, library: predict}, 9, pause=0.1)
        few = interleave(
            {"ours": partial(session.run, one), "theirs": partial(theirs, one)}, 15, 200, 0.1
        )
    ours = many.pop("ours")
    for peer, seconds in many.items():
        yield Row(case, peer, ours, seconds)
    yield Row(f"{case}, one row", "ONNX Runtime", *few.values())


def pipeline(x, y, fresh):
    def framed(values):
        frame = pd.DataFrame(values[:, 3:], columns=[f"x{at}" for at in range(3, FEATURES)])
        codes = np.nan_to_num(values[:, :3] * 2).clip(-3, 3).astype(np.int64)
        return frame.assign(**{f"kind{at}": codes[:, at] for at in range(3)})

    train, frame = framed(x), framed(fresh)
    columns = make_column_transformer(
        (make_pipeline(SimpleImputer(), StandardScaler()), [*train.columns[:-3]]),
        (OneHotEncoder(sparse_output=False), [*train.columns[-3:]]),
    )
    trees = GradientBoostingRegressor(n_estimators=300, max_depth=5, max_features=4, random_state=0)
    fitted = make_pipeline(columns, trees).fit(train[:5000], y[:5000])
    feeds = {name: frame[[name]].to_numpy() for name in frame}
    proto = skl2onnx.to_onnx(fitted, frame[:1])
    return compare(
        "A pipeline of 300 trees", proto, feeds, partial(fitted.predict, frame), "scikit-learn"
    )


def open_ours(path, warm):
    import tensorwright

    tensorwright.Session(warm)
    return lambda: tensorwright.Session(path)


def open_theirs(path, warm):
    import onnxruntime

    onnxruntime.InferenceSession(warm)
    return lambda: onnxruntime.InferenceSession(path)


def opening(path, warm):
    """Imports aside: each process first opens a small ensemble."""

    def measure(way):
        script = f"""import time; from pathlib import Path
{inspect.getsource(way)}
{inspect.getsource(peak_megabytes)}
open_it = {way.__name__}({str(path)!r}, {str(warm)!r})
before, start = peak_megabytes(), time.perf_counter()
open_it()
print(time.perf_counter() - start, peak_megabytes() - before)"""
        return [float(x) for x in subprocess.check_output([sys.executable, "-c", script]).split()]

    runs = np.array([[measure(way) for way in (open_ours, open_theirs)] for _ in range(3)])
    seconds, memory = np.median(runs, axis=0).T.tolist()
    yield Row("Opening 5,000 trees", "ONNX Runtime", *seconds)
    yield Row("Opening 5,000 trees: memory", "ONNX Runtime", *memory, "MB")


def whole_job(booster, model, folder):
    names, source = [f"x{at:02}" for at in range(FEATURES)], folder / "rows.parquet"
    block = pa.table(list(table(JOB_ROWS // 10)[0].T), names)
    with pq.ParquetWriter(source, block.schema) as writer:
        for _ in range(10):
            writer.write_table(block)

    def ours():
        (folder / "ours.parquet").unlink(missing_ok=True)
        command = ["batch", model, source, "--input", "x=x*", "-o", folder / "ours.parquet"]
        subprocess.run(
            [sys.executable, "-m", "tensorwright", *command], check=True, capture_output=True
        )

    def theirs():
        with pq.ParquetWriter(folder / "theirs.parquet", pa.schema({"y": pa.float64()})) as output:
            for batch in pq.ParquetFile(source).iter_batches():
                output.write_table(pa.table({"y": booster.predict(np.column_stack(batch.columns))}))

    def timed(way):
        start = time.perf_counter()
        way()
        return time.perf_counter() - start

    before, loop, after = map(timed, (ours, theirs, ours))
    found, wanted = (pq.read_table(folder / f"{x}.parquet").column(0) for x in ("ours", "theirs"))
    np.testing.assert_allclose(np.ravel(found[-999:].to_pylist()), wanted[-999:], atol=1e-4)
    peer = "a pyarrow loop with LightGBM"
    return Row("`batch` over 5 million Parquet rows", peer, statistics.mean([before, after]), loop)


def main():
    (x, y), (fresh, _) = table(), table()
    boosted = lightgbm.LGBMRegressor(n_estimators=300, n_jobs=THREADS, verbose=-1).fit(x, y)
    extreme = xgboost.XGBRegressor(n_estimators=300, n_jobs=THREADS).fit(x, y)
    forest = RandomForestRegressor(max_features=4, n_jobs=THREADS, random_state=0).fit(x, y)
    many = lightgbm.LGBMRegressor(n_estimators=5000, n_jobs=THREADS, verbose=-1).fit(x, y)
    small = onnxmltools.convert_lightgbm(boosted, initial_types=TYPES)
    rows = []
    for case, proto, model, library in [
        ("LightGBM, 300 trees", small, boosted, "LightGBM"),
        (
            "XGBoost, 300 trees",
            onnxmltools.convert_xgboost(extreme, initial_types=TYPES),
            extreme,
            "XGBoost",
        ),
        (
            "A random forest, 100 full trees",
            skl2onnx.to_onnx(forest, x[:1]),
            forest,
            "scikit-learn",
        ),
    ]:
        feeds = {proto.graph.input[0].name: fresh}
        rows += compare(case, proto, feeds, partial(model.predict, fresh), library)
    rows += pipeline(x, y, fresh)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "small.onnx").write_bytes(small.SerializeToString())
        large = onnxmltools.convert_lightgbm(many, initial_types=TYPES)
        (folder / "large.onnx").write_bytes(large.SerializeToString())
        tiny = lightgbm.LGBMRegressor(n_estimators=2, verbose=-1).fit(x, y)
        tiny = onnxmltools.convert_lightgbm(tiny, initial_types=TYPES)
        (folder / "tiny.onnx").write_bytes(tiny.SerializeToString())
        rows += opening(folder / "large.onnx", folder / "tiny.onnx")
        rows.append(whole_job(boosted.booster_, folder / "small.onnx", folder))
    save("trees", rows)


if __name__ == "__main__":
    main()
