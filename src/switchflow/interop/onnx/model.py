"""The graph of a sampler: encode the context, move the noise, decode.

Inside, each column is a point. One loop goes over chunks of rows, so that memory does not grow
with rows times pieces, and another over the pieces, so that the graph does not grow with them.
"""

import json
from collections.abc import Callable
from functools import reduce
from importlib.metadata import version
from itertools import product
from operator import and_, or_

import numpy as np
from onnx import GraphProto, ModelProto, TensorProto, helper

from switchflow.files import PathLike, atomic_write
from switchflow.flow.conditional import ConditionalControl
from switchflow.flow.control import Control
from switchflow.flow.layers import Layer
from switchflow.interop.compact import Compact, Submatrix
from switchflow.interop.onnx.graph import Graph, Value, whole
from switchflow.sampler.boxed import PartialGivens
from switchflow.sampler.encodings.columns import NEW_LABEL
from switchflow.sampler.encodings.label import Label
from switchflow.sampler.sampler import Sampler

OPSET = 17

_ROWS_AT_ONCE = 4096
# The offsets of one chunk may take this many numbers.
_MOST_OFFSETS = 2**23
# A protocol buffer ends at 2 GiB.
_MOST_WEIGHTS = 2**28 - 2**20


def export(model: Sampler | Control, path: PathLike) -> None:
    """Write `to_onnx(model)` to a file, atomically."""
    content = to_onnx(model).SerializeToString()
    with atomic_write(path) as stream:
        stream.write(content)


def to_onnx(model: Sampler | Control) -> ModelProto:
    """The model in ONNX, with float64 inputs of any number of rows.

    A sampler takes `noise` (rows, d) and `given` (rows, c) to `draws` (rows, d), which are NaN at a
    context that it would refuse. The metadata holds, as JSON, `base`, `target_names`,
    `given_names`, `categories` (each column's labels in the order of their codes) and `times` (what
    the numbers count in a column of dates). A gap is NaN and a new label -1. A control takes
    `points` to `moved`.
    """
    if not isinstance(model, Sampler | Control):
        raise TypeError(f"to_onnx takes a Sampler or a Control, not a {type(model).__name__}")
    graph = _sampler_graph(model) if isinstance(model, Sampler) else _control_graph(model)
    result = helper.make_model_gen_version(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        producer_name="switchflow",
        producer_version=version("switchflow"),
    )
    if isinstance(model, Sampler):
        columns = *model.targets.columns, *model.givens.columns
        entries = {
            "base": model.base,
            "target_names": model.target_names,
            "given_names": model.given_names,
            "categories": {c.name: c.labels for c in columns if c.labels},
            "times": {
                c.name: c.time.describe() for c in (*model.targets.columns, *columns) if c.time
            },
        }
        helper.set_model_props(result, {key: json.dumps(entry) for key, entry in entries.items()})
    return result


def _control_graph(control: Control) -> GraphProto:
    graph, shape = Graph(), ["rows", control.dim]
    flow = ConditionalControl.ignoring_context(control, 0)
    points = graph.input(shape, "points")
    moved = _by_chunk(points, control.dim, _ROWS_AT_ONCE, lambda x: _moved(flow, x, []))
    return graph.finish(moved, shape, "moved")


