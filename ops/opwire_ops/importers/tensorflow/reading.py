"""A GraphDef, or a signature of a SavedModel, as nodes to lower."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import tensorflow as tf

from opwire_ops.core.errors import InvalidArgument, show
from opwire_ops.graph.model import Model
from opwire_ops.graph.op import Op
from opwire_ops.importers import walk
from opwire_ops.importers.files import not_a, read_message
from opwire_ops.importers.tensorflow import KERAS_SUFFIXES, saved_model, saved_model_file
from opwire_ops.importers.tensorflow.attributes import decoded
from opwire_ops.importers.tensorflow.functions import Endpoint, Library, Node, Scope, call, run_for
from opwire_ops.importers.tensorflow.nodes import ADVICE, changes_variable, lowerings
from opwire_ops.importers.values import Value

_KIND = "a frozen TensorFlow GraphDef"
_INPUTS = ("Placeholder", "PlaceholderWithDefault")
_NEVER_RESULTS = ("Assert", "Const", "NoOp", "Placeholder")


def import_graph(source: object, outputs: str | Sequence[str] | None, signature: str | None) -> Model[Op]:
    wanted = None if outputs is None else _names(outputs)
    if isinstance(source, str | PathLike) and (path := saved_model_file(Path(source))):
        return _import_signature(path, wanted, signature)
    if signature is not None:
        raise InvalidArgument("only a SavedModel has signatures, and this is a GraphDef")
    graph = _load(source)
    results = {name: Endpoint.parse(name) for name in wanted or _names(_unconsumed(graph))}
    inputs = {Endpoint(node.name): (node.name, node.attr) for node in graph.node if node.op in _INPUTS}
    return _Reader(graph).lower(results, inputs, {})


def _names(outputs: object) -> list[str]:
    listed = [outputs] if isinstance(outputs, str) else outputs
    if not isinstance(listed, Sequence) or not listed or not all(isinstance(name, str) for name in listed):
        raise InvalidArgument(f"outputs must be the names of one or more nodes, got {show(listed)}")
    return list(listed)


def _import_signature(path: Path, wanted: list[str] | None, name: str | None) -> Model[Op]:
    meta = saved_model.meta_graph(path)
    signature, reader = saved_model.signature_of(meta, name), _Reader(meta.graph_def)
    inputs = {
        endpoint: (key, saved_model.as_attributes(signature.inputs[key]))
        for key, endpoint in saved_model.endpoints(signature.inputs).items()
    }
    variables = saved_model.variables(meta, reader.library, path)
    return reader.lower(saved_model.endpoints(signature.outputs, wanted), inputs, variables)


def _load(source: object) -> Any:
    if isinstance(source, tf.compat.v1.GraphDef):
        return source
    if not isinstance(source, str | PathLike):
        raise InvalidArgument(
            "expected a SavedModel's folder, or a GraphDef, as from graph.as_graph_def(), or the path of one, "
            f"got a {type(source).__name__}"
        )
    graph, path = tf.compat.v1.GraphDef(), Path(source)
    if path.is_dir():
        raise InvalidArgument(f"{show(str(path))} is not a SavedModel, since it has no saved_model.pb")
    if path.suffix in KERAS_SUFFIXES:
        raise InvalidArgument(f"{show(str(path))} is a Keras model: call its export(folder), and import that folder")
    read_message(path, graph, _KIND, as_text=path.suffix == ".pbtxt")
    if not graph.node or not all(node.op for node in graph.node):
        raise not_a(_KIND, path)
    return graph


def _unconsumed(graph: Any) -> list[str]:
    # `versions` is written last. Without it, the nodes that we see last may not be the graph's last.
    if not graph.HasField("versions"):
        raise InvalidArgument("the graph has no versions, so it may be truncated; if it is whole, name its outputs")
    consumed = {Endpoint.parse(reference).node for node in graph.node for reference in node.input}
    return [node.name for node in graph.node if node.name not in consumed and node.op not in _NEVER_RESULTS]


def _require_no_writes(types: Iterable[str]) -> None:
    """No output reads a write, so it would be skipped, and what then reads the variable would be wrong."""
    if writes := sorted(filter(changes_variable, types)):
        raise InvalidArgument(
            f"the model has unsupported node types: {', '.join(writes)}; "
            "they change variables, which are constants here, so export the model for inference"
        )


class _Reader:
    """Turns the nodes of one GraphDef, and of its functions, into the walk's nodes."""

    def __init__(self, graph: Any) -> None:
        self.library = Library(graph)
        self._graph = graph
        self._lowerings = lowerings()

    def lower(
        self,
        outputs: Mapping[str, Endpoint],
        inputs: Mapping[Endpoint, tuple[str, Mapping[str, Any]]],
        variables: Mapping[Endpoint, Callable[[], Value]],
    ) -> Model[Op]:
        """The ops of `outputs`. Each of `inputs` has the name of its feed, and the attributes of a placeholder."""
        running = run_for(self._graph, map(str, [*outputs.values(), *inputs]))
        _require_no_writes(self.library.extent(running).types)
        scope = Scope(self.library, running)
        nodes = list(scope.inlined())
        results = {key: scope.endpoint(str(endpoint)) for key, endpoint in outputs.items()}
        fed = {scope.endpoint(str(endpoint)): declared for endpoint, declared in inputs.items()}

        defaults = {Endpoint(node.name): node.inputs for node in nodes if node.type == "PlaceholderWithDefault"}
        sources = [walk.Node(x.node, "Variable", [], {0: str(x)}, read, dict) for x, read in variables.items()]
        for x, (name, attributes) in fed.items():
            sources.append(self._walked(Node(name, "Placeholder", defaults.get(x, []), attributes), {0: str(x)}))
        others = self._to_lower(nodes, results.values(), replaced={*fed, *variables})
        return walk.lower([*sources, *others], {key: str(x) for key, x in results.items()}, ADVICE, map(str, fed))

    def _to_lower(
        self, nodes: Sequence[Node], results: Iterable[Endpoint], replaced: Container[Endpoint] = ()
    ) -> list[walk.Node]:
        outputs: defaultdict[str, dict[int, str]] = defaultdict(dict)  # only a node's readers name its outputs
        for endpoint in [*results, *(each for node in nodes for each in node.inputs)]:
            if endpoint not in replaced:
                outputs[endpoint.node][endpoint.position] = str(endpoint)
        return [self._walked(node, outputs[node.name]) for node in nodes]

    def _walked(self, node: Node, outputs: Mapping[int, str]) -> walk.Node:
        inputs, lowering = list(map(str, node.inputs)), self._lowerings.get(node.type)
        return walk.Node(node.name, node.type, inputs, outputs, lowering, partial(self._attributes, node))

    def _attributes(self, node: Node) -> dict[str, Any]:
        """The node's attributes, without the underscored ones, which are notes for TensorFlow's own tools."""
        definition = self.library.definition(node.type)
        declared = definition.attr if definition else ()
        defaults = {each.name: each.default_value for each in declared if each.HasField("default_value")}
        return {"name": node.name} | {
            key: partial(self._branch, each.func.name) if each.HasField("func") else decoded(each)
            for key, each in (defaults | dict(node.attributes)).items()
            if not key.startswith("_")
        }

    def _branch(self, function: str, inputs: Sequence[Value]) -> list[Value]:
        """The results of a function that is inlined only when its caller's lowering asks for them."""
        arguments = [Endpoint("", position) for position in range(len(inputs))]
        body, results = call(self.library, function, arguments, prefix="")
        given = dict(zip(map(str, arguments), inputs, strict=True))
        return walk.lower_body(self._to_lower(body, results), given, list(map(str, results)), ADVICE)
