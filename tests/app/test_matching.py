"""Suggestions, the mapping that a form makes, and messages in the page's words."""

from pathlib import Path

import pytest

from unpooled.app import matching
from unpooled.app.record import FileColumn, Survey, Value
from unpooled.app.suggestions import suggest_columns, suggest_level
from unpooled.app.wanted import Wanted
from unpooled.app.wording import reworded
from unpooled.errors import InputError
from unpooled.study.dictionary import Entry
from unpooled.study.mapping import NO_MAPPING, MappedColumn, SiteMapping

ARM = Entry("category", levels=("control", "treated"), codes=("1", "2"), missing=("9",))
ANSWER = Entry("category", levels=("no", "yes"))
AGE = Entry("number", (18, 110), label="Age at entry")


def numbers(name, low, high):
    return FileColumn(name, "number", None, (low, high), (low, high))


def codes(name, *texts):
    return FileColumn(name, "text", [Value(text, 10) for text in texts])


@pytest.mark.parametrize(
    ("columns", "choice", "is_guess"),
    [
        ([numbers("x", 20, 90), numbers(" AGE", 0, 1)], " AGE", False),
        ([numbers("x", 20, 90), numbers("AgeAtEntry", 20, 90)], "AgeAtEntry", False),
        ([numbers("x", 20, 90), numbers("age_years", 20, 90)], "age_years", True),
        ([numbers("Alter", 20, 90), numbers("stage", 1, 4)], "Alter", True),
        ([numbers("Alter", 20, 90), numbers("Puls", 50, 100)], None, None),
    ],
)
def test_a_column_is_suggested_only_where_one_stands_out(columns, choice, is_guess):
    found = suggest_columns({"age": AGE}, columns, by_values=True).get("age")
    assert (found and found.choice, found and found.is_guess) == (choice, is_guess)


def test_one_column_is_not_suggested_for_two():
    wanted = {"died": ANSWER, "smokes": ANSWER}
    assert suggest_columns(wanted, [codes("tot", "ja", "nein")], by_values=True) == {}


@pytest.mark.parametrize(
    ("entry", "values", "levels"),
    [
        (ARM, [Value("1", 5), Value("2", 5), Value("9", 1)], ["control", "treated", ""]),
        (ARM, [Value("Verum", 5, "1"), Value("untreated", 5, "2")], [None, None]),
        (ANSWER, [Value("oui", 5), Value("non", 5)], ["yes", "no"]),
        (ANSWER, [Value("0", 5), Value("1", 5)], ["no", "yes"]),
        (ANSWER, [Value("1", 5), Value("2", 5)], [None, None]),
    ],
)
def test_codes_are_suggested_only_where_their_meaning_shows(entry, values, levels):
    found = [suggest_level(value, entry, values) for value in values]
    assert [own and own.choice for own in found] == levels


def test_a_mapping_says_only_what_the_study_would_not_do_and_fills_its_form_in_again():
    pair = matching.Pair("f", "arm", ARM, codes("arm", "1", "2", "9"))
    assert matching.mapping_from(pair.answers(None), [pair], NO_MAPPING).columns == {}
    answers = pair.answers(None) | {"f-0": "1", "f-1": "0"}
    rule = matching.mapping_from(answers, [pair], NO_MAPPING).columns["arm"]
    assert rule == MappedColumn("arm", {"1": "treated", "2": "control"}, missing=("9",))
    assert pair.mapped(pair.answers(rule)) == rule


def test_a_column_that_the_form_does_not_ask_about_keeps_its_saved_line():
    pair = matching.Pair("f", "ward", None, codes("Station", *map(str, range(30))))
    saved = SiteMapping({"ward": MappedColumn("Station", {"1": "east"})})
    assert not pair.has_codes and matching.mapping_from({}, [pair], saved) == saved


def test_with_split_columns_none_is_used_that_was_said_to_be_elsewhere():
    wanted, survey = Wanted({"age": AGE}, "case", False), Survey(9, [numbers("Age", 20, 90)], [])
    with pytest.raises(InputError, match='would use your column "Age"'):
        matching.sources_from({"column-0": ""}, wanted, survey)


def test_a_plan_that_takes_every_column_lets_the_others_be_renamed():
    wanted = Wanted({"died": None}, None, True)
    survey = Survey(9, [codes("tot", "ja"), numbers("Alter", 20, 90), numbers("bmi", 15, 40)], [])
    sources = matching.sources_from({"column-0": "0", "name-1": "age"}, wanted, survey)
    assert sources == {"died": "tot", "age": "Alter", "bmi": "bmi"}
    with pytest.raises(InputError, match="Two columns would be called"):
        matching.sources_from({"column-0": "0", "name-1": "BMI"}, wanted, survey)


@pytest.mark.parametrize(
    ("message", "words"),
    [
        ('/site/uploaded/copy-x1/a.csv: "--na" is odd.', 'a.csv: "--na" is odd.'),
        ("Pass --decimal point or --decimal comma.", "Set “Decimal mark” to point or comma."),
        ("Nothing is lost: run the same command to carry on.", "Nothing is lost: press Carry on."),
        ('Leave it out with --drop "x", or declare its --levels.', "out of your file, or"),
        ("Declare its --levels.", "Ask its author"),
    ],
)
def test_a_message_names_the_pages_controls_and_leaves_cells_alone(message, words):
    said = reworded(message, Path("/site"))
    assert words in said and "/site" not in said
