#pragma once

#include "arrays.h"
#include "driver/model.h"

namespace ferrule::python {

/// A model, with its port names as Python strings so that a run need not make them.
class BoundModel {
 public:
  explicit BoundModel(std::shared_ptr<const driver::Model> model);

  /// Call it with the GIL. The model then lives as long as the pointer, even if another thread closes it.
  std::shared_ptr<const driver::Model> model() const;
  void close();
  size_t input_place(nb::handle name) const;
  /// A value for each input, and none for those that `feeds` leaves out.
  std::vector<ffi::Any> inputs_from(const nb::dict& feeds) const;

  std::vector<nb::str> output_names;

 private:
  std::shared_ptr<const driver::Model> model_;
  nb::dict input_places_;
};

}  // namespace ferrule::python
