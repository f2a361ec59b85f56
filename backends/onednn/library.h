#pragma once

#include "network.h"

/// The calls that oneDNN 2 and 3 spell differently. Where they differ in meaning, converters have version ranges.
namespace ferrule::onednn {

using Layout = dnnl::memory::desc;

inline const dnnl::engine& cpu() {
  // Never destroyed: a model may outlive this library's statics.
  static const auto* engine = new dnnl::engine(dnnl::engine::kind::cpu, 0);
  return *engine;
}

constexpr auto inference = dnnl::prop_kind::forward_inference;

#if DNNL_VERSION_MAJOR >= 3

using PoolingPrimitive = dnnl::pooling_forward;
using SoftmaxPrimitive = dnnl::softmax_forward;

template <typename Primitive, typename... Arguments>
auto describe(const dnnl::primitive_attr& attributes, const Arguments&... arguments) {
  return typename Primitive::primitive_desc(cpu(), arguments..., attributes);
}

/// For a primitive whose result has the layout of its source, which version 2 states only once.
template <typename Primitive, typename... Arguments>
auto describe_in(const dnnl::primitive_attr& attributes, Algorithm algorithm, const Layout& layout,
                 const Arguments&... arguments) {
  return describe<Primitive>(attributes, inference, algorithm, layout, layout, arguments...);
}

inline auto describe_layer_norm(const dnnl::primitive_attr& attributes, const Layout& layout, float epsilon,
                                dnnl::normalization_flags flags) {
  return describe<dnnl::layer_normalization_forward>(attributes, inference, layout, layout, epsilon, flags);
}

inline void append(dnnl::post_ops& post_ops, const Eltwise& function) {
  post_ops.append_eltwise(function.algorithm, function.alpha, function.beta);
}

inline auto describe_concat(const dnnl::primitive_attr& attributes, int axis, const std::vector<Layout>& parts) {
  return dnnl::concat::primitive_desc(cpu(), axis, parts, attributes);
}

#else

using PoolingPrimitive = dnnl::pooling_v2_forward;
using SoftmaxPrimitive = dnnl::softmax_v2_forward;

template <typename Primitive, typename... Arguments>
auto describe(const dnnl::primitive_attr& attributes, const Arguments&... arguments) {
  return typename Primitive::primitive_desc(typename Primitive::desc(arguments...), attributes, cpu());
}

template <typename Primitive, typename... Arguments>
auto describe_in(const dnnl::primitive_attr& attributes, Algorithm algorithm, const Layout& layout,
                 const Arguments&... arguments) {
  return describe<Primitive>(attributes, inference, algorithm, layout, arguments...);
}

inline auto describe_layer_norm(const dnnl::primitive_attr& attributes, const Layout& layout, float epsilon,
                                dnnl::normalization_flags flags) {
  return describe<dnnl::layer_normalization_forward>(attributes, inference, layout, epsilon, flags);
}

inline void append(dnnl::post_ops& post_ops, const Eltwise& function) {
  post_ops.append_eltwise(1, function.algorithm, function.alpha, function.beta);
}

inline auto describe_concat(const dnnl::primitive_attr& attributes, int axis, const std::vector<Layout>& parts) {
  return dnnl::concat::primitive_desc(axis, parts, cpu(), attributes);
}

#endif

}  // namespace ferrule::onednn
