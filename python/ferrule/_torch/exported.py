"""An ExportedProgram, as a source for `load`."""

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils._pytree import treespec_dumps

from ferrule import _core
from ferrule._errors import UnsupportedError
from ferrule._torch import operators
from ferrule._torch.graph_json import Json, program_json
from ferrule._torch.memory import Array, array_of, as_real

_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)


def source_of(program: ExportedProgram) -> _core.Source:
    """It is decomposed only if it must be, since that means tracing it again."""
    if refused := _core.aten_refusals(program_json(program.graph, program.graph_module)):
        targets = {node.target for node in program.graph.nodes if node.name in refused}
        program = program.run_decompositions(operators.export_decompositions(targets))

    names = {spec.arg.name: spec.target for spec in program.graph_signature.input_specs if spec.kind in _WEIGHTS}
    tensors = {**program.state_dict, **program.constants}
    json = program_json(
        program.graph,
        program.graph_module,
        names,
        output_specs=[_output_spec(spec.kind, spec.target) for spec in program.graph_signature.output_specs],
        out_spec=_tree_text(program),
        guards=program._guards_code,
        ranges=program.range_constraints,
    )
    return _core.Source.with_weights(json, {name: _weight(name, tensors[name]) for name in names.values()})


def _output_spec(kind: OutputKind, target: str | None) -> Json:
    name = kind.name.lower()
    return {name: {name.removesuffix("_mutation") + "_name": target}}


def _tree_text(program: ExportedProgram) -> str | None:
    """None if `forward` returns a class that has no name to be saved under. The outputs are then numbered."""
    try:
        return str(treespec_dumps(program.call_spec.out_spec))
    except (NotImplementedError, RuntimeError, TypeError):
        return None


def _weight(name: str, tensor: torch.Tensor) -> Array:
    if type(tensor) not in (torch.Tensor, torch.nn.Parameter) or tensor.is_meta or tensor.layout != torch.strided:
        raise UnsupportedError(
            f'the weight "{name}" is sparse, of a tensor subclass, or on the meta device\n'
            " help: replace it with a plain tensor before exporting"
        )
    return array_of(as_real(tensor.detach().cpu()))
