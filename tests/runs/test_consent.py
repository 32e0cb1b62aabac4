"""What a party is told, and can check, before and after it takes part."""

import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest

import support
import unpooled
from consortium import Consortium
from mpc.clear import declarations
from support import DECLARED, GUARDED, clinic, command, divided, error_of, result_of, saved
from unpooled.models.plan_file import load_plan
from unpooled.runs.consent import helper_terms, terms_of
from unpooled.runs.openings import openings_of

LOGISTIC = ["--label", "y", "--model", "logistic", *GUARDED]


def flat(text):
    return " ".join(text.split())


def with_measurement(frame):
    return frame.assign(lab=np.random.default_rng(1).normal(size=len(frame)))


def test_check_and_consent_count_the_rows_in_rare_levels(tmp_path):
    frame = with_measurement(clinic(300)).assign(stent=0)
    frame.loc[:1, "ward"], frame.loc[2:4, "ward"], frame.loc[5:11, "ward"] = "attic", "roof", "yard"
    frame.loc[10:13, "stent"] = 1
    two = Consortium(tmp_path, saved(tmp_path, frame, frame[14:]), *LOGISTIC)
    assert result_of("check", two.files["a"], "--plan", two.plan)["at_risk"] == 14
    assert result_of("check", two.files["b"], "--plan", two.plan)["at_risk"] == 0
    asked = command(
        *[a for a in two.arguments("a") if a != "--yes"], answer="list\nn\n", code=2
    ).stderr
    assert not list(two.via.iterdir())
    assert asked.index("14 of the 300 rows") < asked.index("Take part?")
    for said in map(flat, [asked, command("check", two.files["a"], *LOGISTIC).stdout]):
        assert "14 of the 300 rows" in said
        assert "--privacy mpc" in said
    assert "disclosure control" in flat(asked)
    assert "exact rows, however many parties" in flat(asked)
    assert result_of("check", two.files["a"], *LOGISTIC, "--privacy", "mpc")["at_risk"] is None


def test_check_counts_the_uncommon_rows_of_a_categorical_table(data_dir, tmp_path):
    columns = ["marital", "race", "sex", "relationship"]
    frame = support.adult(data_dir)[:10_000]
    frame = frame[frame.marital != "Married-AF-spouse"]
    (path,) = saved(tmp_path, frame)
    found = result_of("check", path, "--label", "income", "--features", ",".join(columns), *GUARDED)
    assert found["at_risk"] == (frame.groupby(columns).age.transform("size") < 5).sum() > 30


def test_check_lists_only_the_columns_that_are_used(tmp_path):
    (path,) = saved(tmp_path, support.registry(200))
    said = command("check", path, "--label", "y", "--features", "age,bmi").stdout
    assert "lab30" not in said
    assert "and 33 more" in flat(said)


@pytest.mark.parametrize("filled", [2, 4])
def test_cells_of_a_seldom_filled_column_are_in_no_sum_and_all_are_told(tmp_path, filled):
    frame = with_measurement(clinic(300))
    frame.loc[filled:99, "lab"] = np.nan
    study = [*LOGISTIC, "--alpha", 0.1, "--out", tmp_path / "model.json"]
    found = result_of("simulate", *saved(tmp_path, *divided(frame, 3)), *study)
    guarded = unpooled.load(tmp_path / "model.json").coef_
    assert (found["rows"], found["withheld"], found["withheld_cells"]) == (300, 0, filled)
    assert any(f'{filled} cells in "lab"' in text for text in found["warnings"])
    frame.loc[:99, "lab"] = np.nan
    result_of("simulate", *saved(tmp_path, *divided(frame, 3)), *study, "--privacy", "basic")
    np.testing.assert_allclose(guarded, unpooled.load(tmp_path / "model.json").coef_, rtol=1e-9)


def test_a_column_that_every_party_seldom_fills_is_left_out(tmp_path):
    frame = with_measurement(clinic(300))
    frame.loc[frame.index % 100 > 2, "lab"] = np.nan
    found = result_of(
        "simulate",
        *saved(tmp_path, *divided(frame, 3)),
        *LOGISTIC,
        "--intervals",
        "--positive",
        "well",
    )
    assert (found["withheld"], found["withheld_cells"]) == (0, 9)
    assert "lab" not in [estimate["name"] for estimate in found["intervals"]]


def test_the_guard_leaves_the_callers_array_as_it_was():
    X, y = support.problem("logistic")
    X[3:100, 0] = np.nan
    before = X.copy()
    unpooled.LogisticRegression(privacy="guarded").fit(X, y, parties=support.blocks(300, 3))
    np.testing.assert_array_equal(X, before)


