// The primitive and the layouts for each kind of step.
#include <algorithm>
#include <string_view>

#include "planner.h"

namespace ferrule::onednn {
namespace {

using Arguments = std::vector<std::pair<int, View>>;

/// oneDNN always has a reference implementation to offer, which may be a hundred times slower than the others.
bool is_reference(const dnnl::primitive_desc_base& description) {
  return std::string_view(description.impl_info_str()).starts_with("ref");
}

Dims with_rank(Dims shape, size_t rank) {
  shape.insert(shape.begin(), rank - shape.size(), 1);
  return shape;
}

class Lowering {
 public:
  Lowering(Planner& planner, const Step& step)
      : planner_(planner), step_(step), x_(step.inputs[0]), shape_(planner.shape(step.output)) {}

  void operator()(const Eltwise& function) {
    keeping_layout([&](const Layout& layout) {
      return describe_in<dnnl::eltwise_forward>(attributes(), function.algorithm, layout, function.alpha,
                                                function.beta);
    });
  }

  void operator()(const Binary& binary) {
    Id a = x_;
    Id b = step_.inputs[1];
    // The fast kernels broadcast only their second operand.
    const bool commutes = binary.algorithm != Algorithm::binary_sub && binary.algorithm != Algorithm::binary_div;
    if (commutes && (planner_.shape(a) != shape_ || planner_.is_constant(a)) && planner_.shape(b) == shape_) {
      std::swap(a, b);
    }
    const auto aligned = [&](Id operand) { return with_rank(planner_.shape(operand), shape_.size()); };
    if (planner_.shape(a) == shape_) {
      const View first = planner_.view(a);
      const bool is_alike = planner_.shape(b) == shape_;
      const auto description = describe<dnnl::binary>(attributes(), binary.algorithm, first.layout,
                                                      is_alike ? first.layout : plain(aligned(b)), first.layout);
      if (!is_reference(description)) {
        const View second = is_alike ? planner_.view(b, first.layout) : planner_.reshaped(b, aligned(b));
        return emit(description, {{DNNL_ARG_SRC_0, first}, {DNNL_ARG_SRC_1, second}});
      }
    }
    emit(describe<dnnl::binary>(attributes(), binary.algorithm, plain(aligned(a)), plain(aligned(b)), plain(shape_)),
         {{DNNL_ARG_SRC_0, planner_.reshaped(a, aligned(a))}, {DNNL_ARG_SRC_1, planner_.reshaped(b, aligned(b))}});
  }

  void operator()(const Convolution& convolution) {
    if (convolution.is_transposed) {
      convolve<dnnl::deconvolution_forward>(Algorithm::deconvolution_direct, convolution.window);
    } else {
      convolve<dnnl::convolution_forward>(Algorithm::convolution_direct, convolution.window);
    }
  }

  void operator()(const Product& product) {
    const size_t rank = product.batch == 1 ? 2 : 3;
    const auto matrices = [&](int64_t rows, int64_t columns) {
      return rank == 2 ? Dims{rows, columns} : Dims{product.batch, rows, columns};
    };
    Arguments arguments{{DNNL_ARG_SRC, planner_.reshaped(x_, matrices(product.rows, product.inner))}};
    const Id weights = step_.inputs[1];
    const Dims weights_shape = matrices(product.inner, product.columns);
    const bool can_pack = planner_.is_constant(weights) && planner_.shape(weights) == weights_shape;
    const Dims bias_shape = with_rank({product.columns}, rank);
    const Layout result = plain(matrices(product.rows, product.columns));
    const auto description = describe<dnnl::matmul>(attributes(post_ops()), arguments[0].second.layout,
                                                    can_pack ? any_layout(weights_shape) : plain(weights_shape),
                                                    has_bias() ? plain(bias_shape) : Layout(), result);
    arguments.emplace_back(DNNL_ARG_WEIGHTS, can_pack ? planner_.view(weights, description.weights_desc())
                                                      : planner_.reshaped(weights, weights_shape));
    if (has_bias()) arguments.emplace_back(DNNL_ARG_BIAS, planner_.reshaped(step_.inputs[2], bias_shape));
    emit(description, std::move(arguments), plain(shape_));
  }

  void operator()(const Pooling& pooling) {
    const Window& window = pooling.window;
    keeping_layout([&](const Layout& layout) {
      return describe<PoolingPrimitive>(attributes(), inference, pooling.algorithm, layout, any_layout(shape_),
                                        window.strides, pooling.taps, window.gaps, window.before, window.after);
    });
  }

  void operator()(const Reduction& reduction) {
    const View x = row_major(x_);
    emit(describe<dnnl::reduction>(attributes(), reduction.algorithm, x.layout, plain(shape_), 0.F, 0.F),
         {{DNNL_ARG_SRC, x}});
  }

  void operator()(const Softmax& softmax) {
    const View x = row_major(x_);
    emit(describe<SoftmaxPrimitive>(attributes(), inference, softmax.algorithm, x.layout, x.layout, softmax.axis),
         {{DNNL_ARG_SRC, x}});
  }

