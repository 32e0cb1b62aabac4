"""What comes from another organisation ends in a result or a clear error, and is never run."""

import json
import random
import re

import pytest

from support import SAMPLES, SLOW, clinic, command, divided, error_of, saved

TRIES = 1500 if SLOW else 60
FACTORS = [
    *("age", "bmi", "ward", "party", "C(ward)", "`age`", "log(bmi)", "sqrt(age)", "I(age**2)"),
    *("I(bmi / age)", "bs(age, knots=[40, 60])", "cr(bmi, knots=[20, 25, 30])", "1", "0"),
    *("I(age >= 50)", "cut(bmi, [22, 28])", "recode(ward, a=['east'], b=...)"),
]
DEFINITIONS = [
    *("bmi / (age / 100)**2", "log(age + 1) - bmi", "(age > 50) + 2 * (ward == 'east')"),
    *("cut(age, [40, 65])", "cut(bmi, [25], labels=['a', 'b'])", "age > 40 and not bmi < 25"),
    *("recode(ward, a=['east', 'west'], b='north')", "recode(ward, `a b`=['east'], c=...)"),
    *("first * 2", "first == 'yes'", "second", "ward in ['east', 'west']"),
]
MAPPED = [
    'age = { from = "pulse", times = 0.5, plus = 1, missing = ["72"] }',
    'ward = { from = "ward", levels = { east = "a", north = "b", west = "b" } }',
    'bmi = { from = "Age" }',
    "y = { levels = { ill = 1, well = 0 }, missing = [] }",
]
VALUES = [
    *("1", "-1", "1e400", "true", '""', '"age"', "[]", "[[]]", '["age", 1]', "{}", "{ a = 1 }"),
    *("2020-01-01", "nan"),
]
TESTS = ["age >= 50", "ward == 'east'", "bmi < 30", "ward in ['east', 'west']", "20 < age < 80"]
NOISE = [
    *"+-*:/()[]{}~`'\".,=<>!|%^@#\\ \n\0",
    *("**", "1e999", "-1", "99999", "log(", "C(", "I(", "not ", " and ", "nan", "é", "y", "ward"),
    *("lambda: 0", "__import__('os')", ".real", "None", "true", "[]", "1.5", "inf"),
]
ATTACKS = [
    "__import__('pathlib').Path({0!r}).touch()",
    "I(open({0!r}, 'w'))",
    "log(age).__class__",
    "I(age.real)",
    "np.log(age)",
    "{{open({0!r}, 'w')}}",
    "I([open({0!r}, 'w') for _ in 'a'])",
    "I((lambda: age)())",
    "C(open({0!r}, 'w'))",
    "bs(age, knots=[open({0!r}, 'w')])",
    "exec('1')",
]


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return saved(tmp_path_factory.mktemp("fuzz"), *divided(clinic(90), 3))


def damaged(text, choose):
    for _ in range(choose.choice([0, 1, 1, 2])):
        at = choose.randrange(len(text) + 1)
        text = text[:at] + choose.choice(["", *NOISE]) + text[at + choose.randrange(3) :]
    return text


def ends_well(*arguments):
    said = command(*arguments, code=(0, 2, 4))
    assert said.exit_code == 0 or "Error: " in said.stderr, arguments
    assert not re.search(r"\bnan\b", said.stdout.split("Estimates")[-1]) or "nan" in str(arguments)
    return said.exit_code


@pytest.mark.parametrize("flag", ["--formula", "--where", "--offset"])
def test_formulas_filters_and_offsets(files, flag):
    choose, codes = random.Random(flag), []
    for _ in range(TRIES):
        terms = "".join(
            choose.choice("++*:-") + choose.choice(FACTORS) for _ in range(choose.randint(1, 3))
        )
        texts = {
            "--formula": f"pulse ~ {terms[1:]}",
            "--where": choose.choice([" and ", " or "]).join(choose.sample(TESTS, 2)),
            "--offset": choose.choice(["log(age)", "bmi / 10", "log(age + 1) - log(bmi)"]),
        }
        given = {"--formula": "pulse ~ age", flag: damaged(texts[flag], choose)}
        options = ["--model", choose.choice(["linear", "poisson"]), "--privacy", "basic"]
        codes.append(
            ends_well("simulate", *files, *options, *(f"{k}={v}" for k, v in given.items()))
        )
    assert {0, 2} <= set(codes)


