// The field numbers are those of onnx.proto.

#include "importers/onnx/declaration.h"

#include "importers/common/wire.h"

namespace ferrule::onnx {
namespace {

void declare_graph(std::string_view message, Declaration& declared) {
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 2: declared.graph_name = field.text(); break;
      case 10: declared.graph_description = field.text(); break;
      case 11: declared.inputs.push_back(read_value_info(field.bytes())); break;
      case 12: declared.outputs.push_back(read_value_info(field.bytes())); break;
      default: break;
    }
  }
}

}  // namespace

Declaration read_declaration(std::string_view bytes) try {
  Declaration declared;
  for (Fields field(bytes); field.next();) {
    switch (field.number()) {
      case 2: declared.producer_name = field.text(); break;
      case 4: declared.domain = field.text(); break;
      case 5: declared.version = field.integer(); break;
      case 6: declared.description = field.text(); break;
      case 7: declare_graph(field.bytes(), declared); break;
      default: break;
    }
  }
  return declared;
} catch (const protozero::exception&) {
  return {};
}

}  // namespace ferrule::onnx
