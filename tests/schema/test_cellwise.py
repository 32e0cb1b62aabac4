"""Under dp, one more readable row changes one encoded row and nothing else."""

import copy
import csv
import io
import math
import random
import re

import numpy as np
import pandas as pd
import pytest

import unpooled
from support import DP, command, error_of, result_of, saved
from unpooled.models.linear.design import Design
from unpooled.models.model_file import load_model
from unpooled.models.registry import make_study
from unpooled.privacy.releases import ColumnNames, LevelNames
from unpooled.runs.simulation import Simulation
from unpooled.schema.checks import make_party_table
from unpooled.schema.party_table import read_for_study
from unpooled.tables.frames import from_frame
from unpooled.tables.options import ReadOptions

POOLS = [
    ["-", "not done"],
    ["-", "+", "++", ""],
    ["1.100", "2.101", "3.250", "NA"],
    ["1", "2", "3", "None", "nil", "-"],
    ["CH", "DE", "NA"],
    ["yes", "No", "missing", "None"],
    ["T", "F", "?"],
    ["12%", "7%", "0"],
    ["Bern", "bern", "BERN", "Zürich", "1.0", "nil"],
    ["0", "1", "1.0", "+1", "-999"],
    ["", "NA"],
    ["0.25", "7", "12.50", "NA"],
    ["3", "41", "-999", ""],
    ["12 kg", "13 kg", "<0.5", "4"],
]
STRAYS = [
    "41,5",
    "1,234",
    "4O",
    "$3",
    "EMEA",
    "y",
    "a@b.ch",
    "Total",
    "1e9",
    "Source: x",
    "13/04/2020",
]
ANY = [cell for pool in POOLS for cell in pool] + STRAYS


def releases_and_rows(table, study, script, monkeypatch):
    """What goes into each release, and the encoded rows. Noise follows `script` where it can."""
    simulation, exact, encoded = Simulation({"a": table}, study), [], []
    gate, earlier, real = simulation.parties["a"].gate, iter(list(script)), Design.of

    def prepare(release, noisy=gate.prepare):
        exact.append(release)
        script.append(next(earlier, None) or noisy(release))
        return copy.deepcopy(script[-1])

    def design(study, schema, own, *rest):
        features, labels = own.features, own.labels
        dense = features if isinstance(features, np.ndarray) else features.toarray()
        encoded.extend(map(repr, np.column_stack([dense, labels]).tolist()))
        return real(study, schema, own, *rest)

    gate.prepare = prepare
    with monkeypatch.context() as patch:
        patch.setattr(Design, "of", design)
        simulation.run()
    return exact, encoded


def assert_neighbours(tables, study, monkeypatch):
    script = []
    (few, without), (more, within) = (
        releases_and_rows(table, study, script, monkeypatch) for table in tables
    )
    if len(within) > len(without):
        differ = (at for at, row in enumerate(without) if row != within[at])
        del within[next(differ, -1)]
    assert within == without
    for a, b in zip(few, more, strict=True):
        if isinstance(a, ColumnNames):
            assert a.value == b.value
        elif isinstance(a, LevelNames):
            steps = [b.value.get(key, 0) - a.value.get(key, 0) for key in {*a.value, *b.value}]
            assert set(steps) <= {0, 1}
            assert math.hypot(*steps) <= a.cost.sensitivity
        else:
            assert np.linalg.norm(b.value - a.value) <= a.cost.sensitivity


def dp_study(**options):
    return make_study(
        {"label": "y", "privacy": "dp", "dp_epsilon": 100.0, "max_rounds": 1, **options}
    )


def stored_number(cell):
    return float(cell) if cell.replace(".", "", 1).isdigit() else cell