def test_a_small_party_is_called_a_party():
    X, y = support.problem("logistic")
    with pytest.raises(unpooled.PrivacyError, match=r"^Party 3 is too small"):
        unpooled.LogisticRegression(privacy="guarded").fit(
            X, y, parties=np.where(np.arange(300) < 6, 3, 1)
        )


def test_every_party_of_a_real_run_learns_how_many_rows_were_withheld(tmp_path):
    frame = clinic(300)
    frame.loc[3, "ward"], frame.loc[205, "y"] = "attic", "stray"
    three = Consortium(tmp_path, saved(tmp_path, *divided(frame, 3)), *LOGISTIC, "--max-rounds", 2)
    three.step_all()
    assert '"withheld": 2' in three.model().decode()
    assert "2 rows" in three.step("b", code=0).stdout


@pytest.mark.parametrize("saving", [str, str.upper, lambda text: text.replace("\n", "\r\n")])
def test_a_key_that_was_swapped_under_its_fingerprint_is_refused(tmp_path, saving):
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *LOGISTIC)
    command("keygen", "b", "--dir", tmp_path / "other")
    true, false = (
        (tmp_path / home / "b.pub").read_text().split('key = "')[1] for home in ("b", "other")
    )
    shown = load_plan(two.plan).members[1].fingerprint
    for path in (two.plan, tmp_path / "b/b.pub"):
        text = path.read_text().replace(true.strip(), false.strip())
        text = text.replace(shown, shown.upper()) if saving is str.upper else saving(text)
        path.write_bytes(text.encode())
    for said in (
        two.step("a", code=2).stderr,
        error_of("check", two.files["a"], "--plan", two.plan),
        error_of("plan", tmp_path / "a/a.pub", tmp_path / "b/b.pub", "--out", tmp_path / "p.toml"),
    ):
        assert "the key of b does not have the fingerprint" in said


def join_once(consortium, frame, **options):
    key = consortium.folder / "a/a.key"
    try:
        return unpooled.join(
            consortium.plan, key=key, data=frame, via=consortium.via, wait=False, **options
        )
    except unpooled.Waiting:
        return None


def test_join_in_python_shows_the_fingerprints(tmp_path, caplog):
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *LOGISTIC)
    with caplog.at_level(logging.WARNING):  # what Python shows with no logging set up
        join_once(two, clinic())
    plan = load_plan(two.plan)
    assert all(own.fingerprint in caplog.text for own in (plan, *plan.members))


def test_named_frames_have_budgets_of_their_own_and_none_is_ever_forgotten(tmp_path):
    study = [*support.DP, *DECLARED, "--max-rounds", 1]
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *study)

    def spend(seed, **options):
        try:
            while not join_once(two, clinic(seed=seed), **options):
                two.step("b", code=(0, 75))
        finally:
            for folder in (two.state("a"), two.state("b"), two.via):
                shutil.rmtree(folder, ignore_errors=True)

    spend(1, dp_cap=1.5)
    with pytest.raises(unpooled.PrivacyError, match="pass name="):
        spend(2)
    spend(2, name="visits", dp_cap=2.5)
    spend(3, name="visits")
    with pytest.raises(unpooled.PrivacyError, match=r"spent epsilon 2 of its cap of 2\.5"):
        spend(3, name="renamed")
    with pytest.raises(unpooled.PrivacyError, match=r"spent epsilon 1 of its cap of 1\.5"):
        spend(1, name="named later")


def test_a_party_on_another_version_is_named_at_once(tmp_path):
    samples = support.SAMPLES
    home = shutil.copytree(samples / "v1", tmp_path / "v1")
    shutil.copytree(samples / "v1-knock", home / "mail")
    own = ["--key", home / "a.key", "--data", home / "a.csv", "--via", home / "mail", "--yes"]
    own += ["--state", home / "new", "--ledger", home / "new.ledger", "--out", home / "new.json"]
    said = error_of("join", home / "mail/plan.toml", *own, code=3)
    assert "b last joined with an older unpooled" in said
    assert "older unpooled" in error_of("join", home / "mail/plan.toml", *own, "--no-wait", code=75)


