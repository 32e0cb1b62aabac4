"""With no level named, every model runs on shares, or is refused with the levels that serve it."""

import re

import numpy as np
import pytest

import unpooled
from consortium import Consortium
from support import clinic, command, divided, error_of, result_of, sample, saved
from unpooled.models.linear.secure import settings
from unpooled.models.plan_file import load_plan
from unpooled.models.registry import FAMILIES

CLASSIFY = {"label": "y", "features": ["age", "bmi"]}
REGRESS = {"label": "bmi", "features": ["age", "pulse"]}
# Each model's estimator, and options that keep its secure training short.
SERVED = {
    "svm": ("SVC", CLASSIFY | {"max_rounds": 5}),
    "svr": ("SVR", REGRESS | {"max_rounds": 5}),
    "one-class": ("OneClassSVM", {"features": ["age", "bmi"], "components": 8, "max_rounds": 5}),
    "logistic": ("LogisticRegression", CLASSIFY),
    "elastic-net": ("ElasticNet", REGRESS),
    "linear": ("LinearRegression", REGRESS),
    "poisson": ("PoissonRegressor", {"label": "age", "features": ["bmi"]}),
    "negative-binomial": ("NegativeBinomialRegressor", {"label": "age", "features": ["bmi"]}),
    "cox": ("CoxPH", {"time": "pulse", "event": "y", "features": ["age"]}),
    "tree": ("C45Classifier", CLASSIFY | {"max_depth": 1}),
    "boosted-classifier": ("GradientBoostingClassifier", CLASSIFY | {"trees": 1, "max_depth": 1}),
    "boosted-regressor": ("GradientBoostingRegressor", REGRESS | {"trees": 1, "max_depth": 1}),
    "describe": (None, {"features": ["age", "ward"]}),
    "kaplan-meier": (None, {"time": "pulse", "event": "y"}),
}
RELAYS = [
    ("perceptron", "Perceptron", CLASSIFY),
    *[
        (model, SERVED[model][0], SERVED[model][1] | {"solver": solver})
        for model in ("svm", "svr", "one-class")
        for solver in ("pegasos", "pegasos-dual")
    ],
]


@pytest.fixture
def frame():
    frame = clinic(120)
    return frame.assign(y=(frame.y == "ill").astype(int))


@pytest.fixture
def files(tmp_path, frame):
    return saved(tmp_path, *divided(frame, 3))


def flags(model, options):
    values = {k: ",".join(v) if isinstance(v, list) else v for k, v in options.items()}
    return ["--model", model, *(f"--{k.replace('_', '-')}={v}" for k, v in values.items())]


def fit(name, options, frame, parties=3, **more):
    options = dict(options)
    label = options.pop("label", None)
    X, y = (frame.drop(columns=label), frame[label]) if label else (frame, None)
    owners = None if parties is None else np.arange(len(frame)) % parties
    return getattr(unpooled, name)(**options, **more).fit(X, y, parties=owners)


def offered(message):
    """The levels that a refusal names. It must say of each what the others then see."""
    found = dict(re.findall(r"(?m)^ +--privacy (\w+): (.*)", message))
    assert all("exact rows" in found[level] for level in found.keys() - {"dp"})
    return list(found)


def test_no_model_is_left_out():
    shipped = {
        n for n, family in FAMILIES.items() if type(family).__module__.startswith("unpooled")
    }
    assert shipped == {*SERVED, "perceptron"}


@pytest.mark.parametrize("model", SERVED)
def test_a_command_a_plan_and_an_estimator_use_secure_computation(tmp_path, frame, files, model):
    name, options = SERVED[model]
    result = result_of("simulate", *files, *flags(model, options))
    assert (result["privacy"], result["engine"]) == ("mpc", "builtin")
    assert "switched" not in result
    plan = load_plan(Consortium(tmp_path, files, *flags(model, options)).plan)
    assert (plan.study.privacy, plan.roles) == ("mpc", ("a", "b", "c"))
    if name is None:
        fitted = unpooled.simulate(dict(zip("abc", files, strict=True)), model=model, **options)
    else:
        fitted = fit(name, options, frame)
    fitted.save(tmp_path / "model.json")
    assert result_of("show", tmp_path / "model.json")["privacy"] == "mpc"


