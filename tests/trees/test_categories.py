"""Long columns of categories, which are looked up by identity or in tables."""

import lightgbm
import numpy as np
import pandas as pd
import pytest

from tensorwright._base.repeats import map_distinct
from tests.trees.frames import agrees


@pytest.mark.parametrize("count", [3, 9000])
def test_mapping_distinct_objects_gives_each_element_its_own_result(count):
    words = np.array([f"word {at}" for at in range(count)], object)
    texts = np.random.default_rng(0).choice(words, (3000, 4))[::-1, ::2]
    found = map_distinct(lambda x: np.array([text.upper() for text in x], object), texts)
    assert found.tolist() == [[text.upper() for text in row] for row in texts]


@pytest.mark.parametrize("spell", [lambda x: f"store {x}", lambda x: x * 3, lambda x: x / 4 - 9])
def test_more_categories_than_a_byte_counts(spell):
    random = np.random.default_rng(0)
    codes, effects = random.integers(0, 300, 3000), random.normal(size=300)
    frame = pd.DataFrame({"store": pd.Categorical([*map(spell, codes.tolist())])})
    options = {"min_data_per_group": 2, "cat_smooth": 1, "max_cat_threshold": 150, "max_bin": 400}
    trained = lightgbm.LGBMClassifier(n_estimators=4, n_jobs=1, verbose=-1, **options)
    trained.fit(frame, np.where(effects[codes] > random.normal(size=3000), "yes", "no"))
    others = [spell(x) if x % 7 else np.nan for x in range(-5, 1500)]
    agrees(trained, pd.DataFrame({"store": pd.Categorical(others)}))
