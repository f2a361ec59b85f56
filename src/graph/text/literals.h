#pragma once

#include <string>

#include "base/tensor.h"
#include "script/syntax.h"

/// Numbers, strings and tensors in program text, both ways.
namespace ferrule::text {

using script::Syntax;

/// A number with its sign, True, False, inf or nan.
bool is_scalar(const Syntax& syntax);
/// Whether such a scalar is written as a float.
bool is_real(const Syntax& syntax);
/// An integer must fit its type.
Scalar read_scalar(const Syntax& syntax, DType dtype);
int64_t read_integer(const Syntax& syntax);
const std::string& read_string(const Syntax& syntax);
DType read_dtype(const Syntax& syntax);
/// The items of a list or tuple.
const std::vector<Syntax>& read_items(const Syntax& syntax);
/// The sizes in "f32[n, 3]", or none for "f32[()]" and "f32".
std::span<const Syntax> dims_of_type(const Syntax& type);

bool is_tensor(const Syntax& syntax);
Tensor read_tensor(const Syntax& syntax);
std::string write_tensor(const Tensor& tensor, bool elide_if_large);

}  // namespace ferrule::text
