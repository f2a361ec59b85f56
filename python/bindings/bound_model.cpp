#include "bound_model.h"

#include "gil.h"
#include "os/pages.h"
#include "ports.h"

namespace ferrule::python {

BoundModel::BoundModel(std::shared_ptr<const driver::Model> model) : model_(std::move(model)) {
  for (size_t i = 0; i < model_->inputs().size(); ++i) input_places_[text_from(model_->inputs()[i].name)] = i;
  for (const runtime::Port& output : model_->outputs()) output_names.push_back(text_from(output.name));
}

std::shared_ptr<const driver::Model> BoundModel::model() const {
  if (!model_) throw input_error("the model has been closed").with_help("load it again");
  return model_;
}

void BoundModel::close() {
  if (std::exchange(model_, nullptr) == nullptr) return;
  const ReleasedGil no_gil;
  trim_heap();
}

size_t BoundModel::input_place(nb::handle name) const {
  if (!nb::isinstance<nb::str>(name))
    throw input_error("an input's name must be a string, not {}", nb::repr(name).c_str());
  if (PyObject* place = PyDict_GetItem(input_places_.ptr(), name.ptr())) return nb::cast<size_t>(nb::handle(place));
  return runtime::find_input(model()->inputs(), bytes_from(name));
}

std::vector<ffi::Any> BoundModel::inputs_from(const nb::dict& feeds) const {
  const std::shared_ptr<const driver::Model> held = model();
  std::vector<ffi::Any> inputs(held->inputs().size());
  for (const auto [name, object] : feeds) {
    const size_t place = input_place(name);
    inputs[place] = input_from(object, *held, held->inputs()[place]);
  }
  return inputs;
}

}  // namespace ferrule::python