@pytest.mark.parametrize("relay", sample(RELAYS, RELAYS[0]))
def test_so_does_a_relay_in_fewer_rounds(tmp_path, frame, files, relay):
    model, name, options = relay
    options = {key: value for key, value in options.items() if key != "max_rounds"}
    result = result_of("simulate", *files, *flags(model, options))
    assert (result["privacy"], result["rounds"]) == ("mpc", 5)
    assert fit(name, options, frame).n_rounds_ == 5
    for level, rounds in (("mpc", 5), ("basic", 100)):
        (folder := tmp_path / level).mkdir()
        named = ["--privacy", level] * (level != "mpc")
        plan = load_plan(Consortium(folder, files, *flags(model, options), *named).plan)
        assert (plan.study.privacy, plan.study.max_rounds) == (level, rounds)


def test_a_study_file_need_not_name_the_level(tmp_path, files):
    study = tmp_path / "study.toml"
    head = 'format = "unpooled-study"\nversion = 2\n[[analysis]]\nname = "one"\nlabel = "y"\n'
    study.write_text(head + 'model = "logistic"\n')
    assert result_of("simulate", *files, "--study", study)["analyses"]["one"]["privacy"] == "mpc"


def test_one_table_needs_no_level(frame, files):
    assert fit("Perceptron", CLASSIFY, frame, parties=None).n_rounds_ > 0
    assert result_of("simulate", files[0], *flags("perceptron", CLASSIFY))["privacy"] == "basic"


def test_naming_the_usual_solver_changes_nothing(files):
    for model in ("logistic", "poisson"):
        result = result_of("simulate", *files, *flags(model, SERVED[model][1]), "--solver=lbfgs")
        assert (result["privacy"], result["unfinished"]) == ("mpc", False)


@pytest.mark.parametrize(
    ("study", "levels"),
    [
        (flags("svm", CLASSIFY), ["guarded", "basic", "dp"]),
        ([*flags("svm", CLASSIFY), "--where", "age > 30"], ["guarded", "basic"]),
        ([*flags("linear", REGRESS), "--errors", "robust"], ["guarded", "basic"]),
        ([*flags("logistic", CLASSIFY), "--leave-party-out"], ["basic"]),
    ],
)
def test_a_limit_on_memory_names_only_levels_that_work(files, study, levels):
    assert offered(error_of("simulate", *files, *study, "--memory", "1GB")) == levels
    for level in levels:
        budget = ["--dp-epsilon", 50] if level == "dp" else []
        command("simulate", *files, *study, "--memory=1GB", "--privacy", level, *budget)


@pytest.mark.parametrize("most", [30, 100])
def test_too_many_rows_at_one_party_or_in_all(files, monkeypatch, most):
    monkeypatch.setattr(settings, "MAX_STREAMED_ROWS", most)
    message = error_of("simulate", *files, *flags("logistic", CLASSIFY))
    assert f"takes {most} rows at most" in message
    assert offered(message) == ["guarded", "basic", "dp"]


def test_a_table_that_is_too_wide_is_refused_before_anything_leaves(tmp_path):
    wide = clinic(30)[["bmi"]].join([clinic(30, k).pulse.rename(f"x{k}") for k in range(257)])
    three = Consortium(tmp_path, saved(tmp_path, *[wide] * 3), "--model=linear", "--label=bmi")
    assert offered(error_of(*three.arguments("a"))) == ["guarded", "basic"]
    assert not [path for path in three.via.glob("*") if "knock" not in path.name]


def test_flower_and_carried_files_name_the_levels_too(tmp_path, files):
    pytest.importorskip("flwr")
    three = Consortium(tmp_path, files, *flags("linear", REGRESS))
    assert offered(error_of("flower", three.plan, "--out", tmp_path / "app")) == [
        "guarded",
        "basic",
    ]
    assert offered(error_of(*three.arguments("a", "--no-wait"))) == ["guarded", "basic"]


def test_a_helper_needs_no_level(tmp_path, files):
    two = Consortium(tmp_path, files[:2], *flags("svm", CLASSIFY), helper=True)
    plan = load_plan(two.plan)
    assert (plan.study.privacy, plan.study.engine, plan.helper) == ("mpc", "builtin", "h")
