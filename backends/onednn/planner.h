#pragma once

#include "plan.h"

namespace ferrule::onednn {

/// Row-major. oneDNN has no rank 0, so a scalar is a vector of one.
Layout plain(Dims shape);
/// Leaves the choice to the primitive.
Layout any_layout(const Dims& shape);
/// With scratch memory from the engine: oneDNN's own would tie a primitive to the thread that made it.
dnnl::primitive_attr attributes(const dnnl::post_ops& post_ops = {});

/// Keeps track of where and how each tensor lies while steps are turned into calls.
class Planner {
 public:
  explicit Planner(const Network& network);

  Dims shape(Id tensor) const { return network_.shape(tensor); }
  bool is_constant(Id tensor) const { return plan_.buffers[view(tensor).buffer].kind == Buffer::Kind::Constant; }
  const View& view(Id tensor) const { return views_[tensor].front(); }
  /// The tensor in a given layout. It is reordered at most once for each layout.
  View view(Id tensor, const Layout& layout);
  /// The tensor's elements in row-major order, under another shape.
  View reshaped(Id tensor, const Dims& to) { return {view(tensor, plain(shape(tensor))).buffer, plain(to)}; }
  /// As `view`, for `step` to overwrite: a copy, unless nothing else needs it.
  View writable(Id tensor, const Layout& layout, const Step& step);

  View allocate(const Layout& layout);
  /// A copy, which is made now if it is that of a constant.
  View reordered(const View& from, const Layout& layout);
  void define(Id tensor, const View& where);
  void call(const dnnl::primitive_desc_base& description, std::vector<std::pair<int, View>> arguments);
  void check(const Check& what, const View& where) { plan_.calls.push_back({what, {{DNNL_ARG_SRC, where}}}); }

  Plan finish() &&;

 private:
  View add_buffer(Buffer buffer, const Layout& layout);
  View copy(const View& from, const Layout& layout);
  View reorder_constant(const View& from, const Layout& layout);

  const Network& network_;
  Plan plan_;
  std::vector<std::vector<View>> views_;  ///< For each tensor: as it was made, and then its reordered copies.
  std::vector<size_t> last_reader_;       ///< For each tensor, the last step that reads it.
  std::vector<size_t> needed_until_;      ///< The same for each buffer, over the tensors that lie in it.
};

}  // namespace ferrule::onednn
