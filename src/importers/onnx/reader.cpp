// The field numbers are those of onnx.proto.

#include <array>

#include "importers/common/common.h"
#include "importers/common/wire.h"
#include "importers/onnx/holders.h"
#include "importers/onnx/model.h"
#include "importers/onnx/tensor_reader.h"

namespace ferrule::onnx {
namespace {

void check_nesting(int depth) {
  if (depth > max_nesting) throw unsupported_error("subgraphs or types are nested more than {} deep", max_nesting);
}

std::string canonical_domain(std::string_view domain) { return std::string(domain == "ai.onnx" ? "" : domain); }

void read_opset(std::string_view message, Opsets& opsets) {
  std::string domain;
  int64_t version = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) domain = canonical_domain(field.bytes());
    if (field.number() == 2) version = field.integer();
  }
  opsets[domain] = version;
}

DeclaredAxis read_axis(std::string_view message) {
  DeclaredAxis axis;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) axis.size = field.integer();
    if (field.number() == 2) axis.name = field.text();
    if (field.number() == 3) axis.denotation = field.text();
  }
  if (axis.size && *axis.size < 0) axis.size.reset();
  return axis;
}

std::vector<DeclaredAxis> read_shape(std::string_view message) {
  std::vector<DeclaredAxis> shape;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) shape.push_back(read_axis(field.bytes()));
  }
  return shape;
}

void read_tensor_type(std::string_view message, ValueInfo& info) {
  int64_t code = 0;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) code = field.integer();
    if (field.number() == 2) info.shape = read_shape(field.bytes());
  }
  info.has_type = code != 0;
  try {
    if (info.has_type) info.dtype = element_type(code);
  } catch (const Error&) {
    info.unsupported_type = fmt::format("a tensor of element type {}", code);
  }
}

void read_type(std::string_view message, ValueInfo& info, int depth);

/// Exporters declare the values, which are scalars, with any shape.
void read_map_type(std::string_view message, ValueInfo& info, int depth) {
  int64_t key_code = 0;
  ValueInfo values;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) key_code = field.integer();
    if (field.number() == 2) read_type(field.bytes(), values, depth);
  }
  if (!values.is_tensor() || !values.unsupported_type.empty()) info.unsupported_type = "a map of more than scalars";
  info.has_type = values.has_type;
  info.dtype = values.dtype;
  try {
    info.key_dtype = element_type(key_code);
  } catch (const Error&) {
    info.unsupported_type = fmt::format("a map with keys of type {}", key_code);
  }
}

void read_type(std::string_view message, ValueInfo& info, int depth) {
  check_nesting(depth);
  const auto read_element = [&](std::string_view container) {
    for (Fields field(container); field.next();) {
      if (field.number() == 1) read_type(field.bytes(), info, depth + 1);
    }
  };
  for (Fields field(message); field.next();) {
    switch (field.number()) {
      case 1: read_tensor_type(field.bytes(), info); break;
      case 4:
        if (std::exchange(info.is_sequence, true)) info.unsupported_type = "a sequence of sequences";
        read_element(field.bytes());
        break;
      case 5: read_map_type(field.bytes(), info, depth + 1); break;
      case 7: info.unsupported_type = "an opaque object"; break;
      case 8: info.unsupported_type = "a sparse tensor"; break;
      case 9:
        if (std::exchange(info.is_optional, true) || info.is_sequence) info.unsupported_type = "a nested optional";
        read_element(field.bytes());
        break;
      default: break;
    }
  }
}

/// What an attribute of this AttributeType is when no field holds its value: writers may leave out zeros.
AttributeValue empty_attribute(int64_t type) {
  switch (type) {
    case 1: return 0.0F;
    case 2: return int64_t{0};
    case 3: return std::string();
    case 6: return std::vector<float>();
    case 7: return std::vector<int64_t>();
    case 8: return std::vector<std::string>();
    default: return {};
  }
}

template <typename T>
std::vector<T>& list_in(AttributeValue& value) {
  auto* list = std::get_if<std::vector<T>>(&value);
  return list != nullptr ? *list : value.emplace<std::vector<T>>();
}

void add_function(Model& model, Function function) {
  const std::tuple key{function.domain, function.name, function.overload};
  if (!model.functions.emplace(key, std::move(function)).second) {
    throw model_error("the function {} is defined twice", std::get<1>(key));
  }
}

class Reader {
 public:
  explicit Reader(const ModelSource& source) : tensors_(source) {}

  /// Nothing if there is no graph.
  std::optional<Model> read_model(std::string_view message) {
    Model model;
    bool has_graph = false;
    for (Fields field(message); field.next();) {
      has_graph |= field.number() == 7;
      switch (field.number()) {
        case 7: model.graph = read_graph(field.bytes()); break;
        case 8: read_opset(field.bytes(), model.opsets); break;
        case 14: model.metadata.push_back(read_entry(field.bytes())); break;
        case 25: add_function(model, read_function(field.bytes())); break;
        default: break;
      }
    }
    if (has_graph && model.opsets.empty())
      throw model_error("the model names no opset, so it may have been cut short (truncated) in a download");
    for (auto& [key, function] : model.functions) function.opsets.insert(model.opsets.begin(), model.opsets.end());
    return has_graph ? std::optional(std::move(model)) : std::nullopt;
  }

