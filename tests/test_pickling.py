"""Pickled estimators: the versioned state, and the migration of unversioned pickles."""

import copy
import doctest
import inspect
import io
import pickle
import pickletools
import subprocess
import sys
from functools import cache
from pathlib import Path

import cloudpickle
import joblib
import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from pickles.make_fixtures import (
    ESTIMATOR_NAMES,
    FITTED_ROWS,
    REMAINING_ROWS,
    fit_models,
    load_datasets,
    make_test_features,
    select_rows,
)
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.utils.metadata_routing import get_routing_for_object

import gdperf
from gdperf import DivergenceError, GradientDescent, InputError, LeastSquares, summarize

PICKLE_DIRECTORY = Path(__file__).with_name("pickles")
RELEASE_PICKLES = sorted((PICKLE_DIRECTORY / "b3093f2").glob("*.pickle"))
DATASETS = load_datasets()


@cache
def read_fixtures(name):
    return (PICKLE_DIRECTORY / f"{name}.pickle").read_bytes()


def list_fixtures(*names, method=None):
    return [
        pytest.param(name, key, id="-".join([name, *key]))
        for name in names
        for key in pickle.loads(read_fixtures(name))
        if method in (None, key[1])
    ]


def load_fixture(name, key):
    return pickle.loads(read_fixtures(name))[key]


@pytest.fixture(scope="module")
def models():
    return fit_models()


def copy_by_pickle(value):
    return pickle.loads(pickle.dumps(value))


def copy_by_cloudpickle(value):
    return pickle.loads(cloudpickle.dumps(value))


def copy_by_joblib(value):
    joblib.dump(value, file := io.BytesIO())
    return joblib.load(io.BytesIO(file.getvalue()))


def list_globals(value):
    """Return each pickled global as "module name", which protocol 3 stores in one opcode."""
    operations = pickletools.genops(pickle.dumps(value, 3))
    return {argument for opcode, argument, _ in operations if opcode.name == "GLOBAL"}


class StateHolder:
    """Keeps a pickled state as attributes, without decoding it."""


class StateUnpickler(pickle.Unpickler):
    def find_class(self, module, name):
        return StateHolder if module == "gdperf" else super().find_class(module, name)


class LabeledModel(LeastSquares):
    def __init__(self, label="none", alpha=0.0):
        super().__init__(alpha=alpha)
        self.label = label


class ModelWithHandle(LeastSquares):
    def __getstate__(self):
        state = super().__getstate__()
        del state["handle"]
        return state


class ModelWithOwnState(LeastSquares):
    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "handle"}


def test_pickles_have_no_internal_names(models):
    names = {name for name in list_globals(models) if not name.startswith("numpy")}
    assert names == {f"gdperf {name}" for name in ESTIMATOR_NAMES}
    for model in models.values():
        assert not [key for key in model.__getstate__() if key.startswith("_")]


@pytest.mark.parametrize("protocol", range(pickle.HIGHEST_PROTOCOL + 1))
def test_every_protocol_stores_the_public_name(protocol):
    for value in (LeastSquares, LeastSquares(alpha=2.0)):
        data = pickle.dumps(value, protocol)
        assert b"gdperf." not in data
        assert repr(pickle.loads(data)) == repr(value)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_estimator_source_is_available(name):
    estimator_class = getattr(gdperf, name)
    source = inspect.getsource(estimator_class)
    assert f"\nclass {name}(" in source
    assert inspect.getsource(estimator_class.__init__) in source


@pytest.mark.parametrize("name", ["DivergenceError", "InputError", "TooLargeError"])
def test_errors_pickle_under_public_names(name):
    names = list_globals(getattr(gdperf, name)("message"))  # Dask adds a reducer from tblib
    assert [entry for entry in names if entry.startswith("gdperf")] == [f"gdperf.errors {name}"]


def test_divergence_error_keeps_its_losses():
    with pytest.raises(DivergenceError) as exc_info:
        GradientDescent(learning_rate=1e3).fit(*DATASETS["array"])
    loaded = copy_by_pickle(exc_info.value)
    assert (str(loaded), loaded.losses) == (str(exc_info.value), exc_info.value.losses)