  void operator()(const LayerNorm& norm) {
    const View rows = planner_.reshaped(x_, {element_count(shape_) / norm.columns, norm.columns});
    Arguments arguments{{DNNL_ARG_SRC, rows}};
    auto flags = dnnl::normalization_flags::none;
    if (step_.inputs.size() > 1) {
      flags |= dnnl::normalization_flags::use_scale;
      arguments.emplace_back(DNNL_ARG_SCALE, planner_.reshaped(step_.inputs[1], {norm.columns}));
    }
    if (has_bias()) {
      flags |= dnnl::normalization_flags::use_shift;
      arguments.emplace_back(DNNL_ARG_SHIFT, planner_.reshaped(step_.inputs[2], {norm.columns}));
    }
    emit(describe_layer_norm(attributes(), rows.layout, norm.epsilon, flags), std::move(arguments), plain(shape_));
  }

  void operator()(const ResponseNorm& norm) {
    keeping_layout([&](const Layout& layout) {
      return describe_in<dnnl::lrn_forward>(attributes(), Algorithm::lrn_across_channels, layout, norm.size, norm.alpha,
                                            norm.beta, norm.bias);
    });
  }

  void operator()(const Reshape& /*reshape*/) { planner_.define(step_.output, planner_.reshaped(x_, shape_)); }

  /// Permuting the layout alone would do, but some kernels accept such a layout and then misread it.
  void operator()(const Transpose& transpose) {
    std::vector<int> destinations(shape_.size());
    for (size_t axis = 0; axis < shape_.size(); ++axis) {
      destinations[transpose.permutation[axis]] = static_cast<int>(axis);
    }
    const View x = planner_.view(x_);
    planner_.define(step_.output, planner_.reordered({x.buffer, x.layout.permute_axes(destinations)}, plain(shape_)));
  }

  void operator()(const Slice& slice) {
    const View x = row_major(x_);
    planner_.define(step_.output,
                    planner_.reordered({x.buffer, x.layout.submemory_desc(shape_, slice.starts)}, plain(shape_)));
  }

  void operator()(const Concat& concat) {
    Arguments arguments;
    std::vector<Layout> layouts;
    for (const Id part : step_.inputs) {
      arguments.emplace_back(DNNL_ARG_MULTIPLE_SRC + std::ssize(layouts), planner_.view(part));
      layouts.push_back(planner_.view(part).layout);
    }
    emit(describe_concat(attributes(), concat.axis, layouts), std::move(arguments));
  }

  void operator()(const Check& check) { planner_.check(check, planner_.view(x_)); }

 private:
  bool has_bias() const { return step_.inputs.size() == 3; }
  View row_major(Id tensor) { return planner_.view(tensor, plain(planner_.shape(tensor))); }

  dnnl::post_ops post_ops() const {
    dnnl::post_ops result;
    if (step_.residual) result.append_sum();
    for (const Eltwise& activation : step_.activations) append(result, activation);
    return result;
  }

  template <typename Primitive>
  void convolve(Algorithm algorithm, const Window& window) {
    const Id weights = step_.inputs[1];
    const auto description =
        describe<Primitive>(attributes(post_ops()), inference, algorithm, any_layout(planner_.shape(x_)),
                            any_layout(planner_.shape(weights)), has_bias() ? plain({shape_[1]}) : Layout(),
                            any_layout(shape_), window.strides, window.gaps, window.before, window.after);
    Arguments arguments{{DNNL_ARG_SRC, planner_.view(x_, description.src_desc())},
                        {DNNL_ARG_WEIGHTS, planner_.view(weights, description.weights_desc())}};
    if (has_bias()) arguments.emplace_back(DNNL_ARG_BIAS, planner_.reshaped(step_.inputs[2], {shape_[1]}));
    emit(description, std::move(arguments));
  }

  /// Reads the one operand as it lies, unless there is no fast kernel for that.
  void keeping_layout(const auto& describe_for) {
    const auto as_it_lies = describe_for(planner_.view(x_).layout);
    if (!is_reference(as_it_lies)) return emit(as_it_lies, {{DNNL_ARG_SRC, planner_.view(x_)}});
    const View x = row_major(x_);
    emit(describe_for(x.layout), {{DNNL_ARG_SRC, x}});
  }

  void emit(const dnnl::primitive_desc_base& description, Arguments arguments) {
    emit(description, std::move(arguments), description.dst_desc(0));
  }

  /// `layout` is how later steps see the result, which the primitive may know under another shape.
  void emit(const dnnl::primitive_desc_base& description, Arguments arguments, const Layout& layout) {
    // The sum post-op adds to what the destination holds.
    const View result = step_.residual ? planner_.writable(*step_.residual, layout, step_) : planner_.allocate(layout);
    arguments.emplace_back(DNNL_ARG_DST, View{result.buffer, description.dst_desc(0)});
    planner_.call(description, std::move(arguments));
    planner_.define(step_.output, result);
  }

  Planner& planner_;
  const Step& step_;
  Id x_;
  Dims shape_;
};

}  // namespace

Plan make_plan(const Network& network) {
  Planner planner(network);
  for (const Step& step : network.steps) std::visit(Lowering(planner, step), step.operation);
  return std::move(planner).finish();
}

}  // namespace ferrule::onednn
