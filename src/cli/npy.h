#pragma once

#include <string>
#include <string_view>

#include "base/tensor.h"

/// NumPy's format for one array, with NumPy's own numeric types and fixed-width strings.
namespace ferrule::cli {

/// Either byte order and either layout will do. Pickled objects are refused.
Tensor parse_npy(std::string_view contents);

/// A type that NumPy lacks is widened to one that holds every value: float32, int8 or uint8.
std::string format_npy(const Tensor& tensor);

}  // namespace ferrule::cli
