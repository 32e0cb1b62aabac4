"""What a file declares holds: its labels, the order of its levels, its units and its time zone."""

import gzip
import struct
import time

import numpy as np
import pandas as pd
import pyarrow as pa
import pyreadstat
import pytest

from coded_files import labelled, with_factors
from regression_oracles import pooled_glm
from support import SAMPLES, command, divided, error_of, result_of, saved
from unpooled.errors import InputError
from unpooled.tables.frames import from_frame
from unpooled.tables.options import ReadOptions
from unpooled.tables.read import read_table

DOSES = ["low", "medium", "high"]
LINEAR = ["--model", "linear", "--privacy", "basic", "--formula"]


def trial(levels, rows=180):
    choose = np.random.default_rng(0)
    place = np.arange(rows) % len(levels)
    return pd.DataFrame({"y": place + choose.normal(size=rows), "g": np.take(levels, place)})


def factor_files(folder, frame, levels):
    pairs = zip(divided(frame, 3), "abc", strict=True)
    return [with_factors(site, folder / f"{name}.rds", g=levels) for site, name in pairs]


def labelled_files(folder, frame, labels, form="dta"):
    pairs = zip(divided(frame, 3), "abc", strict=True)
    return [labelled(site, folder / f"{name}.{form}", g=labels) for site, name in pairs]


def effects(result):
    return [(e["name"], e["estimate"]) for e in result["intervals"] if e["name"] != "(intercept)"]


def pooled_effects(frame, levels, names=None):
    """With one factor, least squares gives each level's mean less that of the first."""
    means = frame.groupby("g").y.mean()[levels].to_numpy()
    pairs = zip((names or levels)[1:], means[1:] - means[0], strict=True)
    return [(f"g={name}", pytest.approx(gap, abs=1e-4)) for name, gap in pairs]


def study_file(path, columns, version=2):
    path.write_text(
        f'format = "unpooled-study"\nversion = {version}\nprivacy = "basic"\n[columns]\n{columns}\n'
        '[[analysis]]\nname = "m"\nmodel = "linear"\nformula = "y ~ g"\n',
        "utf-8",
    )
    return path


@pytest.mark.parametrize(
    "levels",
    [
        DOSES,
        ["20", "5", "10"],
        ["None", "Mild", "Severe"],
        ["N/A", "NA", "?", "-", "missing", "null"],
    ],
    ids=str,
)
def test_a_factor_keeps_every_level_in_its_order(tmp_path, levels):
    files, model = factor_files(tmp_path, frame := trial(levels), levels), tmp_path / "model.json"
    result = result_of("simulate", *files, *LINEAR, "y ~ g", "--out", model)
    assert (result["rows"], effects(result)) == (len(frame), pooled_effects(frame, levels))
    means = frame.groupby("g").y.transform("mean").tolist()
    found = result_of("predict", model, *saved(tmp_path, frame))["prediction"]
    assert found == pytest.approx(means, abs=1e-4)


@pytest.mark.parametrize("privacy", ["basic", "mpc"])
def test_labels_go_by_their_codes_and_a_repeated_one_stays_apart(tmp_path, privacy):
    frame, labels = trial([1, 2, 3, 4, 9]), {9: "N/A", 1: "North", 2: "Other", 4: "Other"}
    run = ["simulate", *labelled_files(tmp_path, frame, labels), *LINEAR, "y ~ g"]
    names = ["North", "Other (2)", "3", "Other (4)", "N/A"]
    found = effects(result_of(*run, "--privacy", privacy, "--min-count", 1))
    assert found == pooled_effects(frame, [1, 2, 3, 4, 9], names)
    assert result_of(*run, "--where", "g != 'Other'")["rows"] == (~frame.g.isin([2, 4])).sum()


