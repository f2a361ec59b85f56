#pragma once

#include <ferrule/runtime.h>

#include <deque>

#include "runtime/model.h"

namespace ferrule::c_interface {

/// A FerrulePort with the arrays that it points at. Its text is that of the Port.
class PortView {
 public:
  explicit PortView(const runtime::Port& port);
  PortView(const PortView&) = delete;
  PortView& operator=(const PortView&) = delete;

  const FerrulePort* get() const { return &view_; }

 private:
  std::vector<int64_t> shape_;
  std::vector<int64_t> min_shape_;
  std::vector<int64_t> max_shape_;
  std::vector<const char*> axis_names_;
  FerrulePort view_;
};

}  // namespace ferrule::c_interface

struct FerruleModel {
  explicit FerruleModel(std::unique_ptr<const ferrule::runtime::Model> loaded);

  std::shared_ptr<const ferrule::runtime::Model> model;
  std::deque<ferrule::c_interface::PortView> inputs;
  std::deque<ferrule::c_interface::PortView> outputs;
};
