// What a graph of cuDNN's operations computes.
#include <algorithm>
#include <numeric>

#include "cudnn_descriptor.h"

namespace stand_in {
namespace {

int64_t id_of(const Descriptor& tensor) { return tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID); }
Dims shape_of(const Descriptor& tensor) { return tensor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS); }

void for_each_index(const Dims& shape, const std::function<void(const Dims&)>& visit) {
  Dims at(shape.size());
  for (int64_t axis = 0; axis >= 0;) {
    visit(at);
    for (axis = std::ssize(shape) - 1; axis >= 0 && ++at[axis] == shape[axis]; --axis) at[axis] = 0;
  }
}

/// Elements in row-major order. An axis of size 1 broadcasts.
struct Dense {
  Dims shape;
  std::vector<float> elements;

  Dense() = default;
  Dense(Dims sizes, float fill) : shape(std::move(sizes)) {
    for_each_index(shape, [&](const Dims&) { elements.push_back(fill); });
  }
  float& operator[](const Dims& at) {
    int64_t offset = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      offset = offset * shape[axis] + (shape[axis] == 1 ? 0 : at.at(axis));
    return elements.at(offset);
  }
};

class Evaluation {
 public:
  Evaluation(const Notes& notes, const Descriptor& pack) : notes_(notes) {
    const auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto addresses = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (size_t i = 0; i < ids.size(); ++i) addresses_[ids[i]] = addresses.at(i);
  }

  /// At the launch, when a number that is passed by value is read.
  void bind(const Descriptor& tensor) {
    if (tensor.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) return;
    const void* address = addresses_.at(id_of(tensor));
    require_aligned(address, tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT));
    if (tensor.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
      values_[id_of(tensor)] = {shape_of(tensor), *static_cast<const float*>(address)};
  }

