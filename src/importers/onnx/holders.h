#pragma once

#include <array>
#include <cstdint>

namespace ferrule::onnx {

/// Where the messages of onnx.proto that can hold nodes hold one another.
enum class Holder : uint8_t { Model, Graph, Function, Node, Attribute };
struct Holding {
  Holder outer;
  uint32_t field;
  Holder inner;
};
inline constexpr auto holdings = std::to_array<Holding>({
    {Holder::Model, 7, Holder::Graph},
    {Holder::Model, 25, Holder::Function},
    {Holder::Graph, 1, Holder::Node},
    {Holder::Function, 7, Holder::Node},
    {Holder::Function, 11, Holder::Attribute},
    {Holder::Node, 5, Holder::Attribute},
    {Holder::Attribute, 6, Holder::Graph},
});

}  // namespace ferrule::onnx
