"""Whether a model's last operations give logits or probabilities, in any runtime's graph."""

import re
from collections.abc import Callable, Iterable
from typing import Any

# Operations' names, as TensorFlow, TFLite, ONNX and PyTorch's autograd spell them.
_KINDS = {
    "shape": "reshape|(un)?squeeze|cast|transpose|expanddims|flatten|identity|(unsafe)?view|permute"
    "|tocopy|clone|t|(de)?quantize(linear)?",
    "softmax": "(qlinear)?softmax",
    "sigmoid": "(qlinear)?sigmoid|logistic",
    "log_softmax": "logsoftmax",
    "product": "(qlinear)?(matmul|conv)|q?gemm|conv2d|convolution|fullyconnected|(add)?mm",
    "bias": "biasadd|add",
    "mix": "add(v2|n)|mul|(real)?div|concat(v2|enation)?|cat|pack|stack|gather(v2)?|index(select)?"
    "|(strided)?slice|(reduce)?(mean|sum)",
}


def evident_outputs(
    last: Any, name_of: Callable[[Any], str], makers_of: Callable[[Any], Iterable[Any]]
) -> str | None:
    """`makers_of` gives the operations that make one's inputs, or None for an input without one."""

    def kind(node: Any) -> str | None:
        name = "" if node is None else re.sub(r"_|backward\d*$", "", name_of(node).lower())
        return next((kind for kind, names in _KINDS.items() if re.fullmatch(names, name)), None)

    def behind(nodes: Iterable[Any], kinds: tuple[str, ...], depth: int = 8) -> list[Any]:
        """The nearest operations of other kinds."""
        found = []
        for node in (node for node in nodes if node is not None):
            is_passed = depth and kind(node) in kinds
            found += behind(makers_of(node), kinds, depth - 1) if is_passed else [node]
        return found

    ends = set(map(kind, behind([last], ("shape",))[:1]))
    if ends & {"softmax", "sigmoid", "log_softmax"}:
        return "logits" if "log_softmax" in ends else "probabilities"

    def product_at(nodes: Iterable[Any]) -> Any:
        return next((n for n in behind(nodes, ("shape", "bias")) if kind(n) == "product"), None)

    if (product := product_at([last])) is None:
        return None
    while (earlier := product_at(makers_of(product))) is not None:
        product = earlier
    sources = behind(makers_of(product), ("shape", "bias", "mix"))
    # Weights have no makers. A sigmoid beside other values is a gate, as in swish.
    made = {kind(one) for one in sources if any(maker is not None for maker in makers_of(one))}
    if "softmax" in map(kind, sources):
        return None  # The product may group the classes, or be a layer like any other.
    return None if made == {"sigmoid"} else "logits"