def read(rows, form, path, study, reading):
    if form == "frame":
        return from_frame(pd.DataFrame(rows[1:], columns=rows[0]).map(stored_number), "t", reading)
    if form == "xlsx":
        frame = pd.DataFrame(rows[1:], columns=rows[0]).map(stored_number)
        frame.to_excel(path := path.with_suffix(".xlsx"), index=False)
    elif form == "parquet":
        pd.DataFrame(rows[1:], columns=rows[0]).to_parquet(path)
    else:
        text = io.StringIO()
        csv.writer(text, delimiter=form).writerows(rows[1:] if study.columns else rows)
        path.write_text(text.getvalue(), encoding="utf-8", newline="")
    return read_for_study(path, study, reading)


@pytest.mark.parametrize("seed", range(40))
def test_one_readable_row_changes_no_other_row(tmp_path, monkeypatch, seed):
    draw = random.Random(seed)
    if seed % 3 == 0:  # as in a large file, some chunks are stored as numbers
        monkeypatch.setattr("unpooled.tables.compaction.LARGE_BYTES", 100)
        monkeypatch.setattr("unpooled.tables.file.BLOCK_BYTES", 700)
    form = [",", ";", "frame", "parquet", "xlsx", ",", "\t", "frame"][seed % 8]
    labels = draw.choice([["ill", "well", "Well."], ["-", "+"], ["0", "1", "-"], ["y", "n", "NA"]])
    pools = [*draw.sample(POOLS, 4), ["1", "2", "5"], labels]
    names = ["a", "id", "c", "d", "e", "y"]
    rows = [[draw.choice(pool) for pool in pools] for _ in range(150)]
    options = draw.choice([{}, {"categorical": ["a", "c"]}, {"levels": {"a": pools[0][:1]}}])
    options |= draw.choice([{}, {"columns": names} if form == "," else {}])
    if draw.random() < 0.25:
        options |= {"missing": "drop", "positive": labels[1:2]}
    study = dp_study(bounds={"e": (0, 5)}, **options)
    reading = ReadOptions(
        decimal=draw.choice([None, "point", "comma"]),
        na=draw.choice([None, "missing", "text"]),
        missing_values=draw.choice([(), ("-999",)]),
    )

    def readable(row):
        try:
            make_party_table(
                read([names, row], form, tmp_path / "one", study, reading), study, print
            )
        except unpooled.InputError:
            return False
        return True

    if reading.decimal == "comma":
        rows = [[re.sub(r"^(1|0|12)\.(0|25|50)$", r"\1,\2", cell) for cell in row] for row in rows]
    candidates = ([*draw.choices(ANY, k=4), "3", draw.choice(ANY + labels * 30)] for _ in range(99))
    extra, at = next(filter(readable, candidates)), draw.choice([0, 70, 150])
    tables = [
        read([names, *own], form, tmp_path / f"table{len(own)}", study, reading)
        for own in (rows, [*rows[:at], extra, *rows[at:]])
    ]
    assert_neighbours(tables, study, monkeypatch)


ROWS = "".join(f"{k % 3 + 1},{k % 5 + 1},{k % 2}\n" for k in range(120))
CLASSES = "".join(f"1,2,c{k}\n" for k in range(98))
NAMES = "".join(f"n{k},2,1\n" for k in range(120))


@pytest.mark.parametrize(
    ("before", "extra", "after"),
    [
        ("a,b,y\n" + "-,1,0\nnot done,2,1\n" * 60, "+,1,0\n", ""),
        ("a,b,y\n" + ROWS + CLASSES, "1,2,the 101st\n", ""),
        ("a,b,y\n" + "x,1,0\nz,2,1\n" * 60 + NAMES, "one more,2,1\n", ""),
        ("a,b,y\n" + ROWS + "240,360,60\n", "1,1,1\n", ""),
        ("a,b,y\n" + ROWS + "Total,360,1\n", "1,1,1\n", ""),
        ("a,b,y\n", "1,1,1\n", "(kg),(m),-\n" + ROWS),
        ("Ward 3\n\na;b;y\n", '"x,y,z,y";1;1\n', ROWS.replace(",", ";")),
        ("a,b,y\n" + "".join(f"{k}.25,1,{k % 2}\n" for k in range(120)), "None,+,1\n", ""),
        ("1 1:2 3:1\n-1 2:1\n" * 60, "1 0:4 90:1\n", ""),
        ("1 1:2 3:1\n-1 2:1\n" * 60, "2:4\n", ""),
    ],
    ids=range(10),
)
def test_rows_that_once_changed_others(tmp_path, monkeypatch, before, extra, after):
    monkeypatch.setattr("unpooled.tables.compaction.LARGE_BYTES", 100)
    study, files = dp_study(), saved(tmp_path, before + after, before + extra + after)
    assert_neighbours([read_for_study(f, study, ReadOptions()) for f in files], study, monkeypatch)


