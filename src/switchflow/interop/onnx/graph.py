"""An array namespace whose operations add nodes to an ONNX graph."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper


def _binary(operator: str, swapped: bool = False) -> Callable[["Value", Any], "Value"]:
    return lambda x, y: x.graph.op(operator, *((y, x) if swapped else (x, y)))


def _unary(operator: str) -> Callable[["Graph", Any], "Value"]:
    return lambda graph, x: graph.op(operator, x)


class Value:
    """A tensor of a graph, with Python's arithmetic."""

    # NumPy's scalars must leave the operation to us.
    __array_ufunc__ = None

    def __init__(self, graph: "Graph", name: str) -> None:
        self.graph, self.name = graph, name

    __add__, __radd__ = _binary("Add"), _binary("Add", swapped=True)
    __sub__, __rsub__ = _binary("Sub"), _binary("Sub", swapped=True)
    __mul__, __rmul__ = _binary("Mul"), _binary("Mul", swapped=True)
    __truediv__, __rtruediv__ = _binary("Div"), _binary("Div", swapped=True)
    __gt__, __ge__ = _binary("Greater"), _binary("GreaterOrEqual")
    __lt__, __le__ = _binary("Less"), _binary("LessOrEqual")
    __and__, __or__ = _binary("And"), _binary("Or")

    def __neg__(self) -> "Value":
        return self.graph.op("Neg", self)

    def __abs__(self) -> "Value":
        return self.graph.op("Abs", self)


class Graph:
    """The nodes so far. A Python number is a float64 constant; an array keeps its type."""

    float64 = np.float64

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self._numbers = numbers or count()
        self._nodes: list[NodeProto] = []
        self._inputs: list[ValueInfoProto] = []
        self._constants: list[TensorProto] = []

    def body(self) -> "Graph":
        """A graph for a loop in this one, whose values it may read."""
        return Graph(self._numbers)

    def input(self, shape: Any = None, name: str = "", kind: int = TensorProto.DOUBLE) -> Value:
        value = Value(self, name or self._name())
        self._inputs.append(helper.make_tensor_value_info(value.name, kind, shape))
        return value

    def finish(self, result: Value, shape: Any = (None, None), name: str = "") -> GraphProto:
        """The graph whose one output is `result`. ONNX Runtime before 1.24 needs its rank."""
        name = name or self._name()
        self._nodes.append(helper.make_node("Identity", [result.name], [name]))
        output = helper.make_tensor_value_info(name, TensorProto.DOUBLE, shape)
        return helper.make_graph(self._nodes, name, self._inputs, [output], self._constants)

    def op(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        names, output = [self.asarray(value).name for value in inputs], self._name()
        self._nodes.append(helper.make_node(operator, names, [output], **attributes))
        return Value(self, output)

    def asarray(self, value: Any, dtype: Any = None) -> Value:
        if isinstance(value, Value):
            return value
        values = value if isinstance(value, np.ndarray) else np.array(value, dtype=np.float64)
        self._constants.append(numpy_helper.from_array(values, self._name()))
        return Value(self, self._constants[-1].name)

    def take(self, x: Any, indices: Any) -> Value:
        """Rows of `x`."""
        return self.op("Gather", x, indices if isinstance(indices, Value) else whole(indices))

    def concat(self, parts: Sequence[Any]) -> Value:
        """The rows of all parts."""
        return self.op("Concat", *parts, axis=0)

    exp, log, sqrt, round = _unary("Exp"), _unary("Log"), _unary("Sqrt"), _unary("Round")
    sin = _unary("Sin")

    def where(self, condition: Value, yes: Any, no: Any) -> Value:
        return self.op("Where", condition, yes, no)

    def zeros_like(self, x: Value) -> Value:
        return self.op("Expand", 0.0, self.op("Shape", x))

    def clip(self, x: Value, low: Any, high: Any) -> Value:
        x = x if low is None else self.op("Max", x, low)
        return x if high is None else self.op("Min", x, high)

    # ONNX lacks the functions below, or ONNX Runtime does in float64.

    def log1p(self, x: Value) -> Value:
        # The quotient undoes the rounding of 1 + x.
        rounded = (1 + x) - 1
        return self.where(abs(rounded) > 0, self.log(1 + x) * (x / rounded), x)

    def expm1(self, x: Value) -> Value:
        return self.op("Tanh", x / 2) * (self.exp(x) + 1)

    def sinh(self, x: Value) -> Value:
        return self.op("Tanh", x) * (self.exp(x) + self.exp(-x)) / 2

    def asinh(self, x: Value) -> Value:
        size = abs(x)
        near = self.log1p(size + x * x / (1 + self.sqrt(1 + x * x)))
        return self.op("Sign", x) * self.where(size > 1e8, self.log(size) + np.log(2), near)

    def ndtr(self, x: Value) -> Value:
        # The normal distribution function, to float32's 1e-7.
        erf = self.op("Erf", self.op("Cast", x / 2**0.5, to=TensorProto.FLOAT))
        return (self.op("Cast", erf, to=TensorProto.DOUBLE) + 1) / 2

    def atan2(self, y: Value, x: Value) -> Value:
        rough = self.op("Atan", self.op("Cast", y / x, to=TensorProto.FLOAT))
        angle = self.op("Cast", rough, to=TensorProto.DOUBLE)
        # A step of Newton's method restores the digits that float32 lost.
        sine, cosine = self.sin(angle), self.sin(angle + np.pi / 2)
        angle = angle + (y * cosine - x * sine) / (x * cosine + y * sine)
        return self.where(x < 0, angle + self.where(y < 0, -np.pi, np.pi), angle)

    def _name(self) -> str:
        return f"v{next(self._numbers)}"


def whole(values: Any) -> np.ndarray:
    """A constant of the type that ONNX wants for shapes and indices."""
    return np.array(values, dtype=np.int64)