def with_derived(folder, analysis, **definitions):
    lines = [f"{name} = {json.dumps(text)}" for name, text in definitions.items()]
    head = ['format = "unpooled-study"', "version = 2", 'privacy = "basic"', "[derived]"]
    (path := folder / "derived.toml").write_text(
        "\n".join([*head, *lines, "[[analysis]]", 'name = "only"', analysis]), "utf-8"
    )
    return path


def test_derived_columns(files, tmp_path):
    uses = [
        'model = "linear"\nformula = "pulse ~ first + second"',
        'model = "linear"\nformula = "second ~ age"\nweights = "first"',
        'model = "logistic"\nformula = "first ~ pulse"\nwhere = "second != 0"',
        'model = "describe"\nby = "second"',
        'model = "cox"\nformula = "pulse"\ntime = "first"\nevent = "second"',
    ]
    choose, codes = random.Random(0), []
    for _ in range(3 * TRIES):
        first, second = choose.sample(DEFINITIONS, 2)
        path = with_derived(
            tmp_path, choose.choice(uses), first=first, second=damaged(second, choose)
        )
        codes.append(ends_well("simulate", *files, "--study", path, "--out", tmp_path))
        if not codes[-1]:
            ends_well("predict", tmp_path / "only.json", files[0], "--out", tmp_path / "scores.csv")
    assert {0, 2} <= set(codes)


def test_mappings(files, tmp_path):
    study = ["--model", "linear", "--formula", "bmi ~ age + ward + y", "--privacy", "basic"]
    choose, codes, path = random.Random(0), [], tmp_path / "site.toml"
    for _ in range(2 * TRIES):
        lines = ['format = "unpooled-mapping"', "version = 1", "[columns]", *MAPPED]
        at = choose.choice([0, 1, 2, *[3, 4, 5, 6] * 3])
        value = choose.choice([*re.finditer(r'(?<== )("\w*"|[\d.]+|\[.*?\])|$', lines[at])])
        replaced = lines[at][: value.start()] + choose.choice(VALUES) + lines[at][value.end() :]
        lines[at] = choose.choice([damaged(lines[at], choose), replaced])
        path.write_text("\n".join(lines), "utf-8")
        codes.append(ends_well("simulate", files[0], *study, "--mapping", f"a={path}"))
    assert {0, 2} <= set(codes)


def test_study_files(files, tmp_path):
    lines = (SAMPLES / "study/v1.toml").read_text("utf-8").replace("mpc", "basic").splitlines()
    keys = [
        "alpha",
        "by",
        "levels",
        "bounds",
        "reference",
        "weights",
        "holdout",
        "cv",
        "min_count",
        "strata",
        "drop",
        "compute",
        "header",
        "positive",
    ]
    choose, codes = random.Random(0), []
    for _ in range(2 * TRIES):
        changed, at = list(lines), choose.randrange(len(lines))
        changed[at] = choose.choice(
            [
                damaged(lines[at], choose),
                re.sub(
                    r"= [^={]*?(?=( }|, [a-z]|$))", "= " + choose.choice(VALUES), lines[at], count=1
                ),
                f"{lines[at]}\n{choose.choice(keys)} = {choose.choice(VALUES)}",
                "",
            ]
        )
        (tmp_path / "s.toml").write_text("\n".join(changed), "utf-8")
        codes.append(ends_well("simulate", *files, "--study", tmp_path / "s.toml"))
    assert {0, 2} <= set(codes)


@pytest.mark.parametrize("attack", ATTACKS)
def test_nothing_is_run(files, tmp_path, attack):
    text, linear = attack.format(str(tmp_path / "ran")), ["--model", "linear", "--privacy", "basic"]
    plain = ["--formula", "pulse ~ age"]
    for options in (
        ["--formula", f"pulse ~ {text}"],
        [*plain, "--where", f"{text} > 0"],
        [*plain, "--offset", text],
    ):
        assert "Error: " in error_of("simulate", *files, *linear, *options)
    derived = with_derived(tmp_path, 'model = "describe"', first=text)
    assert "[derived]" in error_of("simulate", *files, "--study", derived)
    assert not (tmp_path / "ran").exists()
