"""Fuzz the readers of LightGBM's, XGBoost's and CatBoost's files with atheris.

Usage: $(scripts/environment.sh fuzz) -m fuzz.trees -max_total_time=600
The corpus and any failing input are kept in build/fuzz/.
"""

import shutil
import sys
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["tensorwright._sources.trees"]):
    from tensorwright._sources.trees import catboost, lightgbm, ubjson, xgboost  # noqa: F401

from fuzz.targets import TREE_FILES, check_trees

FOLDER = Path("build/fuzz")


def main():
    corpus = FOLDER / "trees"
    corpus.mkdir(parents=True, exist_ok=True)
    for path in TREE_FILES:
        shutil.copy(path, corpus)
    atheris.Setup([*sys.argv, f"-artifact_prefix={FOLDER}/", str(corpus)], check_trees)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