  void run(const Descriptor& operation) {
    if (operation.type == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR) return convolve(operation);
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) return multiply(operation);
    operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR ? reduce(operation) : apply(operation);
  }

 private:
  bool has(cudnnBackendNumericalNote_t note) const { return std::ranges::count(notes_, note) > 0; }

  void for_each_stored(const Descriptor& tensor, const std::function<void(const Dims&, const Array&, int64_t)>& visit) {
    const Dims shape = shape_of(tensor), strides = tensor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
    int64_t last = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) last += (shape[axis] - 1) * strides.at(axis);
    const Array array(addresses_.at(id_of(tensor)), last + 1,
                      type_of(tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)));
    for_each_index(shape, [&](const Dims& at) {
      visit(at, array, std::inner_product(at.begin(), at.end(), strides.begin(), int64_t{0}));
    });
  }

  Dense& read(const Descriptor& tensor) {
    const auto [entry, is_new] = values_.try_emplace(id_of(tensor), shape_of(tensor), 0.F);
    Dense& dense = entry->second;
    if (is_new) for_each_stored(tensor, [&](const Dims& at, const Array& array, int64_t i) { dense[at] = array[i]; });
    return dense;
  }

  void write(const Descriptor& tensor, const std::function<float(const Dims&)>& element) {
    Dense& dense = values_[id_of(tensor)] = {shape_of(tensor), 0};
    // An engine that must not be chosen shows that it was.
    const float error = has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) || has(CUDNN_NUMERICAL_NOTE_WINOGRAD) ? 1 : 0;
    for_each_index(dense.shape, [&](const Dims& at) { dense[at] = element(at) + error; });
    if (tensor.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) return;
    const bool blends = is_fused_ && has_quirk("fusion-reads-result");
    for_each_stored(tensor, [&](const Dims& at, const Array& array, int64_t i) {
      array.set(i, blends ? dense[at] + 0 * array[i] : dense[at]);
    });
  }

  void convolve(const Descriptor& operation) {
    const Descriptor& window = operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC);
    const Descriptor& y = operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y);
    const Dims strides = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES);
    const Dims dilations = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_DILATIONS);
    const Dims before = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
    Dense& x = read(operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X));
    Dense& w = read(operation.part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W));
    const int64_t features_per_group = w.shape[0] / (x.shape[1] / w.shape[1]);
    const bool is_tf32 = has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
    Dims taps = w.shape;
    taps[0] = 1;
    // This and the test for NaN keep the backend's trials short.
    const auto is_zero = [](float element) { return element == 0; };
    if (std::ranges::all_of(w.elements, is_zero) && std::ranges::all_of(x.elements, is_zero)) {
      return write(y, [](const Dims&) { return 0.F; });
    }
    write(y, [&](const Dims& at) {
      float sum = 0;
      int64_t next_weight = at[1] * (std::ssize(w.elements) / w.shape[0]);
      if (std::isnan(w.elements[next_weight])) return NAN;
      Dims source = at;
      for_each_index(taps, [&](const Dims& tap) {
        const float weight = w.elements[next_weight++];
        source[1] = at[1] / features_per_group * w.shape[1] + tap[1];
        for (size_t axis = 2; axis < at.size(); ++axis) {
          source[axis] = at[axis] * strides[axis - 2] + tap[axis] * dilations[axis - 2] - before[axis - 2];
          if (source[axis] < 0 || source[axis] >= x.shape[axis]) return;
        }
        sum += is_tf32 ? as_tf32(x[source]) * as_tf32(weight) : x[source] * weight;
      });
      return sum;
    });
  }

  /// Of [batch, heads, rows, columns], where neighbouring heads may share the second factor.
  void multiply(const Descriptor& operation) {
    Dense& a = read(operation.part(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    Dense& b = read(operation.part(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    write(operation.part(CUDNN_ATTR_OPERATION_MATMUL_CDESC), [&](const Dims& at) {
      float sum = 0;
      for (int64_t k = 0; k < a.shape[3] && !std::isnan(sum); ++k) {
        sum += a[{at[0], at[1], at[2], k}] * b[{at[0], at[1] / (a.shape[1] / b.shape[1]), k, at[3]}];
      }
      return sum;
    });
  }

  void reduce(const Descriptor& operation) {
    const Descriptor& y = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_YDESC);
    const bool is_sum = operation.part(CUDNN_ATTR_OPERATION_REDUCTION_DESC).one<int>(CUDNN_ATTR_REDUCTION_OPERATOR) ==
                        CUDNN_REDUCE_TENSOR_ADD;
    Dense& x = read(operation.part(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
    Dense total(shape_of(y), is_sum ? 0 : -INFINITY);
    for_each_index(x.shape,
                   [&](const Dims& at) { total[at] = is_sum ? total[at] + x[at] : std::max(total[at], x[at]); });
    write(y, [&](const Dims& at) { return total[at]; });
  }

  void apply(const Descriptor& operation) {
    static const std::map<int, float (*)(float, float)> functions{
        {CUDNN_POINTWISE_ADD, [](float a, float b) { return a + b; }},
        {CUDNN_POINTWISE_SUB, [](float a, float b) { return a - b; }},
        {CUDNN_POINTWISE_MUL, [](float a, float b) { return a * b; }},
        {CUDNN_POINTWISE_DIV, [](float a, float b) { return a / b; }},
        {CUDNN_POINTWISE_EXP, [](float a, float) { return std::exp(a); }},
        {CUDNN_POINTWISE_LOG, [](float a, float) { return std::log(a); }},
        {CUDNN_POINTWISE_RELU_FWD, [](float a, float) { return fused_relu(a); }}};
    const auto function =
        functions.at(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).one<int>(CUDNN_ATTR_POINTWISE_MODE));
    is_fused_ = true;
    Dense& a = read(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    const bool is_binary = operation.attributes.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Dense& b = is_binary ? read(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC)) : a;
    write(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC), [&](const Dims& at) { return function(a[at], b[at]); });
  }

  Notes notes_;
  bool is_fused_ = false;
  std::map<int64_t, void*> addresses_;
  std::map<int64_t, Dense> values_;
};

std::string name_of(const Descriptor& graph) {
  if (graph.operations()[0]->type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) return "attention";
  std::string name = "conv";
  for (size_t i = 1; i < graph.operations().size(); ++i) {
    name += graph.operations()[i]->attributes.contains(CUDNN_ATTR_OPERATION_POINTWISE_BDESC) ? " add" : " relu";
  }
  return name;
}

}  // namespace

void execute(const Engine& engine, const Descriptor& pack, CUstream stream) {
  Evaluation bound(engine.notes, pack);
  for (const Held& operation : engine.graph->operations()) {
    for (const auto& [name, attribute] : operation->attributes) {
      const bool is_tensor = !attribute.parts.empty() && attribute.parts[0]->type == CUDNN_BACKEND_TENSOR_DESCRIPTOR;
      if (is_tensor) bound.bind(*attribute.parts[0]);
    }
  }
  const void* workspace = pack.one<void*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE);
  require_aligned(workspace, 16);
  launch(stream, name_of(*engine.graph), [bound, workspace, graph = engine.graph] {
    use_workspace(workspace);
    Evaluation evaluation = bound;
    for (const Held& operation : graph->operations()) evaluation.run(*operation);
  });
}

}  // namespace stand_in
