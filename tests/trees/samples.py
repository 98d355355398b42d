"""Small models whose files are in `files/`, where they seed the fuzzer.

`python -m tests.trees.samples` writes them again.
"""

import json
from pathlib import Path

import catboost
import lightgbm
import xgboost

from tests.trees.frames import classes_of, customers

FOLDER = Path(__file__).with_name("files")


def main():
    frame, target = customers(0)
    frame, classes = frame[["city", "store", "spent"]], classes_of(target, 3)
    options = {"num_leaves": 4, "n_estimators": 2, "verbose": -1, "min_data_per_group": 5}
    for name, linear in (("lightgbm.txt", False), ("lightgbm-linear.txt", True)):
        trained = lightgbm.LGBMRegressor(**options, linear_tree=linear).fit(frame, target)
        trained.booster_.save_model(FOLDER / name)
    trained = xgboost.XGBClassifier(n_estimators=1, max_depth=2, enable_categorical=True)
    for name in ("xgboost.json", "xgboost.ubj"):
        trained.fit(frame, classes).save_model(FOLDER / name)
    pool = catboost.Pool(frame[["city", "spent"]].fillna({"city": "Zug"}), classes, ["city"])
    for name, policy in (("catboost.json", "SymmetricTree"), ("catboost-nested.json", "Lossguide")):
        options = {"depth": 2, "one_hot_max_size": 9, "grow_policy": policy, "verbose": False}
        trained = catboost.CatBoostClassifier(3, **options, allow_writing_files=False).fit(pool)
        trained.save_model(FOLDER / name, format="json", pool=pool)
        document = json.loads((FOLDER / name).read_text())
        about = document["model_info"]  # Most of it describes the machine and the run.
        loss = {"loss_function": about["params"]["loss_function"]}
        document["model_info"] = {"class_params": about["class_params"], "params": loss}
        (FOLDER / name).write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main()
