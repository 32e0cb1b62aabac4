"""The ways to predict, each giving its columns by name."""

import json
import os
import sqlite3
import subprocess
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner

from unpooled.cli.export import export
from unpooled.cli.simulate import simulate
from unpooled.cli.use import predict
from unpooled.models.model_file import load_model


def run(command, *arguments):
    result = CliRunner().invoke(command, [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


def trained(folder, *arguments):
    path = folder / "model.json"
    run(simulate, *arguments, "--privacy", "basic", "--max-rounds", 40, "--out", path)
    assert load_model(path).predictor.weights[:, :-1].any(), (
        "zero weights would agree with any export"
    )
    return path


def by_predict(model, file):
    result = run(predict, model, file)
    return {name: values for name, values in result.items() if name not in ("rows", "warnings")}


def by_onnx(model, columns):
    """`columns` are in the order of the model's inputs."""
    onnx = pytest.importorskip("onnx")
    runtime = pytest.importorskip("onnxruntime")
    path = model.with_suffix(".onnx")
    said = run(export, model, "--format", "onnx", "--out", path)
    onnx.checker.check_model(path, full_check=True)
    session = runtime.InferenceSession(path)
    feed = {
        name: np.array(column, object if given.type == "tensor(string)" else float)
        for name, given, column in zip(said["inputs"], session.get_inputs(), columns, strict=True)
    }
    assert [output.name for output in session.get_outputs()] == said["outputs"]
    return dict(zip(said["outputs"], (a.tolist() for a in session.run(None, feed)), strict=True))


def by_sqlite(model, names, rows, *options, table="data"):
    path = model.with_suffix(".sql")
    run(export, model, "--format", "sql", "--out", path, "--table", table, *options)
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE {_quoted(table)} ({', '.join(map(_quoted, names))})")
        marks = ", ".join("?" * len(names))
        database.executemany(f"INSERT INTO {_quoted(table)} VALUES ({marks})", rows)
        cursor = database.execute(path.read_bytes().decode())
        columns = map(list, zip(*cursor.fetchall(), strict=True))
        return dict(zip((each[0] for each in cursor.description), columns, strict=True))


def by_duckdb(model, name, cells, collation=None):
    """For a table of one column of text, as is `by_postgresql`."""
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect() as database:
        database.execute(_table_of(name, cells, collation))
        cursor = database.execute(_query(model))
        columns = map(list, zip(*cursor.fetchall(), strict=True))
        return dict(zip((each[0] for each in cursor.description), columns, strict=True))


def by_postgresql(model, name, cells, collation=None):
    if not (server := os.environ.get("UNPOOLED_POSTGRESQL")):
        pytest.skip("UNPOOLED_POSTGRESQL does not hold a connection string")
    query = _query(model).removesuffix(";\n")
    script = f"{_table_of(name, cells, collation)}; SELECT json_agg(q) FROM (\n{query}) AS q;"
    psql = ["psql", "-XqAt", "-v", "ON_ERROR_STOP=1", server]
    done = subprocess.run(psql, input=script, stdout=subprocess.PIPE, encoding="utf-8", check=True)
    rows = json.loads(done.stdout)
    return {output: [row[output] for row in rows] for output in rows[0]}


def assert_same(got, wanted):
    assert list(got) == list(wanted)
    for name, values in wanted.items():
        if isinstance(values[0], float):
            np.testing.assert_allclose(got[name], values, rtol=0, atol=1e-11, err_msg=name)
        else:
            assert got[name] == values


def _quoted(name):
    return '"' + name.replace('"', '""') + '"'


def _query(model):
    run(export, model, "--format", "sql", "--out", path := model.with_suffix(".sql"))
    return path.read_bytes().decode()


def _table_of(name, cells, collation):
    kind = f"TEXT COLLATE {collation}" if collation else "TEXT"
    rows = ", ".join("('" + cell.replace("'", "''") + "')" for cell in cells)
    return f"CREATE TEMP TABLE data ({_quoted(name)} {kind}); INSERT INTO data VALUES {rows}"