def _sampler_graph(model: Sampler) -> GraphProto:
    graph, dim, width = Graph(), len(model.target_names), len(model.given_names)
    noise, given = graph.input(["rows", dim], "noise"), graph.input(["rows", width], "given")
    features = max(len(factor.flow.coupling) for factor in model.factors)
    size = int(np.clip(_MOST_OFFSETS // max(features, 1), 1, _ROWS_AT_ONCE))
    both = graph.op("Concat", noise, given, axis=1)
    draws = _by_chunk(both, dim, size, lambda chunk: _draws(model, chunk))
    return graph.finish(draws, ["rows", dim], "draws")


def _by_chunk(table: Value, dim: int, most: int, work: Callable[[Value], Value]) -> Value:
    """Apply `work`, from (columns, B) to (dim, B), to equal chunks of at most `most` rows."""
    graph, one = table.graph, whole([1])
    rows, columns = (graph.op("Shape", table, start=axis, end=axis + 1) for axis in (0, 1))
    chunks = rows / whole([most]) + one
    size = rows / chunks + one
    padded = graph.op("Pad", table, graph.concat([whole([0, 0]), chunks * size - rows, whole([0])]))
    body = graph.body()
    result = body.op("Transpose", work(body.op("Transpose", body.input([None, None]))), perm=[1, 0])
    stacked = graph.op("Reshape", padded, graph.concat([chunks, size, columns]))
    results = graph.op("Scan", stacked, body=body.finish(result), num_scan_inputs=1)
    return graph.op("Slice", graph.op("Reshape", results, whole([-1, dim])), whole([0]), rows)


def _draws(model: Sampler, chunk: Value) -> Value:
    xp, names = chunk.graph, (*model.target_names, *model.given_names)
    rows = {name: xp.take(chunk, [j]) for j, name in enumerate(names)}
    cells = {name: rows[name] for name in model.given_names}
    contexts = [p for c in model.givens.columns for p in c.encode(xp, cells[c.name])]
    labels = [column for column in model.targets.columns if isinstance(column, Label)]
    for label, factor in zip(labels, model.factors, strict=False):
        cells[label.name] = _code(factor.flow, rows[label.name], contexts)
        contexts += label.category.encode(xp, cells[label.name])
    for numbers in model.factors[len(labels) :]:
        u = _moved(numbers.flow, xp.concat([rows[n] for n in numbers.target_names]), contexts)
        points = [xp.take(u, [j]) for j in range(len(numbers.target_names))]
        inputs = xp.concat(contexts) if numbers.targets.reads_context and contexts else None
        encoded = [xp.take(inputs, [i]) for i in range(numbers.givens.width if inputs else 0)]
        drawn = numbers.targets.decode_in(xp, points, cells, encoded)
        cells |= dict(zip(numbers.target_names, drawn, strict=True))
    defined = _defined(model, chunk, [rows[name] for name in model.given_names], cells)
    return xp.where(defined, xp.concat([cells[name] for name in model.target_names]), np.nan)


def _code(flow: ConditionalControl, noise: Value, contexts: list[Value]) -> Value:
    """The label whose stretch of the probabilities holds the noise's level."""
    xp, count = noise.graph, flow.pieces.dim
    log_odds = _moved(flow, xp.zeros_like(noise) + np.zeros((count, 1)), contexts)
    odds = xp.exp(log_odds - xp.op("ReduceMax", log_odds, axes=[0]))
    totals = xp.op("MatMul", np.tri(count), odds)
    passed = xp.take(totals, range(count - 1)) < xp.take(totals, [count - 1]) * xp.ndtr(noise)
    return xp.op("ReduceSum", xp.op("Cast", passed, to=TensorProto.DOUBLE), whole([0]))


def _moved(flow: ConditionalControl, x: Value, contexts: list[Value]) -> Value:
    """The (d, B) points after all pieces."""
    xp, pieces = x.graph, flow.pieces
    if not len(pieces):
        return x
    compact, ones = Compact.of(flow), xp.zeros_like(xp.take(x, [0])) + 1
    weights = sum(block.values.size for block in (*compact.layers, compact.coupling))
    if weights + 2 * pieces.w.size + 4 * len(pieces) > _MOST_WEIGHTS:
        raise ValueError("the model's weights exceed the 2 GiB that an ONNX file holds")
    parts = [xp.concat(contexts or [ones])]
    for block, layer in zip(compact.layers, flow.layers, strict=True):
        levels = _affine(block, layer.bias, parts, ones)
        parts.append(_activated(layer, levels))
    mixed = _affine(compact.coupling, np.zeros(compact.coupling.values.shape[1]), parts, ones)
    sources = xp.concat([*_read(compact.copied, parts), mixed])
    offsets = xp.take(sources, flow.sharing.source) * flow.sharing.factor[:, None]

    # Two pieces at a time, since ONNX Runtime copies the points in each product. The second sees
    # the first one's motion through their overlap a'.u, and a spare one at the end moves nothing.
    step = xp.body()
    point, plane, overlap, motion = (step.input([None, None]) for _ in range(4))
    raised = step.take(offsets, step.input([2], kind=TensorProto.INT64))
    alone = step.op("Gemm", plane, point, raised)
    levels = step.op("Gemm", overlap, step.op("Relu", alone), alone)
    moved = step.op("Gemm", motion, step.op("Relu", levels), point)
    # A first coordinate that stays 1 carries the biases.
    planes = _in_pairs(np.column_stack([pieces.b, pieces.a]))
    motions = _in_pairs(np.pad(pieces.increments, ((0, 0), (1, 0)))).swapaxes(1, 2).copy()
    overlaps, places = np.tril(planes @ motions, -1), whole(_in_pairs(flow.sharing.offset))
    inputs = xp.concat([ones, x]), planes, overlaps, motions, places
    end = xp.op("Scan", *inputs, body=step.finish(moved), num_scan_inputs=4)
    return xp.take(end, range(1, pieces.dim + 1))


def _in_pairs(rows: np.ndarray) -> np.ndarray:
    padded = np.concatenate([rows, np.zeros_like(rows[: len(rows) % 2])])
    return padded.reshape(-1, 2, *rows.shape[1:])


def _activated(layer: Layer, levels: Value) -> Value:
    """A term gain (z - knot)_+ is gain max(z, knot) less a constant, and one product sums them."""
    xp, axis = levels.graph, whole([1])
    if layer.is_relu:
        return xp.op("Relu", levels)
    bent = xp.op("Max", xp.op("Unsqueeze", levels, axis), layer.knots[:, None])
    sums = xp.op("Squeeze", xp.op("MatMul", layer.gains.T[:, None].copy(), bent), axis)
    return sums - (layer.knots @ layer.gains)[:, None]


def _affine(block: Submatrix, bias: np.ndarray, parts: list[Value], ones: Value) -> Value:
    xp, weights = ones.graph, np.vstack([bias, block.values]).T.copy()
    return xp.op("MatMul", weights, xp.concat([ones, *_read(block, parts)]))


def _read(block: Submatrix, parts: list[Value]) -> list[Value]:
    xp = parts[0].graph
    return [parts[i] if rows is None else xp.take(parts[i], rows) for i, rows in block.reads]


def _defined(model: Sampler, chunk: Value, y: list[Value], cells: dict[str, Value]) -> Value:
    """Where the sampler would answer. ONNX cannot raise an error, and its Relu may swallow NaN."""
    xp, dim = chunk.graph, len(model.target_names)
    used = xp.take(
        chunk, np.flatnonzero(np.r_[np.ones(dim), model.givens.used & ~model.givens.takes_gaps])
    )
    tests = [xp.op("ReduceSum", used - used, whole([0])) <= 0]
    for column, values in zip(model.givens.columns, y, strict=True):
        if column.takes_gaps:
            values = xp.where(values <= np.inf, values, 0.0)
            tests.append(abs(values) < np.inf)
        if column.labels:
            codes = NEW_LABEL * column.takes_new_labels, len(column.labels) - 1
            tests.append(xp.op("Equal", values, xp.clip(xp.round(values), *codes)))
        elif column.strict:
            tests.append((values >= column.low) & (values <= column.high))
    for target in model.targets.columns:
        low, high = target.ends(xp, cells, inferred=False)
        if target.reads and low is not None and high is not None:
            tests.append(xp.asarray(low) <= high)
    if isinstance(model.givens, PartialGivens):
        tests.append(_served(model.givens, y))
    return reduce(and_, tests)


def _served(givens: PartialGivens, y: list[Value]) -> Value:
    """Whether each context touches a cell of the grid that is not refused."""
    xp, served, places = y[0].graph, givens.served, []
    for axis, values, stride in zip(givens.inner, y, served.strides, strict=True):
        inner = axis[:, None]
        passed = (xp.op("Cast", t, to=TensorProto.INT64) for t in (values > inner, values >= inner))
        places.append([xp.op("ReduceSum", p, whole([0])) * whole(stride) for p in passed])
    cells = xp.asarray(served.ravel())
    return reduce(or_, (xp.take(cells, sum(p[1:], p[0])) for p in product(*places)))
