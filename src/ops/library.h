#pragma once

#include "graph/builder.h"

namespace ferrule::ops {

/// Calls a packed function, which is found by name when the artifact is loaded. It is passed the inputs and then the
/// `integers`, and returns its one result or a list of them. The tensors are lent for the length of the call.
///
/// A Handle scalar stands for a packed value of any kind (a sequence, none, a tensor of any rank), and is passed and
/// returned as that value. Sizes of the results are checked, or bound if they are among `symbols`.
struct LibraryCall {
  static constexpr std::string_view name = "library_call";
  std::string function;
  std::vector<Dim> integers;
  std::vector<TensorType> results;
  std::vector<Dim> symbols;
  static constexpr auto fields =
      std::tuple{field("function", &LibraryCall::function), field("integers", &LibraryCall::integers),
                 field("results", &LibraryCall::results), field("symbols", &LibraryCall::symbols)};

  std::vector<TensorType> infer(Inference& inference, std::span<const TensorType> inputs) const;
};

inline TensorType handle_type() { return {DType::Handle, {}}; }

/// Each undefined size of the results becomes a new symbol.
Values call_library(GraphBuilder& graph, LibraryCall call, Values inputs);
/// The same for a function with one result.
Value call_library(GraphBuilder& graph, std::string function, Values inputs, std::vector<Dim> integers,
                   TensorType result);

}  // namespace ferrule::ops
