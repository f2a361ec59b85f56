// What the package's PyTorch side needs beyond `load`.
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "arrays.h"
#include "bindings.h"
#include "cache/digest.h"
#include "gil.h"
#include "importers/aten/refusals.h"
#include "importers/importer.h"

namespace ferrule::python {
namespace {

std::vector<std::string> aten_operators() {
  std::vector<std::string> names;
  for (const SupportedOperator& op : aten_importer().operators()) names.push_back(op.name);
  return names;
}

std::map<std::string, std::string> aten_refusals(const nb::bytes& json) {
  return aten::refusals_in({json.c_str(), json.size()});
}

std::string array_digest(nb::handle array) {
  const Tensor tensor = tensor_from(array);
  const ReleasedGil no_gil;
  return cache::Digest().add(tensor).text();
}

}  // namespace

void bind_pytorch(nb::module_& module) {
  module.def("aten_operators", aten_operators);
  module.def("aten_refusals", aten_refusals);
  module.def("array_digest", array_digest);
}

}  // namespace ferrule::python