def test_a_list_of_levels_may_join_a_repeated_label_and_leave_out_no_answer(tmp_path):
    frame, labels = trial([1, 2, 4, 9]), {1: "North", 2: "Other", 4: "Other", 9: "N/A"}
    study = study_file(
        tmp_path / "s.toml", 'g = { kind = "category", levels = ["North", "Other"] }'
    )
    result = result_of("simulate", *labelled_files(tmp_path, frame, labels), "--study", study)
    joined = frame.assign(g=frame.g.map(labels))
    assert effects(result["analyses"]["m"]) == pooled_effects(joined, ["North", "Other"])


def test_sites_that_each_lack_a_level_agree_on_the_whole_order(tmp_path):
    sites = [
        site[site.g != gone]
        for site, gone in zip(divided(trial(DOSES), 2), ["low", "medium"], strict=True)
    ]
    files = [with_factors(s, tmp_path / f"{k}.rds", g=DOSES) for k, s in enumerate(sites)]
    found = effects(result_of("simulate", *files, *LINEAR, "y ~ g"))
    assert found == pooled_effects(pd.concat(sites), DOSES)


def test_sites_whose_orders_conflict_are_told(tmp_path):
    files = factor_files(tmp_path, frame := trial(DOSES), DOSES)
    with_factors(divided(frame, 3)[1], files[1], g=DOSES[::-1])
    run = ["simulate", *files, *LINEAR, "y ~ g"]
    assert "order its levels differently" in command(*run).stderr
    assert effects(result_of(*run)) == pooled_effects(frame, DOSES)


def test_a_baseline_table_and_a_draft_keep_the_order(tmp_path):
    bands = ["<5", "5-9", "10-14", "15+"]
    files = factor_files(tmp_path, trial(bands), bands)
    run = ["simulate", *files, "--model", "describe", "--features", "g", "--privacy", "basic"]
    assert [line["level"] for line in result_of(*run)["table"]] == bands
    assert (
        result_of("init", files[0], "--out", tmp_path / "s.toml")["columns"]["g"]["levels"] == bands
    )


@pytest.mark.parametrize(("version", "order"), [(2, DOSES), (1, ["low", "high", "medium"])])
def test_a_dictionary_gives_the_order_from_version_2(tmp_path, version, order):
    columns = (
        'y = { kind = "number" }\ng = { kind = "category", levels = ["low", "medium", "high"] }'
    )
    study, frame = study_file(tmp_path / "s.toml", columns, version), trial(DOSES)
    result = result_of("simulate", *saved(tmp_path, *divided(frame, 3)), "--study", study)
    assert effects(result["analyses"]["m"]) == pooled_effects(frame, order)


def test_a_version_1_study_orders_a_factor_by_alphabet(tmp_path):
    files = factor_files(tmp_path, frame := trial(DOSES), DOSES)
    result = result_of("simulate", *files, "--study", study_file(tmp_path / "s.toml", "", 1))
    assert effects(result["analyses"]["m"]) == pooled_effects(frame, sorted(DOSES))


def test_an_ordered_parquet_column_keeps_its_order(tmp_path):
    frame = trial(DOSES)
    frame.assign(g=pd.Categorical(frame.g, DOSES, ordered=True)).to_parquet(
        path := tmp_path / "a.parquet"
    )
    assert effects(result_of("simulate", path, *LINEAR, "y ~ g")) == pooled_effects(frame, DOSES)


def test_levels_that_differ_only_in_case_are_not_merged_silently(tmp_path):
    files = factor_files(tmp_path, trial(levels := ["AA", "Aa", "other"]), levels)
    assert 'declares the levels "AA" and "Aa"' in error_of("simulate", *files, *LINEAR, "y ~ g")
    assert result_of("simulate", *files, *LINEAR, "y ~ g", "--levels", "g=AA,other")["rows"] == 180


def test_a_labelled_scale_is_a_number_within_a_term(tmp_path):
    frame, labels = trial([1, 2, 3, 4, 5, 9]), {1: "never", 3: "sometimes", 5: "always", 9: "N/A"}
    files, model = labelled_files(tmp_path, frame, labels, "sav"), tmp_path / "model.json"
    result = result_of("simulate", *files, *LINEAR, "y ~ I(g)", "--out", model)
    intercept, slope = pooled_glm(frame[frame.g < 9], "linear", "y ~ g").estimate
    assert effects(result) == [("I(g)", pytest.approx(slope))]
    codes = frame.g.where(frame.g < 9, frame.g[frame.g < 9].mean())[:60]
    found = result_of("predict", model, files[0])["prediction"]
    assert found == pytest.approx((intercept + slope * codes).tolist())