@pytest.mark.parametrize(
    "copy_model", [copy_by_pickle, copy_by_cloudpickle, copy_by_joblib, copy.deepcopy, copy.copy]
)
def test_round_trip_keeps_every_attribute(models, copy_model):
    for model in models.values():
        assert_equal(vars(copy_model(model)), vars(model))


def test_version_2_is_written_with_the_stored_keys_and_values(models):
    holders = StateUnpickler(io.BytesIO(read_fixtures("version_2"))).load()
    for key, (loaded, _) in pickle.loads(read_fixtures("version_2")).items():
        expected = vars(holders[key][0])
        assert_equal(loaded.__getstate__(), expected)
        assert models[key].__getstate__()["gdperf_state"].keys() == expected["gdperf_state"].keys()


def test_version_1_fixtures_fill_every_optional_part():
    states = [
        model.__getstate__() for model, _ in pickle.loads(read_fixtures("version_1")).values()
    ]
    streams = [state["gdperf_state"].get("qr_stream") for state in states]
    assert any(stream and stream["products"] for stream in streams)
    assert any(stream and stream["extremes"] for stream in streams)
    assert any(stream and stream["origins"]["features"] for stream in streams)


@pytest.mark.parametrize("name", ["2131615", "b3093f2", "version_1"])
def test_stored_least_squares_keeps_the_exact_goal(name):
    stored = [model for model, _ in pickle.loads(read_fixtures(name)).values()]
    models = [model for model in stored if type(model) is LeastSquares]
    assert {model.get_params()["goal"] for model in models} == {"coefficients"}
    assert {model.n_iter_ for model in models} == {None}


def test_method_history_is_kept(models):
    model = copy_by_pickle(models["LeastSquares", "fit", "sentinel"])
    assert model._method_history == ("rank-revealing qr", ("cholesky",))
    assert model.solver_ == "rank-revealing qr, after cholesky (numpy)"


def test_newer_version_is_rejected():
    state = LeastSquares().__getstate__()
    state["gdperf_state"]["version"] += 1
    with pytest.raises(InputError, match=r"state version 3, .* up to 2\. Upgrade gdperf"):
        LeastSquares().__setstate__(state)


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_unfitted_estimator_stays_unfitted(name):
    model = getattr(gdperf, name)(fit_intercept=False)
    loaded = copy_by_pickle(model)
    assert vars(loaded) == vars(model)
    with pytest.raises(NotFittedError):
        loaded.predict([[1]])


def test_subclass_keeps_its_own_attributes():
    X, y, weights = DATASETS["categories"]
    model = LabeledModel("mine").partial_fit(X, y, weights)
    model.record_facts, model._cache, model.owner = "note", [1], model
    loaded = copy_by_pickle(model)
    assert (type(loaded), loaded.record_facts, loaded._cache) == (LabeledModel, "note", [1])
    assert loaded.owner is loaded
    assert clone(loaded).label == "mine"
    assert_array_equal(loaded.partial_fit(X, y).coef_, model.partial_fit(X, y).coef_)


@pytest.mark.parametrize("Model", [ModelWithHandle, ModelWithOwnState])
def test_subclass_can_override_getstate(Model):
    X, y, _ = DATASETS["integers"]
    model = Model().partial_fit(X, y)
    model.handle = sys.stdout
    assert_array_equal(copy_by_pickle(model).predict(X), model.predict(X))


def test_local_subclass_cloudpickles_without_internal_names():
    class LocalModel(GradientDescent):
        pass

    X, y, _ = DATASETS["array"]
    model = LocalModel(callback=lambda epoch, coefficients, loss: epoch == 2).fit(X, y)
    assert b"gdperf." not in cloudpickle.dumps(model)
    assert copy_by_cloudpickle(model).fit(X, y).n_iter_ == 2


def test_metadata_requests_are_kept():
    with sklearn.config_context(enable_metadata_routing=True):
        model = LeastSquares().set_fit_request(sample_weight="weights").fit(*DATASETS["array"])
        for loaded in (copy_by_pickle(model), clone(copy_by_pickle(model))):
            assert get_routing_for_object(loaded).fit.requests == {"sample_weight": "weights"}


