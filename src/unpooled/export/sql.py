"""A model and its preprocessing as one SELECT, for SQLite, PostgreSQL and DuckDB.

Each step is materialised: an engine that inlined them would read a cell once for every use.
"""

from collections.abc import Sequence

import numpy as np

from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.export.names import (
    check_columns,
    check_link,
    figure_names,
    has_log_link,
    missing_code,
    offset_columns,
    other_code,
    output_names,
)
from unpooled.export.sql_cells import (
    added,
    clamped,
    code_of,
    comment,
    double,
    folded,
    identifier,
    is_missing,
    number_of,
    text,
)
from unpooled.export.sql_terms import term_value
from unpooled.export.sql_trees import boosted_scores, walk, walked_scores
from unpooled.formula.nodes import Expression, columns_in
from unpooled.models.expression import Affine, Cosines, Forest, Graph
from unpooled.models.model import Model
from unpooled.schema.types import Block, Category, Number, Schema, Term
from unpooled.tables.spelling import name_key
from unpooled.text import quoted

MAX_COLUMNS = 1_600  # PostgreSQL selects 1,664 at most, and SQLite 2,000
MAX_NUMBERS = 1_000_000
_EXPONENT = 700.0  # PostgreSQL raises an error where EXP would underflow or overflow

_HEAD = """\
-- An unpooled {model} model: one row for each row of the table {table}.
-- A row with a cell that cannot be read gets NULL; unpooled_inputs shows which cell it is.
"""


def to_sql(model: Model, table: str = "data", keep: Sequence[str] = ()) -> str:
    """A query that gives what `unpooled predict` gives, after the table's columns in `keep`."""
    _check_names(model, table, keep)
    check_link(model)
    expression = model.predictor.graph()
    check_columns(model)
    _check_size(model, expression, len(keep))
    clauses = []
    if isinstance(expression, Affine) and expression.inputs:
        clauses.append(_waves(expression.weights, expression.inputs))
    walks = isinstance(expression, Forest) and not expression.start
    # SQLite takes an unknown name in double quotes for a string, unless it is qualified.
    source = f"{identifier(table)} AS t"
    # DuckDB would return the rows in any order, so each carries its number through the steps.
    kept = ["ROW_NUMBER() OVER ()", *(f"t.{identifier(name)}" for name in keep)]
    for step, columns in _steps(model, expression).items():
        carried = [f"{value} AS k{place}" for place, value in enumerate(kept)]
        if walks and step == "scores":
            assert isinstance(expression, Forest)
            clauses += walk(expression.trees[0], _columns(model.schema))
            source += " LEFT JOIN unpooled_chances ON walker = k0"
        select = _select([*carried, *columns], source)
        clauses.append(f"unpooled_{step} AS MATERIALIZED (\n{select}\n)")
        source, kept = f"unpooled_{step}", [f"k{place}" for place in range(len(kept))]
    named = zip([*kept[1:], *_outputs(model)], [*keep, *output_names(model)], strict=True)
    select = _select([f"{value} AS {identifier(name)}" for value, name in named], source)
    head = _HEAD.format(model=model.study.model, table=quoted(table))
    head += "".join(comment(f"Warning: {caveat}") for caveat in model.export_caveats())
    head += "WITH RECURSIVE " if walks else "WITH "
    return head + ",\n".join(clauses) + f"\n{select}\n  ORDER BY {source}.k0;\n"


def column_names(model: Model) -> list[str]:
    return list({name_key(own.name): own.name for own in _columns(model.schema)}.values())


def _check_names(model: Model, table: str, keep: Sequence[str]) -> None:
    if not table:
        raise InputError("--table needs the name of a table.")
    taken = set(map(name_key, output_names(model)))
    for name in keep:
        if name_key(name) in taken:
            raise InputError(
                f"--keep would give the result two columns named {quoted(name)}. "
                "Keep it once, or rename it in a view."
            )
        taken.add(name_key(name))


