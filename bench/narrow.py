"""Models whose weights are narrower than float32, made from the float ones by ONNX Runtime's own tools."""

import logging
from pathlib import Path


def write_4_bit(source: Path, destination: Path, accuracy_level: int | None = None) -> None:
    """With the quantiser's defaults: blocks of 128, zero points, and float32 activations unless a level is given."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
    from onnxruntime.quantization.onnx_model import ONNXModel

    logging.getLogger().setLevel(logging.WARNING)  # importing the quantiser has lowered it
    model = ONNXModel(onnx.load(source))
    model.replace_gemm_with_matmul()  # the quantiser passes over Gemm, which is every layer of GPT-2 but the last
    quantiser = MatMulNBitsQuantizer(model.model, accuracy_level=accuracy_level)
    quantiser.process()
    quantiser.model.save_model_to_file(str(destination))


def write_float16(source: Path, destination: Path) -> None:
    """Weights and activations in float16, between inputs and outputs that stay float32."""
    import onnx
    from onnxruntime.transformers.float16 import convert_float_to_float16
    from onnxruntime.transformers.onnx_model import OnnxModel

    model = OnnxModel(convert_float_to_float16(onnx.load(source), keep_io_types=True))
    model.topological_sort()
    onnx.save(model.model, destination)


def write_bfloat16(source: Path, destination: Path) -> None:
    """ONNX Runtime has no converter to bfloat16, so this changes the type in its float16 model."""
    from onnx import TensorProto

    write_float16(source, destination)
    _change_type(destination, destination, TensorProto.BFLOAT16)


def write_widened(source: Path, destination: Path) -> None:
    """A model in half precision as one in float32, with the very same weights."""
    from onnx import TensorProto

    _change_type(source, destination, TensorProto.FLOAT)


def _change_type(source: Path, destination: Path, data_type: int) -> None:
    import onnx
    from onnx import TensorProto, helper, numpy_helper

    halves = (TensorProto.FLOAT16, TensorProto.BFLOAT16)
    model = onnx.load(source)
    del model.graph.value_info[:]
    attributes = [attribute for node in model.graph.node for attribute in node.attribute]
    for tensor in [*model.graph.initializer, *(attribute.t for attribute in attributes)]:
        if tensor.data_type in halves:
            values = numpy_helper.to_array(tensor).astype(helper.tensor_dtype_to_np_dtype(data_type))
            tensor.CopyFrom(numpy_helper.from_array(values, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i in halves:
            attribute.i = data_type
    onnx.save(model, destination)
