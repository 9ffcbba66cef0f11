"""Digests of TensorFlow's operations, without the names that depend on what was traced before."""

import graphlib
import hashlib
from typing import Any


class Functions:
    """Those of a graph's library, known by what they compute."""

    def __init__(self, library: Any) -> None:
        self._by_name = {one.signature.name: one for one in library.function}
        self._bodies: dict[str, str] = {}

    def operation(self, node: Any) -> Any:
        """All of it but its inputs."""
        attributes = [(k, self._attribute(node.attr[k])) for k in sorted(node.attr) if k[0] != "_"]
        return self._body(node.op) or node.op, attributes

    def described(self, nodes: Any, arguments: Any = ()) -> dict[str, str]:
        """Each operation by what it is and what it reads, as gradients have no fixed order."""
        known = {one.name: f"argument {at}" for at, one in enumerate(arguments)}
        known |= {one.name: f"input {at}" for at, one in enumerate(_placeholders(nodes))}
        by_name = {node.name: node for node in nodes}
        inputs = {
            node.name: [t.partition(":") for t in node.input if t[0] != "^"] for node in nodes
        }
        # A loop of TensorFlow 1 is a cycle, which is cut here and described last.
        ends = {node.name for node in nodes if node.op.endswith("NextIteration")}
        makers = {name: [maker for maker, *_ in own] for name, own in inputs.items()}
        order = graphlib.TopologicalSorter({name: set(makers[name]) - ends for name in makers})
        for name in order.static_order():
            if node := by_name.get(name):
                read = [(maker in ends or known[maker], at) for maker, _, at in inputs[name]]
                read = sorted(read) if node.op == "AddN" else read
                known[name] = _digest(known.get(name), self.operation(node), read)
        loops = ((name, end) for name in makers for end in ends.intersection(makers[name]))
        return known | {f"{end}>{name}": _digest(known[end], known[name]) for name, end in loops}

    def _body(self, name: str) -> str | None:
        if (function := self._by_name.get(name)) and name not in self._bodies:
            known = self.described(function.node_def, function.signature.input_arg)
            results = [
                function.ret[one.name].partition(":") for one in function.signature.output_arg
            ]
            self._bodies[name] = _digest(
                sorted(known.values()), [(known[maker], output) for maker, _, output in results]
            )
        return self._bodies.get(name)

    def _attribute(self, value: Any) -> Any:
        bodies = [self._body(function.name) for function in (value.func, *value.list.func)]
        return bodies if any(bodies) else value.SerializeToString(deterministic=True)


def trace_digest(function: Any) -> str:
    """Of a concrete function that cannot be frozen: its operations and captured constants."""
    definition = function.graph.as_graph_def()
    described = Functions(definition.library).described(definition.node)
    plain = (t for t in function.captured_inputs if t.dtype.is_numeric or t.dtype.is_bool)
    constants = [t.numpy().tobytes() for t in plain]
    return _digest(sorted(described.values()), constants)


def _placeholders(nodes: Any) -> list[Any]:
    return [node for node in nodes if node.op == "Placeholder"]


def _digest(*facts: Any) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