def _check_size(model: Model, expression: Graph, kept: int) -> None:
    schema, numbers = model.schema, expression.size
    columns = len(_columns(schema))
    if isinstance(expression, Forest) or schema.sources or schema.offset:
        columns *= 2
    if isinstance(expression, Affine) and expression.inputs:
        columns = max(columns, schema.width + len(expression.weights) + 1)
    columns = kept + max(columns, len(output_names(model)))
    for what, count, most in (("columns", columns, MAX_COLUMNS), ("numbers", numbers, MAX_NUMBERS)):
        if count > most:
            raise InputError(
                f"The query would need {count:,} {what}, and the limit for SQL is {most:,}. "
                "Use --format onnx, or train a smaller model."
            )


def _columns(schema: Schema) -> list[Number | Category]:
    """The table's columns, and then again any of an offset. A block has one for each of its own."""
    if not isinstance(block := schema.features[0], Block):
        return [*schema.columns, *offset_columns(schema)]
    mean, centre, scale = schema.scaling()
    return [
        Number(name=name, mean=mean[k], centre=centre[k], scale=scale[k])
        for k, name in enumerate(block.encoded_names())
    ]


def _select(columns: list[str], source: str) -> str:
    return "  SELECT\n    " + ",\n    ".join(columns) + f"\n  FROM {source}"


def _steps(model: Model, expression: Graph) -> dict[str, list[str]]:
    """Each step by name, with the columns that it selects from the one before."""
    schema, columns = model.schema, _columns(model.schema)
    cells = [f"{folded(f't.{identifier(c.name)}', c)} AS c{k}" for k, c in enumerate(columns)]
    inputs = [
        f"-- {quoted(c.name)}\n    {_input(f'c{k}', c)} AS x{k}" for k, c in enumerate(columns)
    ]
    if isinstance(expression, Forest) or schema.sources or schema.offset:
        inputs += [f"{_gap(f'c{k}', column)} AS m{k}" for k, column in enumerate(columns)]
    if isinstance(expression, Affine):
        scores = [_score(expression, schema, k) for k in range(len(expression.weights))]
    elif expression.start:
        scores = boosted_scores(expression, columns)
    else:
        scores = walked_scores(len(schema.label.classes), columns)
    named = [f"{score} AS s{k}" for k, score in enumerate(scores)]
    steps = {"cells": cells, "inputs": inputs, "scores": named}
    return steps | _class_steps(model) if len(scores) > 1 else steps


def _input(cell: str, column: Number | Category) -> str:
    return code_of(cell, column) if isinstance(column, Category) else number_of(cell, column)


def _gap(cell: str, column: Number | Category) -> str:
    if isinstance(column, Number):
        return f"CASE WHEN {is_missing(cell)} THEN 1 ELSE 0 END"
    return f"CASE WHEN {code_of(cell, column)} = {missing_code(column)} THEN 1 ELSE 0 END"


def _score(expression: Affine, schema: Schema, output: int) -> str:
    if expression.inputs is None:
        terms = _terms(schema, [double(weight) for weight in expression.weights[output]])
    else:
        frequencies = [f"f{k}" for k in range(len(expression.inputs.frequencies))]
        angle = added([*_terms(schema, frequencies), "phase"])
        terms = [f"(SELECT SUM(w{output} * COS({angle})) FROM unpooled_waves)"]
    if schema.offset:
        terms.append(_derived(schema.offset, _columns(schema), "NULL"))
    total = added(terms)
    return f"CAST({total}\n      + {double(expression.intercepts[output])} AS DOUBLE PRECISION)"


