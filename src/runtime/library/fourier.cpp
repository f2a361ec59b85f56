#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "ffi/registry.h"
#include "runtime/execution/calling_run.h"
#include "runtime/library/elements.h"

namespace ferrule::runtime {
namespace {

using Complex = std::complex<double>;

/// Without the care for infinities that makes the standard product a function call.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
}

/// exp(-2 pi i * part / whole)
Complex root_of_unity(uint64_t part, uint64_t whole) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(part) / static_cast<double>(whole));
}

/// Cooley and Tukey's transform, for a length that is a power of two.
class RadixTwo {
 public:
  explicit RadixTwo(size_t length) : roots_(length / 2) {
    Progress progress;
    for (size_t i = 0; i < roots_.size(); ++i, progress.add()) roots_[i] = root_of_unity(i, length);
  }

  void transform(std::span<Complex> x) const {
    Progress progress;
    for (size_t i = 1, reversed = 0; i < x.size(); ++i, progress.add()) {
      reversed ^= x.size() - (x.size() >> (std::countr_zero(i) + 1));
      if (i < reversed) std::swap(x[i], x[reversed]);
    }
    for (size_t half = 1; half < x.size(); half *= 2) {
      progress.add(std::ssize(x));
      const size_t stride = roots_.size() / half;
      for (size_t start = 0; start < x.size(); start += 2 * half) {
        for (size_t k = 0; k < half; ++k) {
          const Complex turned = times(x[start + half + k], roots_[k * stride]);
          x[start + half + k] = x[start + k] - turned;
          x[start + k] += turned;
        }
      }
    }
  }

 private:
  std::vector<Complex> roots_;
};

/// A transform of any length as a convolution with a chirp, which is done at a power of two.
class Bluestein {
 public:
  explicit Bluestein(size_t length)
      : chirp_(length), filter_(std::bit_ceil(2 * length - 1)), work_(filter_.size()), padded_(filter_.size()) {
    Progress progress;
    for (size_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), ++i) {
      progress.add();
      chirp_[i] = root_of_unity(square, 2 * length);
      filter_[i] = filter_[(filter_.size() - i) % filter_.size()] =
          std::conj(chirp_[i]) / static_cast<double>(filter_.size());
    }
    padded_.transform(filter_);
  }

  void transform(std::span<Complex> x) {
    std::ranges::fill(work_, 0);
    std::ranges::transform(x, chirp_, work_.begin(), times);
    padded_.transform(work_);
    // Conjugating before and after turns the transform into its inverse.
    for (size_t i = 0; i < work_.size(); ++i) work_[i] = std::conj(times(work_[i], filter_[i]));
    padded_.transform(work_);
    for (size_t i = 0; i < x.size(); ++i) x[i] = times(std::conj(work_[i]), chirp_[i]);
  }

 private:
  std::vector<Complex> chirp_;
  std::vector<Complex> filter_;
  std::vector<Complex> work_;
  RadixTwo padded_;
};

/// The forward transform of each row of float64[rows, length, 2], which holds real and imaginary parts.
Tensor fft(const Tensor& signals) {
  if (expect(signals, DType::F64, 3).shape()[2] != 2) throw input_error("a complex number has two parts");
  claim_memory(signals.size(), sizeof(double));
  Tensor spectra = signals.copy();
  if (spectra.size() == 0) return spectra;
  const auto length = static_cast<size_t>(signals.shape()[1]);
  const auto transform_rows = [&](auto method) {
    Progress progress;
    for (int64_t row = 0; row < signals.shape()[0]; ++row, progress.add(signals.shape()[1])) {
      const std::span<Complex> x(spectra.mutable_data<Complex>() + row * length, length);
      const bool is_real = std::ranges::all_of(x, [](Complex z) { return z.imag() == 0; });
      method.transform(x);
      if (!is_real) continue;
      // A real signal's DC and Nyquist bins are real. Rounding noise there would flip a phase between pi and -pi.
      x[0].imag(0);
      if (length % 2 == 0) x[length / 2].imag(0);
    }
  };
  if (std::has_single_bit(length)) {
    claim_memory(signals.shape()[1] / 2, sizeof(Complex));
    transform_rows(RadixTwo(length));
  } else {
    claim_memory(static_cast<int64_t>(3 * std::bit_ceil(2 * length)), sizeof(Complex));
    transform_rows(Bluestein(length));
  }
  return spectra;
}

}  // namespace

void add_fourier_function(ffi::Registry& registry) { registry.add("library.fft", fft); }

}  // namespace ferrule::runtime
