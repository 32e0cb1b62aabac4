"""The report reads like a paper, and what it says is true of the run."""

import re
from html import unescape

import pandas as pd
import pytest

from support import command, error_of
from unpooled.models.predictor import ResultTable
from unpooled.report import html, pages
from unpooled.runs.result import Failed, StudyResult

COLUMNS = """
format = "unpooled-study"
version = 2
title = "A <i>trial</i>"
{top}
[columns]
arm = {{ kind = "category", levels = ["placebo", "drug"], label = "Treatment <b>" }}
age = {{ kind = "number", range = [18, 110], label = "Age", unit = "years" }}
sex = {{ kind = "category", levels = ["female", "male"], label = "Sex" }}
died = {{ kind = "category", levels = ["no", "yes"], label = "Death" }}
"""
BASELINE = '[[analysis]]\nname = "baseline"\nmodel = "describe"\nfeatures = ["age"]\nby = "arm"\n'
PRIMARY = """[[analysis]]
name = "primary"
model = "logistic"
formula = "died ~ arm + age"
where = "age >= 50"
"""


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trial")
    assert "made up" in command("demo", "--tables", folder, "--trial").stdout
    return [folder / f"{site}.csv" for site in ("north", "south", "west")]


def report_of(folder, files, *analyses, top='privacy = "basic"'):
    study, report = folder / "study.toml", folder / "report.html"
    study.write_text(COLUMNS.format(top=top) + "".join(analyses), "utf-8")
    command("simulate", *files, "--study", study, "--report", report)
    return report.read_text("utf-8")


def text_of(page):
    return " ".join(unescape(re.sub(r"(?s)<style.*?</style>|<[^>]*>", " ", page)).split())


@pytest.fixture(scope="module")
def run(tmp_path_factory, files):
    """A study's report, and the arguments from which it was written."""
    calls, study_page = [], pages.study_page
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pages, "study_page", lambda *a, **k: calls.append(a) or study_page(*a, **k))
        page = report_of(
            tmp_path_factory.mktemp("run"), files, BASELINE, PRIMARY, 'subgroups = ["sex"]'
        )
    return page, *calls[0]


def test_the_results_and_methods_use_labels_and_count_people(run):
    page = run[0]
    paper = text_of(page).split("Technical appendix")[0]
    assert not re.search(r"\b(arm|age|sex|died|objective|rounds?)\b", paper)
    assert "rows" not in paper[paper.index("Results") : paper.index("Methods")]
    assert "A <i>trial</i>" in paper and not re.search("<[ib]>|<details", page)
    for drawn in ("Treatment &lt;b&gt;: drug vs placebo", "Age (years)", "Sex", "All people"):
        assert f">{drawn}</text>" in page


def test_the_flow_is_that_of_the_pooled_table(run, files):
    pooled, text = pd.concat(map(pd.read_csv, files)), text_of(run[0])
    eligible = pooled[pooled.age >= 50]
    assert (
        f"tables: {len(pooled)} people Left out "
        f"Do not meet Age (years) >= 50 (n = {len(pooled) - len(eligible)}) "
        f"No outcome (n = {eligible.died.isna().sum()}) "
        f"Analysed: {eligible.died.notna().sum()} people primary"
    ) in text
    assert f"drug: {(pooled.arm == 'drug').sum()} people" in text


def test_exhibits_are_numbered_and_what_is_shared_is_said_once(run):
    text = text_of(run[0])
    for kind in ("Table ", "Figure ", "Table A"):
        numbers = [int(number) for number in re.findall(rf"{kind}(\d+)\.", text)]
        assert len(numbers) > 2 and numbers == list(range(1, len(numbers) + 1))
    for words in ("Methods", "The software was", "Parties exchanged", "What was sent"):
        assert text.count(words) == 1
    assert text.index("Odds ratio (95%") < text.index("Methods") < text.index("Standard error")


def test_a_real_run_has_the_fingerprint_and_a_simulation_says_what_it_is(run):
    page, results, logs, _ = run
    assert "A simulation on one machine" in page and "not pooled" not in page
    own = StudyResult(results["north"].analyses | {"lost": Failed('the cell "4O"', 2)})
    real = pages.study_page({"north": own}, {"north": logs["north"]}, [], fingerprint="12ab 34cd")
    assert "Plan's fingerprint 12ab 34cd" in text_of(real) and "not pooled" in real
    assert "simulat" not in real
    assert "lost This analysis has no result." in text_of(real) and "4O" not in text_of(real)


def test_a_check_that_differs_between_analyses_is_said_of_each(tmp_path, files):
    unchecked = BASELINE.replace('"baseline"', '"open"') + "min_count = 1\n"
    text = text_of(report_of(tmp_path, files, BASELINE, unchecked, top=""))
    assert 'In "baseline", a disclosure check judged' in text
    assert 'In "open", the disclosure check was switched off.' in text


def test_the_budgets_of_a_study_add_up(tmp_path, files):
    block = '[[analysis]]\nname = "{}"\nmodel = "svm"\nlabel = "died"\nfeatures = ["age"]\n'
    top = 'privacy = "dp"\ndp_epsilon = 4'
    text = text_of(report_of(tmp_path, files, *map(block.format, "ab"), top=top))
    assert "(4, 1e-05)-differential privacy for each row over the 2 analyses together" in text
    assert "people" not in text and "Flow of" not in text


def test_the_noise_of_levels_that_nobody_holds_is_not_ranked(tmp_path, files):
    block = '[[analysis]]\nname = "a"\nmodel = "svm"\nlabel = "died"\nfeatures = ["age", "sex"]\n'
    page = report_of(tmp_path, files, block, top='privacy = "dp"\ndp_epsilon = 4')
    drawn = " ".join(re.findall(r">([^<>]*)</text>", page))
    assert "female" in drawn and "Age" in drawn and not re.search("missing|other", drawn)
    assert "(missing)" in text_of(page) and "other levels are not drawn" in text_of(page)


def test_rows_in_clusters_are_not_called_people(tmp_path, files):
    text = text_of(report_of(tmp_path, files, BASELINE, PRIMARY, 'cluster = "age"'))
    assert "600 rows" in text and not re.search("people|person", text)


def test_a_table_too_wide_for_a_page_comes_in_parts_that_lose_nothing():
    heads, row = [f"site{k}" for k in range(18)], [f"{k} (50.0%)" for k in range(18)]
    laid_out = html.table(ResultTable("", ["", *heads], [["female", *row]]))
    assert laid_out.count("<table>") == laid_out.count("female") == 3
    assert re.findall(r"<td>(.*?)</td>", laid_out) == row


def test_the_trials_tables_need_a_folder_and_no_other_choice(tmp_path):
    assert "Pass --tables DIR too" in error_of("demo", "--trial")
    assert "only one" in error_of("demo", "--tables", tmp_path, "--trial", "--vertical")