 private:
  Graph read_graph(std::string_view message) {
    Graph graph;
    const auto add_initializer = [&](const NamedTensor& named) {
      const auto [first, is_new] = graph.initializers.emplace(named.name, named.tensor);
      if (!is_new && first->second != named.tensor) {
        throw model_error("two initializers are named \"{}\", and their values differ", named.name);
      }
    };
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: graph.nodes.push_back(read_node(field.bytes())); break;
        case 5: add_initializer(tensors_.read_initializer(field.bytes())); break;
        case 11: graph.inputs.push_back(read_value_info(field.bytes())); break;
        case 12: graph.outputs.push_back(read_value_info(field.bytes())); break;
        case 15: add_initializer(tensors_.read_sparse(field.bytes())); break;
        default: break;
      }
    }
    for (ValueInfo& input : graph.inputs) input.has_default = graph.initializers.contains(input.name);
    order_nodes(graph);
    return graph;
  }

  Function read_function(std::string_view message) {
    Function function;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: function.name = field.text(); break;
        case 4: function.body.inputs.emplace_back().name = field.text(); break;
        case 5: function.body.outputs.emplace_back().name = field.text(); break;
        case 7: function.body.nodes.push_back(read_node(field.bytes())); break;
        case 9: read_opset(field.bytes(), function.opsets); break;
        case 10: function.domain = canonical_domain(field.bytes()); break;
        case 11: read_attribute(field.bytes(), function.defaults); break;
        case 13: function.overload = field.text(); break;
        default: break;
      }
    }
    order_nodes(function.body);
    return function;
  }

  GraphNode read_node(std::string_view message) {
    GraphNode node;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: node.inputs.push_back(field.text()); break;
        case 2: node.outputs.push_back(field.text()); break;
        case 3: node.name = field.text(); break;
        case 4: node.op = field.text(); break;
        case 5: read_attribute(field.bytes(), node.attributes); break;
        case 7: node.domain = canonical_domain(field.bytes()); break;
        case 8: node.overload = field.text(); break;
        default: break;
      }
    }
    return node;
  }

  void read_attribute(std::string_view message, Attributes& attributes) {
    std::string name;
    std::string reference;
    int64_t type = 0;
    AttributeValue value;
    for (Fields field(message); field.next();) {
      switch (field.number()) {
        case 1: name = field.text(); break;
        case 2: value = field.real(); break;
        case 3: value = field.integer(); break;
        case 4: value = field.text(); break;
        case 5: value = tensors_.read(field.bytes()).tensor; break;
        case 6: value = std::make_shared<const Graph>(read_graph(field.bytes())); break;
        case 7: field.append_to(list_in<float>(value)); break;
        case 8: field.append_to(list_in<int64_t>(value)); break;
        case 9: list_in<std::string>(value).push_back(field.text()); break;
        case 14: read_type(field.bytes(), value.emplace<ValueInfo>(), 0); break;
        case 20: type = field.integer(); break;
        case 21: reference = field.text(); break;
        case 22: value = tensors_.read_sparse(field.bytes()).tensor; break;
        default: break;
      }
    }
    if (std::holds_alternative<std::monostate>(value)) value = empty_attribute(type);
    attributes[name] = reference.empty() ? std::move(value) : AttributeReference{reference};
  }

  TensorReader tensors_;
};

/// A node takes far more memory once it is read, so a file with too many, or nested too deep, is refused first.
void count_nodes(std::string_view message, Holder holder, int depth, int64_t& count) {
  check_nesting(depth);
  for (Fields field(message); field.next();) {
    for (const auto& [outer, number, inner] : holdings) {
      if (outer != holder || number != field.number()) continue;
      if (inner == Holder::Node) check_node_count(++count);
      count_nodes(field.bytes(), inner, depth + (holder == Holder::Attribute ? 1 : 0), count);
    }
  }
}

Error not_a_model(std::string_view cause) { return model_error("this is not a valid ONNX model: {}", cause); }

}  // namespace

ValueInfo read_value_info(std::string_view message) {
  ValueInfo info;
  for (Fields field(message); field.next();) {
    if (field.number() == 1) info.name = field.text();
    if (field.number() == 2) read_type(field.bytes(), info, 0);
  }
  return info;
}

Model read_model(const ModelSource& source) {
  if (source.bytes.size() > UINT32_MAX) {
    throw not_a_model("it is over 4 GiB").with_help("save a model this large with external data");
  }
  try {
    int64_t nodes = 0;
    count_nodes(source.bytes, Holder::Model, 0, nodes);
    if (std::optional<Model> model = Reader(source).read_model(source.bytes)) return *std::move(model);
  } catch (const protozero::end_of_buffer_exception&) {
    throw not_a_model("it ends in the middle of a field, so it may have been cut short (truncated) in a download");
  } catch (const protozero::exception&) {
    throw not_a_model("it is damaged or in another format");
  }
  throw not_a_model("it holds no graph");
}

}  // namespace ferrule::onnx
