"""Awkward frames, and a comparison with each library's own answers."""

import numpy as np
import onnxruntime
import pandas as pd

import tensorwright as tw

CITIES = ["Paris", "oslo", "New York", "Lima", "10", "Zug"]


def customers(seed, rows=400, *, text="category", holes=True):
    """Categories in any order, a timestamp, large ids, a Boolean, zeros and NaN, and a target."""
    random = np.random.default_rng(seed)

    def holed(values):
        return pd.Series(values).mask(random.random(rows) < 0.1 * holes)

    frame = pd.DataFrame(
        {
            "age": holed(random.normal(40, 12, rows)),
            "city": holed(random.choice(CITIES, rows)),
            "spent": holed(random.normal(size=rows).round(1) * (random.random(rows) < 0.6)),
            "store": random.integers(0, 40, rows) * 7 - 21,
            "joined": 1.7e9 + random.integers(0, 3000, rows) / 4,
            "account": 10**15 + random.integers(0, 1000, rows),
            "member": random.random(rows) < 0.4,
        }
    )
    target = (
        np.sin(frame.age.fillna(0) / 6)
        + frame.city.isin(["oslo", "Zug"]) * 1.5
        + frame.city.isna()
        + (frame.spent == 0) * frame.member * 2
        + frame.spent.fillna(-2) / 2
        + (frame.store % 3 == 0)
        + (frame.joined % 300 > 150)
        + (frame.account % 1000 > 400)
        + random.normal(size=rows) / 5
    ).to_numpy(float)
    if text == "category":
        frame["city"] = pd.Categorical(frame.city, random.permutation(CITIES))
        frame["store"] = pd.Categorical(frame.store, random.permutation(np.arange(40) * 7 - 21))
    return frame, target


def classes_of(target, count):
    return np.digitize(target, np.quantile(target, np.arange(1, count) / count))


def feeds_of(model, rows):
    """The rows as a user of `Session.run` or of plain ONNX Runtime would give them."""
    if [*model.signature.inputs] == ["features"]:
        return {"features": np.asarray(rows, model.signature.inputs["features"].dtype.numpy)}
    return {
        name: rows[name].astype(object).fillna("").to_numpy()
        if field.dtype is tw.String
        else rows[name].astype(field.dtype.numpy).to_numpy()
        for name, field in model.signature.inputs.items()
    }


def outputs_of(model, rows):
    """Our outputs, which are the same bits for a row alone, and those of plain ONNX Runtime."""
    feeds = feeds_of(model, rows)
    with tw.Session(model) as session:
        found = {name: x.numpy() for name, x in session.run(feeds).items()}
        for count in (0, 1, 9) if session.backend[0].engine == "fused" else ():
            few = session.run({name: x[len(x) - count :] for name, x in feeds.items()})
            for name, whole in found.items():
                np.testing.assert_array_equal(few[name].numpy(), whole[len(whole) - count :])
    if "contributions" not in found:
        plain = onnxruntime.InferenceSession(model.to_bytes()).run([*found], feeds)
        for (name, ours), theirs in zip(found.items(), plain, strict=True):
            if name == "label":
                assert (ours == theirs).mean() > 0.99
            else:
                np.testing.assert_allclose(theirs, ours, 1e-9, 1e-9)
    return found


def agrees(trained, rows, source=None, tolerance=1e-9):
    """Check a scikit-learn style object, or the file that it saved."""
    model = tw.load(trained if source is None else source)
    found = outputs_of(model, rows)
    if "prediction" in found:
        np.testing.assert_allclose(found["prediction"], trained.predict(rows), tolerance, tolerance)
        return model
    if hasattr(trained, "predict_proba"):
        wanted = trained.predict_proba(rows)
        np.testing.assert_allclose(found["probabilities"], wanted, tolerance, tolerance)
    labels = np.reshape(trained.predict(rows), found["label"].shape)
    assert found["label"].tolist() == labels.tolist()
    return model
