"""scikit-learn's models and pipelines, against their own `predict`."""

import lightgbm
import numpy as np
import pytest
import xgboost
from sklearn import ensemble, linear_model, preprocessing, svm, tree
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.feature_selection import VarianceThreshold
from sklearn.impute import SimpleImputer
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

import tensorwright as tw
from tests.trees.frames import agrees, classes_of, customers, feeds_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
FRAME, TARGET = customers(0, text="str")
FRESH = customers(1, text="str")[0]
NUMBERS, CATEGORIES = ["age", "spent", "joined", "account"], ["city", "store", "member"]
FEW = {"n_estimators": 4, "random_state": 0}
LIGHTGBM = lightgbm.LGBMClassifier(**FEW, n_jobs=1, verbose=-1, min_child_samples=3)
XGBOOST = xgboost.XGBRegressor(**FEW, n_jobs=1)


def fitted(estimator, rows, classes=2):
    target = classes_of(TARGET, classes) if is_classifier(estimator) else np.abs(TARGET)
    return clone(estimator).fit(rows, target)


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (tree.DecisionTreeClassifier(random_state=0), 3),
        (tree.ExtraTreeRegressor(random_state=0), 0),
        (ensemble.RandomForestClassifier(**FEW), 2),
        (ensemble.RandomForestClassifier(**FEW, min_samples_leaf=5, class_weight="balanced"), 4),
        (ensemble.ExtraTreesRegressor(**FEW), 0),
        (ensemble.HistGradientBoostingRegressor(loss="poisson", max_iter=4), 0),
        (ensemble.HistGradientBoostingClassifier(max_iter=4), 3),
    ],
    ids=str,
)
def test_trees_that_take_missing_values(estimator, classes):
    agrees(fitted(estimator, FRAME[NUMBERS], classes), FRESH[NUMBERS])


@pytest.mark.parametrize(
    ("estimator", "classes"),
    [
        (ensemble.GradientBoostingRegressor(**FEW, loss="huber"), 0),
        (ensemble.GradientBoostingClassifier(**FEW, loss="exponential"), 2),
        (ensemble.GradientBoostingClassifier(**FEW, init="zero"), 3),
        (linear_model.LinearRegression(fit_intercept=False), 0),
        (linear_model.PoissonRegressor(), 0),
        (linear_model.LogisticRegression(), 2),
        (linear_model.LogisticRegression(), 3),
        (linear_model.SGDClassifier("log_loss", random_state=0), 3),
        (linear_model.SGDClassifier("modified_huber", random_state=0), 3),
        (linear_model.RidgeClassifier(), 3),
        (svm.LinearSVC(), 2),
    ],
    ids=str,
)
def test_models_that_refuse_missing_values(estimator, classes):
    x = FRAME[["age", "spent"]].to_numpy() / 10
    model = agrees(fitted(estimator, np.nan_to_num(x), classes), np.nan_to_num(x[::-1] * 1.1))
    with (
        tw.Session(model) as session,
        pytest.raises(tw.InputError, match="no rule for a missing"),
    ):
        session.run({"features": x})


def test_many_targets_and_a_search():
    targets = np.c_[TARGET, TARGET**2]
    agrees(ensemble.RandomForestRegressor(**FEW).fit(FRAME[NUMBERS], targets), FRESH[NUMBERS])
    search = GridSearchCV(tree.DecisionTreeRegressor(), {"max_depth": [1, 3]}, cv=2)
    agrees(search.fit(FRAME[NUMBERS], TARGET), FRESH[NUMBERS])


def test_histogram_boosting_with_categories():
    trained = fitted(ensemble.HistGradientBoostingClassifier(max_iter=5), customers(0)[0])
    rows = customers(1)[0]
    agrees(trained, rows.assign(city=rows.city.cat.rename_categories({"oslo": "Bergen"})))


FRONTS = {
    "usual": (
        [SimpleImputer(add_indicator=True), StandardScaler()],
        [SimpleImputer(strategy="most_frequent"), OneHotEncoder(handle_unknown="ignore")],
    ),
    "infrequent": (
        [SimpleImputer(strategy="median"), preprocessing.MinMaxScaler(clip=True)],
        [
            OneHotEncoder(
                drop="first",
                min_frequency=9,
                handle_unknown="infrequent_if_exist",
                sparse_output=False,
            ),
            StandardScaler(),
        ],
    ),
    "ordinal": (
        [preprocessing.RobustScaler(), SimpleImputer(strategy="constant"), VarianceThreshold()],
        [
            OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1),
            SimpleImputer(),
            preprocessing.MaxAbsScaler(),
        ],
    ),
    "target": (
        [
            SimpleImputer(),
            SimpleImputer(missing_values=0.0),
            StandardScaler(),
            preprocessing.Binarizer(),
        ],
        [preprocessing.TargetEncoder()],
    ),
}


