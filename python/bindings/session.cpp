#include "sessions/session.h"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "bindings.h"
#include "bound_model.h"
#include "gil.h"
#include "os/float_mode.h"
#include "ports.h"
#include "stopping.h"

namespace ferrule::python {
namespace {

using sessions::Fetch;
using sessions::Session;
using sessions::SessionOptions;

/// It is a model too, which is how `InferenceSession.ferrule_model` sees it.
struct BoundSession : BoundModel {
  using BoundModel::BoundModel;

  std::shared_ptr<const Session> session() const { return std::static_pointer_cast<const Session>(model()); }
};

/// Whatever goes wrong in `work` has a code of ONNX Runtime's, and so becomes one of its exceptions.
template <typename Work>
auto with_failures(const Work& work) try {
  return work();
} catch (const sessions::Failure&) {
  throw;
} catch (const Error& error) {
  throw sessions::Failure(error);
}

std::map<std::string, Tensor> named_tensors(nb::handle arrays) {
  std::map<std::string, Tensor> tensors;
  for (const auto [name, array] : nb::cast<nb::dict>(arrays)) tensors[bytes_from(name)] = tensor_from(array);
  return tensors;
}

/// From a `ferrule.onnxruntime.SessionOptions`.
SessionOptions session_options(nb::handle given) {
  using Sizes = std::map<std::string, int64_t>;
  const auto path = [&](const char* name) {
    return bytes_from(nb::module_::import_("os").attr("fsencode")(given.attr(name)));
  };
  return {
      .threads = nb::cast<int>(given.attr("intra_op_num_threads")),
      .entries = nb::cast<std::map<std::string, std::string>>(given.attr("_entries")),
      .sizes_by_name = nb::cast<Sizes>(given.attr("_sizes_by_name")),
      .sizes_by_denotation = nb::cast<Sizes>(given.attr("_sizes_by_denotation")),
      .initializers = named_tensors(given.attr("_initializers")),
      .files = named_tensors(given.attr("_files")),
      .optimized_model_path = path("optimized_model_filepath"),
      .profile_prefix =
          nb::bool_(given.attr("enable_profiling")) ? std::optional(path("profile_file_prefix")) : std::nullopt,
  };
}

/// `model` is a path as bytes, or a Source.
void open_into(BoundSession* bound, nb::handle model, nb::handle given, const runtime::CancelToken& load_cancel) {
  SessionOptions options = with_failures([&] { return session_options(given); });
  options.load_cancel = &load_cancel;
  const ModelSource* source = nb::isinstance<nb::bytes>(model) ? nullptr : nb::cast<const ModelSource*>(model);
  const std::filesystem::path path = source == nullptr ? bytes_from(model) : "";
  std::shared_ptr<const Session> session;
  work_interruptibly(
      [&] { session = source == nullptr ? Session::open(path, options) : Session::open(*source, options); });
  new (bound) BoundSession(std::move(session));
}

/// An array must have the input's element type. A list, or an array of objects, has none of its own.
bool needs_cast(nb::handle object, const runtime::Port& port) {
  if (port.is_sequence || port.key_dtype) return false;
  if (nb::isinstance<nb::list>(object)) return true;
  return port.dtype == DType::String && is_numpy(object) && nb::bool_(object.attr("dtype").attr("hasobject"));
}

ffi::Any fed_value(nb::handle given, const Session& session, const runtime::Port& port) {
  nb::object object = nb::borrow(given);
  if (!is_numpy(object) && nb::hasattr(object, "_ort_contents")) object = object.attr("_ort_contents");
  if (needs_cast(object, port)) {
    const nb::module_ values = nb::module_::import_("ferrule.onnxruntime._values");
    object = values.attr("cast_input")(text_from(port.name), object, numpy_dtype(port.dtype));
  }
  return input_from(object, session, port);
}

std::vector<Fetch> fetches_for(const Session& session, nb::handle names, nb::handle arrays) {
  std::vector<Fetch> fetches;
  if (names.is_none()) {
    for (size_t place = 0; place < session.outputs().size(); ++place) fetches.push_back({place});
    return fetches;
  }
  for (const nb::handle name : names) {
    if (!nb::isinstance<nb::str>(name)) throw nb::type_error("the name of an output must be a string");
    Fetch& fetch = fetches.emplace_back(Fetch{session.output_place(bytes_from(name))});
    if (arrays.is_none() || nb::object(arrays[fetches.size() - 1]).is_none()) continue;
    fetch.value = tensor_from(arrays[fetches.size() - 1]);
  }
  return fetches;
}

/// `names` is None for all the outputs. `arrays` is None, or has for each name None or a dense array to write to.
nb::list run_session(const BoundSession& bound, nb::handle names, const nb::dict& feeds,
                     const runtime::CancelToken* cancel, nb::handle arrays) {
  return with_failures([&] {
    const DefaultFloatMode float_mode;  // Converting an input may round it.
    const std::shared_ptr<const Session> session = bound.session();
    std::vector<ffi::Any> inputs(session->inputs().size());
    for (const auto [name, object] : feeds) {
      const size_t place = bound.input_place(name);
      inputs[place] = fed_value(object, *session, session->inputs()[place]);
    }
    std::vector<Fetch> fetches = fetches_for(*session, names, arrays);
    run_interruptibly({.cancel = cancel},
                      [&](const runtime::RunOptions& options) { session->run(inputs, fetches, options); });
    nb::list results;
    for (const Fetch& fetch : fetches) results.append(output_from(fetch.value, session->outputs()[fetch.place]));
    return results;
  });
}

nb::dict declaration(const BoundSession& bound) {
  const onnx::Declaration& declared = bound.session()->declaration();
  nb::dict facts;
  facts["producer_name"] = text_from(declared.producer_name);
  facts["graph_name"] = text_from(declared.graph_name);
  facts["domain"] = text_from(declared.domain);
  facts["description"] = text_from(declared.description);
  facts["graph_description"] = text_from(declared.graph_description);
  facts["version"] = declared.version;
  return facts;
}

nb::str end_profiling(const BoundSession& bound) {
  return text_from(with_failures([&] { return bound.session()->end_profiling(); }));
}

}  // namespace

void bind_session(nb::module_& module) {
  nb::class_<BoundSession, BoundModel>(module, "Session")
      .def("__init__", open_into)
      .def("declaration", declaration)
      .def("declared_outputs", [](const BoundSession& bound) { return describe(bound.session()->declared_outputs()); })
      .def("fetch", run_session, nb::arg().none(), nb::arg(), nb::arg().none(), nb::arg().none())
      .def("end_profiling", end_profiling)
      .def("profiling_start_time", [](const BoundSession& bound) { return bound.session()->profiling_start_time(); });
  module.attr("SERVED_RELEASE") = sessions::served_release;
  module.def("onnx_element_type", [](int64_t code) { return nb::borrow(numpy_dtype(onnx::element_type(code))); });
  module.def("onnx_element_code",
             [](const std::string& name) { return onnx::element_code(dtype_named(name).value_or(DType::Handle)); });
}

}  // namespace ferrule::python