@pytest.mark.parametrize("holdout", [[], ["--holdout", 0.9]])
@pytest.mark.parametrize("rows", ["", "1,1,\n", "1,1,1\n"])
def test_a_party_needs_no_rows(tmp_path, rows, holdout):
    files = saved(tmp_path, "a,b,y\n" + ROWS * 30, "a,b,y\n" + rows)
    result = command("simulate", *files, *DP[:5], 100, *holdout, "--max-rounds", 2)
    assert ("adds only noise" in result.stderr) == (rows != "1,1,1\n")


@pytest.mark.parametrize(
    ("content", "cure"),
    [
        (b"a;b;y\n" + b"41,5;1.100;0\n2;2.101;1\n" * 99, "--decimal comma"),
        (b"a;b;y\n" + b"1,100;1;0\n2,101;2;1\n" * 99, "--decimal point"),
        (b"a,b,y\n" + b"Z\xfcrich,1,0\nBern,2,1\n" * 99, "--encoding cp1252"),
        (b"a,b,y\n" + b"1,2020-01-02,0\n2,,1\n" * 99, "--drop b"),
    ],
    ids=range(4),
)
def test_what_other_cells_would_settle_takes_an_option(tmp_path, content, cure):
    (file := tmp_path / "a.csv").write_bytes(content)
    for verb in ("simulate", "check"):
        assert cure in error_of(verb, file, *DP[:5], 100)
        command(verb, file, *DP[:5], 100, *cure.split())


def test_a_messy_table_gets_the_columns_that_it_gets_without_noise(tmp_path):
    draw = np.random.default_rng(0)
    pools = {
        "test": ["-", "+"],
        "ward": ["east", "nil", "-", "NA"],
        "dose": ["1.5", "3", "missing", "None", "-"],
        "smokes": ["yes", "no", "missing"],
    }
    frame = pd.DataFrame({name: draw.choice(pool, 900) for name, pool in pools.items()})
    (file,) = saved(tmp_path, frame.assign(y=np.where(frame.test == "+", "+", "-")))
    result_of("simulate", file, *DP[:5], 100, "--out", out := tmp_path / "m.json")
    assert result_of("score", out, file)["accuracy"] == 1
    features = load_model(out).schema.features
    keys = [getattr(feature, "keys", None) for feature in features]
    assert keys == [("+", "-"), ("east", "nil"), None, ("no", "yes")]


def test_a_decimal_comma_in_an_unused_column_is_a_warning(tmp_path):
    (file,) = saved(tmp_path, "a;b;y\n" + "41,5;1.100;0\n2;2.101;1\n" * 99)
    said = command("check", file, *DP, "--drop", "a").stderr
    assert "read as 1.1, though other cells of the file suggest 1100" in said


def test_what_only_a_column_shows_is_a_warning(tmp_path):
    rows = "".join(f"{k},{k % 7},{'-+'[k % 2]},{k % 2}\n" for k in range(200))
    (file,) = saved(tmp_path, "id,age,test,y\n" + rows + "200,4O,+,1\n")
    for verb in ("simulate", "check"):
        said = command(verb, file, *DP[:5], 100, "--missing", "drop", "--positive", 1).stderr
        assert "looks like an identifier" in said
        assert '"4O" is not a number' in said
        assert "left out 100 rows" in said
