"""SPSS, Stata, SAS and R files give the model of the same table as CSV."""

import gzip
import random
import struct

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import rdata

from support import SLOW, clinic, command, divided, error_of, result_of, saved

STUDY = [
    "--label",
    "y",
    "--positive",
    "ill",
    "--model",
    "logistic",
    "--intervals",
    "--privacy",
    "basic",
    "--missing",
    "drop",
]
WARDS, OUTCOMES = {1: "east", 2: "north", 3: "west"}, {1: "ill", 2: "well"}
FORMATS = ["sav", "zsav", "dta", "xpt", "rds", "rda"]


def table():
    frame, days = clinic(300), np.random.default_rng(0).integers(2000, size=300)
    seen = pd.Timestamp("2018-03-01") + pd.to_timedelta(days, "D")
    return frame.assign(bmi=frame.bmi.mask(frame.index % 13 == 0), seen=seen)


def coded(frame):
    codes = {
        name: {v: k for k, v in own.items()} for name, own in {"ward": WARDS, "y": OUTCOMES}.items()
    }
    return frame.assign(**{name: frame[name].map(own) for name, own in codes.items()})


def write(frame, path):
    labels, dated = {"ward": WARDS, "y": OUTCOMES}, frame.assign(seen=frame.seen.dt.date)
    if path.suffix.endswith("sav"):
        options = {"missing_ranges": {"bmi": [-9.0]}, "compress": path.suffix == ".zsav"}
        labels["bmi"] = {-9: "not asked"}
        pyreadstat.write_sav(
            coded(dated).fillna(-9.0), path, variable_value_labels=labels, **options
        )
    elif path.suffix == ".dta":
        tagged = coded(dated).astype({"bmi": object}).fillna("a")
        pyreadstat.write_dta(
            tagged, path, variable_value_labels=labels, missing_user_values={"bmi": ["a"]}
        )
    elif path.suffix == ".xpt":  # which holds no value labels
        pyreadstat.write_xport(dated, path)
    else:
        factors = frame.astype({"ward": "category", "y": "category"}).reset_index(drop=True)
        factors = factors.assign(seen=frame.seen.astype(str).to_numpy(object))
        if path.suffix == ".rds":
            rdata.write_rds(path, factors)
        else:
            rdata.write_rda(path, {"patients": factors, "n": np.array([3])})
    return path


def estimates(*arguments):
    found = result_of("simulate", *arguments)
    return found["rows"], {own["name"]: own["estimate"] for own in found["intervals"]}


@pytest.mark.parametrize("form", FORMATS)
def test_each_format_gives_the_csvs_model(tmp_path, form):
    sites = divided(table(), 3)
    rows, expected = estimates(*(plain := saved(tmp_path, *sites)), *STUDY)
    files = [write(site, tmp_path / f"site{k}.{form}") for k, site in enumerate(sites)]
    for mix in (files, [files[0], *plain[1:]]):
        assert estimates(*mix, *STUDY) == (rows, pytest.approx(expected, rel=1e-7))
    assert rows == 276


def test_codes_at_one_site_and_labels_at_another(tmp_path):
    sites = divided(table(), 3)
    plain = saved(tmp_path, sites[0], coded(sites[1]).fillna(-9))
    spss = write(sites[2], tmp_path / "c.sav")
    assert "add it to --positive" in error_of("simulate", *plain, spss, *STUDY)
    both = [*STUDY[:3], "ill,1", *STUDY[4:]]
    assert 'Column "ward" holds' in error_of("simulate", *plain, spss, *both)
    command("init", spss, "--out", study := tmp_path / "study.toml")
    draft = study.read_text("utf-8")
    assert 'levels = ["east", "north", "west"], codes = ["1", "2", "3"]' in draft
    assert 'missing = ["-9"]' in draft
    model = '[[analysis]]\nname = "m"\nmodel = "logistic"\n'
    model += 'formula = "y ~ ward + bmi"\npositive = "ill"\n'
    study.write_text("min_count = 1\n" + draft + model, "utf-8")
    found = result_of("simulate", *plain, spss, "--study", study)["analyses"]["m"]["intervals"]
    _, expected = estimates(*saved(tmp_path, *sites), *STUDY, "--features", "ward,bmi")
    assert {own["name"]: own["estimate"] for own in found} == pytest.approx(expected, abs=1e-4)


def test_a_study_may_name_a_code_or_its_label(tmp_path):
    path = write(table(), tmp_path / "a.sav")
    by_label = estimates(path, *STUDY, "--where", "ward != 'east'")
    by_code = [*STUDY[:3], "1", *STUDY[4:], "--where", "ward != 1"]
    assert estimates(path, *by_code) == by_label
    command("simulate", path, *STUDY, "--out", model := tmp_path / "m.json")
    assert result_of("predict", model, path, "--keep", "ward")["ward"] == table().ward.tolist()


@pytest.mark.parametrize("form", FORMATS)
def test_a_damaged_file_is_refused_or_read(tmp_path, form):
    whole, choose = write(table(), path := tmp_path / f"a.{form}").read_bytes(), random.Random(0)
    whole = gzip.decompress(whole) if whole.startswith(b"\x1f\x8b") else whole
    path.write_bytes(whole[: len(whole) * 2 // 3 + 1])
    assert "damaged" in error_of("check", path)
    for _ in range(100 if SLOW else 6):
        content = bytearray(whole)
        for _ in range(choose.randint(1, 4)):
            content[choose.randrange(30, 1500)] = choose.choice([0, 1, 127, 255])
        path.write_bytes(content)
        command("check", path, code=(0, 2))


def test_a_header_that_claims_billions_of_rows(tmp_path):
    content = bytearray(write(table(), path := tmp_path / "a.dta").read_bytes())
    at = content.index(b"<N>") + 3
    content[at : at + 4] = struct.pack("<i", 2**31 - 1)
    path.write_bytes(content)
    assert "damaged" in error_of("check", path)