def _terms(schema: Schema, weights: list[str]) -> list[str]:
    """Each feature's part in the product of the encoded row and the weights."""
    columns, terms, start = schema.columns or _columns(schema), [], 0
    places = {name_key(column.name): k for k, column in enumerate(columns)}
    for feature in schema.features if schema.columns else columns:
        assert not isinstance(feature, Block)
        own = weights[start : (start := start + feature.width)]
        if isinstance(feature, Term):
            x = _derived(feature.expression, columns, double(feature.mean))
        else:
            x = f"x{places[name_key(feature.name)]}"
        if isinstance(feature, Category):
            levels = enumerate([*own, "0"][: other_code(feature) + 1])
            terms.append(f"CASE {x} {' '.join(f'WHEN {p} THEN {w}' for p, w in levels)} END")
        elif (feature.centre, feature.scale) == (0, 1):
            terms.append(f"{x} * {own[0]}")
        else:
            terms.append(f"({x} - {double(feature.centre)}) / {double(feature.scale)} * {own[0]}")
    return terms


def _derived(term: Expression, columns: Sequence[Number | Category], if_missing: str) -> str:
    """Of two columns with one name, the later is used."""
    places = {name_key(column.name): k for k, column in enumerate(columns)}
    value = term_value(term, lambda name: f"x{places[name_key(name)]}")
    used = [places[name_key(name)] for name in columns_in(term)]
    if not (gaps := " + ".join(f"m{k}" for k in used if isinstance(columns[k], Number))):
        return value
    read = " + ".join(f"x{k}" for k in used)
    return f"CASE WHEN {gaps} = 0 THEN {value}\n      WHEN {read} IS NOT NULL THEN {if_missing} END"


def _waves(weights: Floats, cosines: Cosines) -> str:
    """The Fourier features as rows to sum over: SQLite is slow to compile so many terms."""
    names = [f"f{k}" for k in range(len(cosines.frequencies))]
    names += ["phase", *(f"w{k}" for k in range(len(weights)))]
    rows = [list(map(double, row)) for row in np.vstack([*cosines, weights]).T.tolist()]
    rows[0] = [f"CAST({value} AS DOUBLE PRECISION)" for value in rows[0]]  # types the columns
    values = ",\n".join(f"    ({', '.join(row)})" for row in rows)
    return f"unpooled_waves({', '.join(names)}) AS MATERIALIZED (\n  VALUES\n{values}\n)"


def _class_steps(model: Model) -> dict[str, list[str]]:
    """The best of several scores, and the terms of their softmax."""
    scores = [f"s{k}" for k in range(len(model.schema.label.classes))]
    cases = [
        f"WHEN {' AND '.join(f'{score} >= {later}' for later in scores[k + 1 :])} THEN {score}"
        for k, score in enumerate(scores[:-1])
    ]
    best = "CASE " + "\n      ".join(cases) + f" ELSE {scores[-1]} END AS best"
    steps = {"best": [*scores, best]}
    if model.gives_probabilities:
        odds = [f"{_exp(f'{score} - best')} AS e{k}" for k, score in enumerate(scores)]
        steps["odds"] = [*scores, "best", *odds]
    return steps


def _exp(value: str) -> str:
    return f"EXP({clamped(value, -_EXPONENT, _EXPONENT)})"


def _outputs(model: Model) -> list[str]:
    places = range(len(figure_names(model, "score")))
    outputs = [_prediction(model), *(f"s{k}" for k in places)]
    if not model.gives_probabilities:
        return outputs
    if len(places) == 1:
        return [*outputs, f"1 / (1 + {_exp('-s0')})"]
    total = " + ".join(f"e{k}" for k in places)
    return outputs + [f"e{k} / ({total})" for k in places]


def _prediction(model: Model) -> str:
    classes = [text(own) for own in model.schema.label.classes]
    if len(classes) > 2:
        return f"CASE best {' '.join(f'WHEN s{k} THEN {own}' for k, own in enumerate(classes))} END"
    if classes:
        return f"CASE WHEN s0 > 0 THEN {classes[1]} WHEN s0 <= 0 THEN {classes[0]} END"
    if model.study.supervised:
        return _exp("s0") if has_log_link(model) else "s0"
    return "CASE WHEN s0 >= 0 THEN 1 WHEN s0 < 0 THEN -1 END"
