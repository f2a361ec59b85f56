#include "importers/common/idioms.h"
#include "importers/onnx/converter_table.h"

namespace ferrule::onnx {

void add_einsum_converters(ConverterTable& table) {
  table.add("Einsum", 12, [](const NodeContext& node) { return idioms::einsum(node.text("equation"), node.inputs()); });
}

}  // namespace ferrule::onnx
