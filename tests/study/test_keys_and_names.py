"""A study file's keys and its analyses' names, as editors and systems really save them."""

import unicodedata

import pytest

from support import clinic, divided, error_of, result_of, saved

HEAD = 'format = "unpooled-study"\nversion = 2\nprivacy = "basic"\n'
ANALYSIS = '[[analysis]]\nname = "{}"\nmodel = "linear"\nformula = "bmi ~ age"\n'


@pytest.fixture
def simulate(tmp_path):
    def arguments(text):
        (tmp_path / "study.toml").write_text(text, "utf-8")
        files = saved(tmp_path, *divided(clinic(), 3))
        return ["simulate", *files, "--study", tmp_path / "study.toml", "--out", tmp_path / "out"]

    return arguments


@pytest.mark.parametrize("name", ["données", "Zürich é", "विश्लेषण"])
def test_decomposed_accents_name_the_same_file_as_composed_ones(tmp_path, simulate, name):
    result = result_of(*simulate(HEAD + ANALYSIS.format(unicodedata.normalize("NFD", name))))
    assert list(result["analyses"]) == [name]
    assert [path.name for path in (tmp_path / "out").iterdir()] == [f"{name}.json"]


def test_both_spellings_are_one_name(simulate):
    both = [ANALYSIS.format(unicodedata.normalize(form, "âge")) for form in ("NFC", "NFD")]
    assert "Two analyses have this name" in error_of(*simulate(HEAD + "".join(both)))


@pytest.mark.parametrize("part", ["a", '"a b"', " 'a' "])
@pytest.mark.parametrize("line", ["{} = 1", "[{}]", "[[{}]]", "x = {{ {} = 1 }}"])
def test_a_key_of_very_many_parts_is_refused(tmp_path, simulate, part, line):
    text = HEAD + line.format(".".join([part] * 45_000))
    assert "the key at line 4 has over 32 dotted parts" in error_of(*simulate(text))
    assert "damaged at line 4" in error_of("check", "a.csv", "--plan", tmp_path / "study.toml")
