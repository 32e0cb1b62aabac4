import csv

import numpy as np
import pytest
from sklearn.datasets import load_svmlight_file

from export.engines import assert_same, by_onnx, by_predict, by_sqlite, trained
from unpooled.models.model_file import load_model

ADULT = (
    "age,workclass,fnlwgt,education,education_num,marital,occupation,relationship,race,sex,"
    "gain,loss,hours,country,income"
)


def read(path, **options):
    with path.open(newline="") as file:
        return [row for row in csv.reader(file, **options) if len(row) > 1]


def write(path, rows):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return path


def check(model, names, rows, numeric):
    wanted = by_predict(model, write(model.with_name("new.csv"), [names, *rows]))
    assert_same(by_sqlite(model, names, rows), wanted)
    columns = [
        [np.nan if cell.strip() in ("", "?") else float(cell) for cell in cells]
        if place in numeric
        else cells
        for place, cells in enumerate(zip(*rows, strict=True))
    ]
    assert_same(by_onnx(model, columns[:-1]), wanted)


@pytest.mark.parametrize(("kernel", "count"), [("linear", 16_281), ("rbf", 100)])
def test_adult(data_dir, tmp_path, kernel, count):
    options = ("--model", "logistic", "--kernel", kernel)
    rows = read(data_dir / "adult" / "adult.data")
    files = [write(tmp_path / f"{k}.csv", rows[k:2000:2]) for k in range(2)]
    model = trained(tmp_path, *files, "--columns", ADULT, "--label", "income", *options)
    rows = read(data_dir / "adult" / "adult.test")[:count]
    for row in rows[::7]:
        row[0], row[6] = " ?", " Astronaut"
    assert len(rows) == count
    check(model, ADULT.split(","), rows, numeric={0, 2, 4, 10, 11, 12})


@pytest.mark.parametrize("kind", ["logistic", "svr"])
def test_wine(data_dir, tmp_path, kind):
    files = sorted((data_dir / "wine").glob("*.csv"))
    model = trained(tmp_path, *files, "--label", "quality", "--model", kind)
    names, *rows = read(files[0], delimiter=";")
    rows += read(files[1], delimiter=";")[1:]
    for place, row in enumerate(rows[::5]):
        row[place % 11] = ""
    check(model, names, rows, numeric=range(12))


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a9a(data_dir, tmp_path, kernel):
    lines = (data_dir / "a9a" / "a9a").read_text().splitlines(keepends=True)
    files = [tmp_path / name for name in ("a", "b", "new")]
    for file, part in zip(files, (lines[:500], lines[500:1000], lines[:30]), strict=True):
        file.write_text("".join(part))
    model = trained(tmp_path, *files[:2], "--model", "logistic", "--kernel", kernel)
    rows = load_svmlight_file(str(files[2]), n_features=123, zero_based=False)[0].toarray()
    wanted = by_predict(model, files[2])
    assert_same(by_sqlite(model, [f"x{k}" for k in range(1, 124)], rows.tolist()), wanted)
    assert_same(by_onnx(model, [rows[:, : load_model(model).schema.width]]), wanted)
