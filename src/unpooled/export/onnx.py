"""A model and its preprocessing as an ONNX graph, in double precision."""

from functools import partial, reduce

import numpy as np
from onnx import TensorProto, helper

from unpooled import __version__
from unpooled.arrays import Floats
from unpooled.errors import InputError
from unpooled.export.names import (
    BLOCK,
    check_columns,
    check_link,
    figure_names,
    has_log_link,
    offset_columns,
    output_names,
)
from unpooled.export.onnx_graph import OnnxGraph
from unpooled.export.onnx_terms import term_value
from unpooled.export.onnx_trees import forest_scores
from unpooled.models.expression import Forest, Graph
from unpooled.models.model import Model
from unpooled.schema.types import Block, Category, Term
from unpooled.tables.spelling import name_key

MAX_NUMBERS = 200_000_000  # a protocol buffer ends at 2 GiB
_OPSETS = {"": 13, "ai.onnx.ml": 2}
_IR_VERSION = 7


def to_onnx(model: Model) -> bytes:
    """The content of an `.onnx` file that gives what `unpooled predict` gives."""
    check_link(model)
    expression = model.predictor.graph()
    check_columns(model)
    if (numbers := expression.size + 2 * model.schema.width) > MAX_NUMBERS:
        raise InputError(
            f"The model needs {numbers:,} numbers, and an ONNX file holds {MAX_NUMBERS:,}. "
            "Train a smaller model."
        )
    inputs = input_names(model)
    graph = OnnxGraph([*inputs, *output_names(model)])
    by_column = dict(zip(map(name_key, _columns(model)), inputs, strict=True))
    scores = _scores(graph, model, expression, by_column)
    for column in model.schema.columns:  # one whose terms were all empty is still an input
        kind = TensorProto.STRING if isinstance(column, Category) else TensorProto.DOUBLE
        graph.take(by_column[name_key(column.name)], kind)
    graph.inputs.sort(key=lambda given: inputs.index(given.name))
    graph.give("prediction", *_prediction(graph, model, scores))
    for place, name in enumerate(figure_names(model, "score")):
        graph.give(name, graph.column(scores, place))
    if model.gives_probabilities:
        chances = _probabilities(graph, model, scores)
        for place, name in enumerate(figure_names(model, "probability")):
            graph.give(name, graph.column(chances, place))
    proto = helper.make_model(
        helper.make_graph(graph.nodes, "unpooled", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="unpooled",
        producer_version=__version__,
        doc_string="\n".join(model.export_caveats()),
    )
    return bytes(proto.SerializeToString())


def input_names(model: Model) -> list[str]:
    """The columns' names. ONNX has one namespace, so a column named as an output gets a suffix."""
    names, outputs = _columns(model), output_names(model)
    for place, name in enumerate(names):
        if name in outputs:
            while name in outputs or name in names:
                name += "_input"
            names[place] = name
    return names


def _columns(model: Model) -> list[str]:
    columns = [*model.schema.columns, *offset_columns(model.schema)]
    return list({name_key(own.name): own.name for own in columns}.values()) or [BLOCK]


def _scores(graph: OnnxGraph, model: Model, expression: Graph, inputs: dict[str, str]) -> str:
    if isinstance(expression, Forest):
        return forest_scores(graph, model.schema, expression, inputs)
    if expression.inputs is None:
        sums = _projected(graph, model, inputs, expression.weights.T)
    else:
        frequencies, phases = expression.inputs
        # Many releases of onnxruntime have Sin for doubles, but not Cos.
        angles = graph.add("Add", _projected(graph, model, inputs, frequencies), phases + np.pi / 2)
        sums = graph.add("MatMul", graph.add("Sin", angles), expression.weights.T)
    if offset := model.schema.offset:
        value, _ = term_value(graph, offset, offset_columns(model.schema), inputs)
        sums = graph.add("Add", sums, value)
    return graph.add("Add", sums, expression.intercepts)


def _projected(graph: OnnxGraph, model: Model, inputs: dict[str, str], matrix: Floats) -> str:
    """The encoded rows times `matrix`, summed over the columns without forming those rows."""
    (mean, centre, scale), terms = model.schema.scaling(), []
    for feature, span in model.schema.spans():
        if isinstance(feature, Category):
            weights = np.vstack([matrix[span], np.zeros(matrix.shape[1])])
            codes = graph.codes(inputs[name_key(feature.name)], feature)
            terms.append(graph.add("Gather", weights, codes, axis=0))
            continue
        if isinstance(feature, Term):
            values, present = term_value(graph, feature.expression, model.schema.columns, inputs)
        else:
            name = BLOCK if isinstance(feature, Block) else feature.name
            values, present = graph.numbers(inputs[name_key(name)], feature)
        filled = graph.add("Where", present, values, mean[span])
        # onnxruntime would fuse a Div into the MatMul in single precision, so the weights take it.
        centred = graph.add("Sub", filled, centre[span])
        terms.append(graph.add("MatMul", centred, matrix[span] / scale[span, np.newaxis]))
    return reduce(partial(graph.add, "Add"), terms)


def _prediction(graph: OnnxGraph, model: Model, scores: str) -> tuple[str, int]:
    first, classes = graph.column(scores, 0), model.schema.label.classes
    if model.study.supervised and not classes:
        return graph.add("Exp", first) if has_log_link(model) else first, TensorProto.DOUBLE
    if len(classes) > 2:
        codes = graph.add("ArgMax", scores, axis=1, keepdims=0)
    else:
        above = graph.add("Greater" if classes else "GreaterOrEqual", first, 0.0)
        codes = graph.add("Cast", above, to=TensorProto.INT64)
    # A row without a score takes the last entry of the labels, which is no class.
    codes = graph.add("Where", graph.add("Equal", first, first), codes, np.int64(-1))
    if classes:
        return graph.add("Gather", np.array([*classes, ""], object), codes), TensorProto.STRING
    return graph.add("Gather", np.array([-1, 1, 0], np.int64), codes), TensorProto.INT64


def _probabilities(graph: OnnxGraph, model: Model, scores: str) -> str:
    if len(model.schema.label.classes) > 2:
        return graph.add("Softmax", scores, axis=1)
    return graph.add("Div", 1.0, graph.add("Add", 1.0, graph.add("Exp", graph.add("Neg", scores))))