@pytest.mark.parametrize(
    ("name", "key"), list_fixtures("2131615", "b3093f2", "version_1", "version_2")
)
def test_stored_model_supports_the_whole_interface(name, key):
    stored, expected = load_fixture(name, key)
    X, y, weights = select_rows(DATASETS[key[2]], FITTED_ROWS)
    refitted = clone(stored).fit(X, y, weights)
    test_features = make_test_features(DATASETS[key[2]][0])[:5]
    tolerance = 1e-5 if key[2] == "sentinel" else 1e-12  # that dataset is float32
    for model in (stored, copy_by_pickle(stored)):
        assert_allclose(model.predict(test_features), expected, rtol=tolerance, atol=tolerance)
    assert repr(stored).startswith(f"{key[0]}(")
    assert stored.get_params().keys() == getattr(gdperf, key[0])().get_params().keys()
    assert_array_equal(stored.terms_, refitted.terms_)
    if key[0] in ("LeastSquares", "NormalEquation", "GradientDescent") and key[2] == "frame":
        assert stored.score(X, y) == pytest.approx(refitted.score(X, y))
        pd.testing.assert_frame_equal(summarize(stored, X, y), summarize(refitted, X, y))
    assert_array_equal(
        stored.fit(X, y, weights).predict(test_features), refitted.predict(test_features)
    )


@pytest.mark.parametrize(
    ("name", "key"), list_fixtures("b3093f2", "version_1", "version_2", method="partial_fit")
)
def test_stored_stream_resumes(models, name, key):
    stored, _ = load_fixture(name, key)
    batch = select_rows(DATASETS[key[2]], REMAINING_ROWS)
    expected = copy.deepcopy(models[key]).partial_fit(*batch)
    stored.partial_fit(*batch)
    X = make_test_features(DATASETS[key[2]][0])
    if key[0] == "LeastSquares":
        assert_allclose(stored.predict(X), expected.predict(X), rtol=1e-6, atol=1e-6)
    else:  # the version that wrote the fixture may have taken other steps on the earlier batches
        assert stored.score(*batch) == pytest.approx(expected.score(*batch), abs=0.05)


@pytest.mark.parametrize("name", ["LeastSquares", "StochasticGradientDescent"])
def test_unversioned_stream_recovers_its_level_weights(name):
    model, _ = load_fixture("b3093f2", (name, "partial_fit", "categories"))
    X, _, weights = DATASETS["categories"]
    assert_allclose(model.predict(X[:1].assign(p=0, q=0, r=0, town="new")), model.intercept_)
    model.partial_fit(*select_rows(DATASETS["categories"], REMAINING_ROWS))
    unseen_mean = np.average(model.predict(X.assign(town="new")), weights=weights)
    assert unseen_mean == pytest.approx(np.average(model.predict(X), weights=weights))


@pytest.mark.parametrize("path", RELEASE_PICKLES, ids=lambda path: path.stem)
def test_release_pickle_predicts_the_same(path):
    model = pickle.loads(path.read_bytes())
    X, y, _ = DATASETS["categories" if path.stem.endswith("frame") else "array"]
    expected = pd.read_csv(path.with_name("predictions.csv"))[path.stem]
    assert_allclose(model.predict(X[200:220]), expected, atol=1e-12)
    assert vars(type(model)()).keys() <= vars(model).keys()
    if "stream" in path.stem:
        model.partial_fit(X[REMAINING_ROWS], y[REMAINING_ROWS])
        tolerance = 1e-12 if isinstance(model, LeastSquares) else 0.02
        exact_score = LeastSquares().fit(X, y).score(X, y)
        assert model.score(X, y) == pytest.approx(exact_score, abs=tolerance)


def test_unversioned_prediction_goal_keeps_its_tolerance():
    model, state = GradientDescent(), GradientDescent(goal="predictions", tol=1e-9).get_params()
    del state["precondition"]
    model.__setstate__(state)
    assert model.tol == "auto"


def test_unversioned_pickles_load_in_a_new_process():
    code = "import pickle, sys; [pickle.load(open(path, 'rb')).terms_ for path in sys.argv[1:]]"
    # A stream comes first, so that its classes are resolved right after the first import.
    paths = sorted(RELEASE_PICKLES, key=lambda path: "stream" not in path.stem)
    result = subprocess.run([sys.executable, "-c", code, *paths], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("name", ESTIMATOR_NAMES)
def test_docstring_examples(name):
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    for test in doctest.DocTestFinder().find(getattr(gdperf, name), module=False, globs={}):
        runner.run(test)
    assert runner.tries > 0
    assert runner.failures == 0