def test_the_log_of_a_read_only_copy_is_the_log(tmp_path):
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *LOGISTIC)
    for name in "abab":
        two.step(name)
    expected, user = result_of("log", two.state("a")), os.geteuid()
    with tempfile.TemporaryDirectory() as folder:
        copy = shutil.copytree(two.state("a"), Path(folder, "copy"))
        for path in [*copy.iterdir(), copy, copy.parent]:
            path.chmod(0o555)
        os.seteuid(user or 65534)  # root may write anywhere
        try:
            assert result_of("log", copy) == expected
        finally:
            os.seteuid(user)
    assert expected["runs"][0]["envelopes"]


def test_consent_under_mpc_names_what_is_opened_and_no_sum(tmp_path):
    study = [*LOGISTIC, "--privacy", "mpc", "--intervals", "--holdout", 0.2]
    two = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 2)), *study, helper=True)
    arguments = [a for a in two.arguments("a") if a != "--yes"]
    asked = flat(command(*arguments, answer="list\nn\n", code=2).stderr)
    for words in (
        "number of rows here",
        "rounded",
        "standard errors",
        "holdout metrics",
        "collude",
    ):
        assert words in asked
    assert "masked sum" not in asked


def openings_in(consent):
    """The names that a consent lists as opened."""
    return [str(name) for name in declarations() if f"\n- {name}: " in consent]


@pytest.mark.parametrize(
    ("options", "present", "absent"),
    [
        (["--model", "logistic", "--label", "y"], "weights", "standard errors"),
        (["--model", "svm", "--label", "y", "--holdout", 0.2], "gap bound", "fold scores"),
        (["--model", "tree", "--label", "y"], "pruning", "row counts"),
        (["--model", "boosted-regressor", "--label", "bmi"], "magnitudes", "pruning"),
        (["--model", "describe", "--min-count", 7], "baseline table", "weights"),
    ],
)
def test_consent_lists_exactly_what_the_study_can_open(tmp_path, options, present, absent):
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), *options)
    plan = load_plan(three.plan)
    consent = terms_of(plan, "a", "a.csv", None)
    assert set(listed := openings_in(consent)) == set(openings_of(plan.study, 3))
    assert present in listed and absent not in listed
    assert "`" not in consent and "--min-count" not in consent


TWO_ANALYSES = """
format = "unpooled-study"
version = 2

[[analysis]]
name = "baseline"
model = "describe"

[[analysis]]
name = "odds"
model = "logistic"
formula = "y ~ age"
positive = ["ill"]
"""


def test_consent_to_a_study_file_says_which_analysis_opens_what(tmp_path):
    (study_file := tmp_path / "study.toml").write_text(TWO_ANALYSES)
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), "--study", study_file)
    plan = load_plan(three.plan)
    shared, *added = re.split("\nFor (?:baseline|odds):", terms_of(plan, "a", "a.csv", None))
    assert set(openings_in(shared)) == {"rows left out", "unit checks", "refusal"}
    for part, study in zip(added, plan.study_file.analyses.values(), strict=True):
        assert sorted(openings_in(shared) + openings_in(part)) == sorted(openings_of(study, 3))


def test_consent_lists_no_opening_where_nothing_is_computed_in_secret(tmp_path):
    three = Consortium(tmp_path, saved(tmp_path, *divided(clinic(), 3)), *LOGISTIC)
    assert "opened" not in terms_of(load_plan(three.plan), "a", "a.csv", None)


def test_consent_states_the_check_and_shows_first_that_it_is_off(tmp_path):
    said = {}
    for fewest in (5, 1):
        (folder := tmp_path / str(fewest)).mkdir()
        files = saved(folder, *divided(clinic(), 2))
        two = Consortium(folder, files, "--label", "y", "--min-count", fewest, helper=True)
        plan = load_plan(two.plan)
        said[fewest] = [terms_of(plan, "a", "a.csv", None), helper_terms(plan)]
    assert all("rests on 1 to 4 of those" in flat(text) and "OFF" not in text for text in said[5])
    assert all(text.startswith("Warning  THE DISCLOSURE CHECK IS OFF") for text in said[1])


@pytest.mark.parametrize("model", ["logistic", "tree", "boosted-classifier"])
def test_a_helper_is_told_of_all_that_steers_and_of_nothing_else(tmp_path, model):
    files = saved(tmp_path, *divided(clinic(), 2))
    plan = load_plan(
        Consortium(tmp_path, files, "--label", "y", "--model", model, helper=True).plan
    )
    listed = set(openings_in(helper_terms(plan)))
    assert listed == {own for own in openings_of(plan.study, 2) if own.steers}
    assert ("splits" in listed) == (model != "logistic")
    assert not listed & {"weights", "leaves"}