def test_a_measurement_with_a_label_for_no_answer_stays_a_number(tmp_path):
    path = labelled(pd.DataFrame({"age": [30, 41, 99, 52]}), tmp_path / "a.dta", age={99: "N/A"})
    column = read_table(path, ReadOptions()).find("age")
    assert (column.kind(), column.missing().tolist()) == ("number", [False, False, True, False])


@pytest.mark.parametrize("shown", ["WARD", "WARD8."])
def test_a_sas_catalogue_gives_labels(tmp_path, shown):
    frame = pd.DataFrame({"ward": [2.0, 1.0, 2.0]})
    pyreadstat.write_xport(frame, path := tmp_path / "a.xpt", variable_format={"ward": shown})
    catalogue = gzip.decompress((SAMPLES / "declared/formats.sas7bcat.gz").read_bytes())
    (tmp_path / "formats.sas7bcat").write_bytes(catalogue)
    assert read_table(path, ReadOptions()).find("ward").as_written() == ["east", "west", "east"]
    pyreadstat.write_xport(frame, path)
    assert "no column has a format of" in read_table(path, ReadOptions()).warnings[0]


def days(*times):
    return pytest.approx(
        [(pd.Timestamp(t) - pd.Timestamp(0)) / pd.Timedelta(days=1) for t in times], nan_ok=True
    )


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["workspace", "version-2", "ascii"])
def test_a_workspace_that_r_wrote(name):
    """make.R, beside the files, has the values."""
    table = read_table(SAMPLES / f"declared/{name}.RData", ReadOptions())
    assert table.find("dose").as_written() == ["1.5", "", "3"]
    assert table.find("arm").texts() == ["b", "", "a"]
    assert table.find("number").numbers().tolist() == [1, 2, 3]
    assert table.find("as_text").texts() == ["10", "20", "30"]
    assert table.find("name").texts() == ["Zoë ?", "", "a\\b"]
    assert table.find("waited").numbers() == pytest.approx([1.5, np.nan, 0.25], nan_ok=True)
    assert table.find("stayed").numbers().tolist() == [7, 14, 3.5]
    assert any('"waited" is stored in hours, and is read in days' in w for w in table.warnings)
    assert table.find("seen").dates() == days("2021-01-01", "2021-07-01 06:00", None)
    with pytest.raises(InputError, match="holds R objects"):
        table.find("bytes").kind()


@pytest.mark.skipif(not hasattr(time, "tzset"), reason="the time zone cannot be set")
def test_an_r_time_without_a_zone_is_in_the_computers(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5")
        time.tzset()
        found = read_table(SAMPLES / "declared/ascii.RData", ReadOptions()).find("unzoned").dates()
    time.tzset()
    assert found == days("2020-12-31 18:00", "2021-06-30 23:00", None)


def test_a_frames_times_are_read_in_their_zone():
    times = ["2021-01-01", "2021-07-01 06:00", None]
    frame = pd.DataFrame(
        {"seen": pd.to_datetime(times, format="ISO8601").tz_localize("Asia/Tokyo")}
    )
    for table in (frame, pa.table(frame)):
        assert from_frame(table, "a").find("seen").dates() == days(*times)


def test_millions_of_missing_strings_are_refused_before_they_are_read(tmp_path):
    strings = 5_000_000
    header = b"X\n" + struct.pack(">5i", 2, 0x40000, 0x20300, 16, strings)
    (path := tmp_path / "a.rds").write_bytes(
        gzip.compress(header + struct.pack(">2i", 9, -1) * strings, 1)
    )
    started = time.process_time()
    assert "cells of text, the limits for an R file" in error_of("check", path)
    assert time.process_time() - started < 3
