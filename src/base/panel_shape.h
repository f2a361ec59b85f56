#pragma once

#include <cstddef>

namespace ferrule {

/// Matrices that are packed for a product: [matrices, panels, steps, width] items, with zeros past the last column.
/// Targets whose vectors differ mostly differ in the width alone.
struct PanelShape {
  size_t matrices = 0;
  size_t steps = 0;
  size_t columns = 0;
  size_t item_bytes = 0;
  size_t width = 0;

  bool operator==(const PanelShape&) const = default;
  size_t panels() const { return (columns + width - 1) / width; }
  size_t bytes() const { return matrices * panels() * steps * width * item_bytes; }
  PanelShape with_width(size_t other) const { return {matrices, steps, columns, item_bytes, other}; }
};

}  // namespace ferrule
