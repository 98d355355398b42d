"""Writes small models, and their answers, with the XGBoost 1.x that runs it."""

import json
from pathlib import Path

import numpy as np
import xgboost

ROWS = np.random.RandomState(0).normal(size=(60, 2)).round(2)
HOLED = np.where(ROWS > 0.8, -999, ROWS)
TARGET = ROWS.sum(axis=1)
CLASSES = np.array(["low", "middle", "high"])[np.digitize(TARGET, [-0.7, 0.7])]
SMALL = {"n_estimators": 2, "max_depth": 1}


def write(name, trained, rows=ROWS[:12]):
    path = Path(__file__).with_name(f"xgboost-{xgboost.__version__}-{name}.json")
    trained.save_model(str(path))
    answers = {"features": rows, "prediction": trained.predict(rows)}
    if hasattr(trained, "predict_proba"):
        answers |= {
            "label": answers.pop("prediction"),
            "probabilities": trained.predict_proba(rows),
        }
    lists = {name: values.tolist() for name, values in answers.items()}
    path.with_suffix(".answers").write_text(json.dumps(lists) + "\n")


if __name__ == "__main__":
    if xgboost.__version__ < "1.3":
        raw = xgboost.XGBRegressor(**SMALL, objective="binary:logitraw")
        write("logitraw", raw.fit(ROWS, TARGET > 0))
    else:
        write("forest", xgboost.XGBRFClassifier(**SMALL).fit(ROWS, CLASSES))
        write("missing", xgboost.XGBRegressor(**SMALL, missing=-999).fit(HOLED, TARGET), HOLED[:12])
