#include "weights.h"

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <mutex>
#include <tuple>

namespace ferrule::cudnn {
namespace {

/// From [features, channels, taps] to [features, taps, channels]. With one channel nothing moves.
template <typename To, typename From>
std::vector<To> rearranged(const From* from, int64_t count, int64_t channels, int64_t taps) {
  std::vector<To> to;
  to.reserve(count);
  for (const From* feature = from; feature < from + count; feature += channels * taps) {
    for (int64_t tap = 0; tap < taps; ++tap) {
      for (int64_t channel = 0; channel < channels; ++channel) {
        to.push_back(To(static_cast<float>(feature[channel * taps + tap])));
      }
    }
  }
  return to;
}

template <typename To>
api::Value converted(const Tensor& tensor, const char* dtype) {
  const auto view = tensor.constant.as<FerruleTensor>();
  const std::string_view stored = view.dtype;
  if (stored == dtype && !tensor.moves_channels_last) return tensor.constant;

  const int64_t count = element_count(tensor.shape);
  const int64_t channels = tensor.moves_channels_last ? tensor.shape[1] : 1;
  const int64_t taps = tensor.moves_channels_last ? count / tensor.shape[0] / channels : count;
  const auto from = [&]<typename From>(From) {
    return rearranged<To>(static_cast<const From*>(view.data), count, channels, taps);
  };
  std::vector<To> elements = stored == "float16"    ? from(__half())
                             : stored == "bfloat16" ? from(__nv_bfloat16())
                                                    : from(0.F);
  const FerruleTensor flat{dtype, 1, &count, elements.data()};
  return api::Value::tensor(flat, std::move(elements));
}

api::Value in_precision(const Tensor& tensor, Precision precision) {
  if (precision == Precision::Float16) return converted<__half>(tensor, "float16");
  if (precision == Precision::BFloat16) return converted<__nv_bfloat16>(tensor, "bfloat16");
  return converted<float>(tensor, "float32");
}

}  // namespace

std::shared_ptr<const Weights> uploaded(const Tensor& constant, Precision precision) {
  static std::mutex mutex;
  static Shared<std::tuple<const void*, std::string, Dims, bool, Precision>, const Weights> known;
  const auto view = constant.constant.as<FerruleTensor>();
  const std::scoped_lock lock(mutex);
  return known.get({view.data, view.dtype, constant.shape, constant.moves_channels_last, precision}, [&] {
    return std::make_shared<const Weights>(
        Weights{constant.constant, ask("cuda.upload", in_precision(constant, precision))});
  });
}

}  // namespace ferrule::cudnn
