import re
from html.parser import HTMLParser

import numpy as np
import pytest

from support import DECLARED, DP, GUARDED, clinic, command, divided, result_of, saved
from survival_tables import trial

HOSTILE = '<script>alert(1)</script><img src=x onerror="alert(2)">'
DOLLARS = "$x^{2$ & '; DROP TABLE t; --"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = [], [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def report_of(tmp_path, frames, *arguments):
    command(*arguments, *saved(tmp_path, *frames), "--report", tmp_path / "report.html")
    return Page(tmp_path / "report.html")


@pytest.mark.parametrize("arguments", [["simulate"], ["audit"], ["compare", "--seeds", 2]])
def test_a_report_is_self_contained_and_names_stay_text(tmp_path, arguments):
    frame = (
        clinic().rename(columns={"age": HOSTILE}).replace({"east": DOLLARS, "ill": "</table><b>"})
    )
    page = report_of(
        tmp_path, divided(frame, 3), *arguments, "--label", "y", "--privacy", "guarded"
    )
    assert not {"script", "img", "link", "iframe", "b"} & set(page.tags)
    links = [value for name, value in page.attributes if name.endswith(("href", "src"))]
    assert all(value.startswith("#") for value in links)
    assert not [name for name, _ in page.attributes if name.startswith("on")]
    for text in (HOSTILE, f"ward={DOLLARS}", "Convergence", "ROC curve", "What left b", "Methods"):
        assert text in page.text
    assert page.tags.count("svg") >= 3


@pytest.mark.parametrize(
    ("options", "said", "unsaid"),
    [
        (
            ["--label", "y", "--privacy", "basic"],
            "rows can often be inferred.*converged in.*duality bound",
            "guard|held out",
        ),
        (
            ["--label", "y", "--solver", "pegasos"],
            "Pegasos relay.*not a formal guarantee",
            "L-BFGS|converged",
        ),
        (
            ["--label", "bmi", "--model", "elastic-net", "--intervals", "--holdout", 0.25],
            "unpenalised linear.*t intervals.*25% of",
            "duality|alpha",
        ),
        (
            ["--label", "ward", "--model", "logistic", "--cv", 2, "--privacy", "basic"],
            "multinomial.*2-fold",
            "intervals",
        ),
        (
            [
                "--label",
                "y",
                "--model",
                "logistic",
                "--privacy",
                "mpc",
                "--intervals",
                "--positive",
                "well",
            ],
            "inverted in secret.*secret shares.*built-in engine.*colluded",
            "masked sums|SPU|fixed in advance|guard|standardised",
        ),
        (["--model", "one-class", "--components", 30], "nu = 0.5.*30 random Fourier", "alpha"),
        (
            [*DP, *DECLARED],
            r"about .* rows.*\(1, 1e-05\)-differential.*fixed in advance",
            "converged|guard",
        ),
    ],
)
def test_the_methods_paragraph_is_true_of_the_run(tmp_path, options, said, unsaid):
    methods = report_of(tmp_path, divided(clinic(), 3), "simulate", *GUARDED, *options).text.split(
        "Methods"
    )[-1]
    methods = methods.split("What was sent")[0]
    assert re.search(said, methods), methods
    assert not re.search(unsaid, methods), methods


def test_an_audits_report_holds_no_recovered_row(tmp_path):
    frame = clinic()
    frame.loc[3, ["ward", "pulse"]] = "attic", 71.234
    options = [
        "--label",
        "y",
        "--model",
        "logistic",
        "--privacy",
        "basic",
        "--min-count",
        1,
        "--show-rows",
    ]
    result = result_of(
        "audit", *saved(tmp_path, *divided(frame, 2)), *options, "--report", tmp_path / "r.html"
    )
    assert result["recovered"][0]["values"]["pulse"] == 71.234
    assert "71.234" not in Page(tmp_path / "r.html").text


@pytest.mark.parametrize(("min_count", "is_rounded"), [(5, True), (1, False)])
def test_the_gap_bound_is_said_to_hold_before_any_rounding(tmp_path, min_count, is_rounded):
    frames = divided(clinic()[["age", "bmi", "y"]], 3)
    text = report_of(tmp_path, frames, "simulate", "--label", "y", "--min-count", min_count).text
    assert "By a duality bound" in text
    assert ("before the weights are rounded" in text) == is_rounded


SURVIVAL = ["--time", "time", "--event", "event"]


def test_curves_stand_over_their_numbers_at_risk_and_names_stay_text(tmp_path):
    frame = trial().assign(arm=lambda f: np.where(f.arm == "a", "<b>_$x^{2$", "other"))
    study = ["--model", "kaplan-meier", *SURVIVAL, "--by", "arm", "--times", "100,300"]
    page = report_of(tmp_path, divided(frame, 3), "simulate", *study)
    drawing = re.search(r"(?s)<svg.*</svg>", (tmp_path / "report.html").read_text("utf-8"))[0]
    rows = frame[frame.arm == "other"]
    for count in (len(rows), (rows.time > 300).sum() + (rows.event[rows.time == 300] == 0).sum()):
        assert f">{count}</text>" in drawing
    assert "Number at risk" in drawing and "b" not in page.tags
    assert all(words in page.text for words in ("<b>_$x^{2$", "log-rank", "Greenwood"))


def test_curves_with_no_point_leave_a_report_with_no_plot(tmp_path):
    study = ["--model", "kaplan-meier", *SURVIVAL, "--times", 5000]
    page = report_of(tmp_path, divided(trial(), 3), "simulate", *study)
    assert "svg" not in page.tags and "left out at 5000" in page.text


def test_subgroups_and_a_spline_have_their_plots(tmp_path):
    formula = "arm + cr(age, knots=[50, 60, 70])"
    study = ["--model", "cox", *SURVIVAL, "--formula", formula, "--subgroups", "party"]
    page = report_of(tmp_path, divided(trial(450), 3), "simulate", *study)
    for words in ("Subgroup plot", "interaction: p =", "I² ", "hazard ratio, against 60"):
        assert words in page.text
    assert page.tags.count("svg") == 3
