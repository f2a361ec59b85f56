#include "cli/json.h"

#include "cli/inspect/report.h"
#include "inspect_page.h"

namespace ferrule::cli {
namespace {

Json ports_json(std::span<const runtime::Port> ports) {
  Json rows = Json::array();
  for (const runtime::Port& port : ports) {
    Json shape = port.shape ? Json::array() : Json();
    Json typical = shape;
    for (const runtime::Axis& axis : port.shape.value_or(std::vector<runtime::Axis>())) {
      shape.push_back(axis.is_fixed() ? Json(axis.min) : text_or_null(axis.name));
      typical.push_back(axis.typical);
    }
    rows.push_back({{"name", port.name},
                    {"type", type_text(port)},
                    {"dtype", long_name_of(port.dtype)},
                    {"shape", shape},
                    {"typical_shape", typical},
                    {"required", port.is_required()}});
  }
  return rows;
}

Json weights_json(const Inspection::Weights& weights) {
  return {{"tensors", weights.tensors}, {"elements", weights.elements}, {"bytes", weights.bytes}};
}

Json kernels_json(const Inspection& inspection) {
  Json rows = Json::array();
  for (const Inspection::Box& box : inspection.boxes) {
    Json nodes = Json::array();
    for (const int place : box.nodes) {
      nodes.push_back({{"name", inspection.nodes[place].name}, {"op", inspection.nodes[place].op}});
    }
    rows.push_back(
        {{"kind", box.kind}, {"backend", box.backend}, {"nodes", nodes}, {"flops", box.flops}, {"bytes", box.bytes}});
  }
  return rows;
}

Json as_json(const Inspection& inspection) {
  const Totals totals = totals_of(inspection);
  const bool compiles = inspection.artifact.has_value();
  const auto if_compiled = [&](int64_t number) { return compiles ? Json(number) : Json(); };
  Json weights = weights_json(totals.weights);
  weights["packed_bytes"] = if_compiled(totals.packed_bytes);
  weights["types"] = Json::object();
  for (const auto& [dtype, of_type] : inspection.weights) weights["types"][long_name_of(dtype)] = weights_json(of_type);
  Json nodes = Json::array();
  for (const runtime::SourceNode& node : inspection.nodes) {
    nodes.push_back({{"name", node.name}, {"op", node.op}, {"backend", node.backend}, {"reason", node.reason}});
  }
  Json unsupported = Json::array();
  for (const auto& [what, names] : inspection.unsupported) unsupported.push_back({{"what", what}, {"names", names}});
  const runtime::Metadata& metadata = inspection.signature.metadata;

  return {{"inputs", ports_json(inspection.signature.inputs)},
          {"outputs", ports_json(inspection.signature.outputs)},
          {"metadata", Json::object_t(metadata.begin(), metadata.end())},
          {"operators", Json::object_t(totals.operators.begin(), totals.operators.end())},
          {"weights", weights},
          {"flops", if_compiled(totals.flops)},
          {"planned_bytes", if_compiled(compiles ? inspection.artifact->description.planned_bytes : 0)},
          {"output_bytes", if_compiled(totals.output_bytes)},
          {"targets", inspection.targets},
          {"kernels", compiles ? kernels_json(inspection) : Json::array()},
          {"nodes", nodes},
          {"unsupported", unsupported},
          {"not_compiled", text_or_null(inspection.obstacle)}};
}

Json boxes_json(const Inspection& inspection, const BoxTimes& times) {
  Json rows = Json::array();
  for (const Inspection::Box& box : inspection.boxes) {
    rows.push_back({{"kind", box.kind},
                    {"backend", box.backend},
                    {"nodes", box.nodes},
                    {"flops", box.flops},
                    {"bytes", box.bytes},
                    {"ms", times.seconds.empty() ? Json() : Json(times.seconds[rows.size()] * 1e3)},
                    {"kernel", box.kernel},
                    {"result", box.result},
                    {"reads", box.reads},
                    {"inputs", box.inputs},
                    {"outputs", box.outputs}});
  }
  return rows;
}

/// With no "<" in it, text cannot end the element that holds it or open a comment. In JSON one occurs only in a string.
std::string as_element_text(const Json& json) {
  std::string text;
  for (const char c : json.dump(-1, ' ', true, Json::error_handler_t::replace)) {
    text += c == '<' ? std::string_view("\\u003c") : std::string_view(&c, 1);
  }
  return text;
}

}  // namespace

void print_as_json(const Inspection& inspection) { print_json(as_json(inspection)); }

std::string as_page(const Inspection& inspection, const std::string& title, const BoxTimes& times) {
  Json data = as_json(inspection);
  data.erase("kernels");
  data["title"] = title;
  data["boxes"] = boxes_json(inspection, times);
  data["scripts"] = inspection.scripts;
  data["not_timed"] = times.obstacle;
  return fmt::format(fmt::runtime(embedded::page_html), fmt::arg("style", embedded::page_css),
                     fmt::arg("data", as_element_text(data)), fmt::arg("layout", embedded::layout_js),
                     fmt::arg("script", embedded::page_js));
}

}  // namespace ferrule::cli
