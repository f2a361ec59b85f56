#pragma once

#include <memory>

#include "schedule/cpu/bands/plan.h"
#include "schedule/cpu/epilogue.h"

namespace ferrule::cpu {

/// Neighbouring pixels. They lie in one row, unless the layer `can_join_rows`.
struct PixelRun {
  loop::Expr image;
  loop::Expr row;
  loop::Expr first;
  loop::Expr count;
};

/// The input under the windows of a run, with its padding written out.
struct WindowLines {
  /// For each row of the window, the address of the pixel under the first tap of the first window.
  loop::Buffer starts;
  loop::Expr pixel_stride;

  loop::Buffer line(loop::Builder& code, const loop::Expr& tap) const { return {code.let("line", starts[tap])}; }
};

/// Computes runs of one layer of a chain of convolutions.
class LayerWriter {
 public:
  LayerWriter(KernelWriter& kernel, const BandLayer& layer)
      : kernel_(kernel), layer_(layer), epilogue_(kernel, *layer.stage), activation_(epilogue_.take_activation()) {}
  virtual ~LayerWriter() = default;

  /// What the layer's padding must hold.
  loop::Expr padding() const { return identity_element(epilogue_.formula().combine, DType::F32); }
  /// Whether a run may go on into the next rows and images.
  bool can_join_rows() const { return layer_.reads_only_its_pixels() && epilogue_.can_merge({0, 1, 2}); }
  /// The last layer has no `output`, and writes the kernel's result.
  void write(const PixelRun& run, const WindowLines& input, const loop::Buffer* output) const;

 protected:
  /// Computes the run's totals, and hands each to `store`.
  virtual void write_tiles(const PixelRun& run, const WindowLines& input, const loop::Buffer* output) const = 0;
  /// Takes a total through the epilogue. `pixel` counts from the start of the run.
  void store(const PixelRun& run, const loop::Expr& pixel, const Lanes& features, const loop::Expr& total,
             const loop::Buffer* output) const;

  KernelWriter& kernel_;
  const BandLayer layer_;
  Epilogue epilogue_;

 private:
  /// Among the pixels of all the images.
  loop::Expr position_of(const PixelRun& run) const;

  const std::optional<Activation> activation_;
};

/// `columns` is the usual length of its runs.
std::unique_ptr<LayerWriter> layer_writer(KernelWriter& kernel, const BandLayer& layer, const Dim& columns);

}  // namespace ferrule::cpu