def pipeline(front, estimator, **options):
    numbers, categories = (make_pipeline(*steps) for steps in FRONTS[front])
    columns = make_column_transformer((numbers, NUMBERS), (categories, CATEGORIES), **options)
    return make_pipeline(columns, estimator)


@pytest.mark.parametrize(
    "estimator",
    [
        LIGHTGBM,
        XGBOOST,
        ensemble.GradientBoostingRegressor(**FEW),
        linear_model.LogisticRegression(),
    ],
    ids=lambda x: type(x).__name__,
)
@pytest.mark.parametrize(
    "front", [pytest.param(x, marks=[pytest.mark.slow] * (x != "usual")) for x in FRONTS]
)
def test_pipelines(front, estimator):
    rows = FRESH.replace({"city": {"Lima": "Bergen"}, "store": {0: 1}})
    trained = fitted(pipeline(front, estimator), FRAME, 3)
    agrees(trained, rows, tolerance=2e-6 if estimator is XGBOOST else 1e-9)
    agrees(trained, FRAME, tolerance=2e-6 if estimator is XGBOOST else 1e-9)


def test_xgboost_takes_the_zeros_of_a_sparse_matrix_for_missing():
    columns = make_column_transformer(
        (OneHotEncoder(), ["city", "store"]), remainder="passthrough", sparse_threshold=1
    )
    agrees(fitted(make_pipeline(columns, XGBOOST), FRAME), FRESH, tolerance=2e-6)


def test_a_category_passed_through_to_lightgbm_and_dropped_columns():
    columns = make_column_transformer((StandardScaler(), ["age"]), ("passthrough", ["city"]))
    trained = fitted(
        make_pipeline(columns.set_output(transform="pandas"), LIGHTGBM), customers(0)[0]
    )
    assert [*agrees(trained, customers(1)[0]).signature.inputs] == ["age", "city"]


@pytest.mark.parametrize("blank", ["", None])
def test_an_empty_cell_is_whichever_spelling_the_encoder_saw(blank):
    rows = FRAME[["city"]].astype(object).where(FRAME[["city"]].notna(), blank)
    agrees(fitted(make_pipeline(OneHotEncoder(), tree.DecisionTreeRegressor()), rows), rows)
    rows.loc[0, "city"] = np.nan
    with pytest.raises(tw.ModelError, match="Spell missing values in one way"):
        tw.load(fitted(make_pipeline(OneHotEncoder(), tree.DecisionTreeRegressor()), rows))


@pytest.mark.parametrize("estimator", [tree.DecisionTreeRegressor(), linear_model.Ridge()])
def test_an_encoder_that_refuses_unknown_categories_still_does(estimator):
    model = tw.load(fitted(make_pipeline(OneHotEncoder(), estimator), FRAME[["city"]]))
    with tw.Session(model) as session, pytest.raises(tw.InputError, match="got 'Bergen'"):
        session.run(feeds_of(model, FRAME.replace({"city": {"Lima": "Bergen"}})))


class OwnScaler(StandardScaler):
    pass


@pytest.mark.parametrize(
    ("estimator", "cause"),
    [
        (make_pipeline(PCA(), XGBOOST), "The step PCA is not supported"),
        (make_pipeline(StandardScaler(), OwnScaler(), XGBOOST), "The step OwnScaler"),
        (make_pipeline(preprocessing.FunctionTransformer(np.abs), XGBOOST), r"\(absolute\) runs"),
        (svm.SVR(), "SVR is not supported"),
        (ensemble.GradientBoostingRegressor(**FEW, init=linear_model.Ridge()), "its own, Ridge"),
        (StandardScaler(), "not one trained model"),
    ],
)
def test_what_cannot_be_matched_is_refused_by_name(estimator, cause):
    with pytest.raises(tw.ModelError, match=cause):
        tw.load(fitted(estimator, FRAME[["joined"]]))


@pytest.mark.parametrize("estimator", [LIGHTGBM, XGBOOST, linear_model.Ridge()])
def test_a_model_that_is_not_trained(estimator):
    with pytest.raises(tw.ModelError, match="not trained"):
        tw.load(estimator)
