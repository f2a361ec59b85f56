#include "loop/maths/elementary.h"

#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <numbers>
#include <numeric>
#include <span>

#include "loop/arithmetic.h"
#include "loop/fold.h"

// The polynomials are minimax fits, weighted by their effect on the final result. They were found by iteratively
// reweighted least squares (Lawson's method) on 600 Chebyshev nodes. For float32, each coefficient was rounded in turn,
// lowest first, and the rest were fitted again. All are listed from the constant term up.
namespace ferrule::loop {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double nan = std::numeric_limits<double>::quiet_NaN();

// ln 2 in two parts, the first so short that its product with an exponent is exact.
constexpr double ln2_high = 0x1.62e4p-1;
constexpr double ln2_low = ln2 - ln2_high;
// The same for float64.
constexpr double long_ln2_high = 0x1.62e42feep-1;
constexpr double long_ln2_low = 0x1.a39ef35793c76p-33;

/// (e^r - 1 - r) / r^2 for |r| <= ln(2) / 2.
constexpr std::array exp_tail = {0.49999997, 0.166665465, 0.0416674353, 0.00836626533, 0.00138706749};
/// (h * coth(h) - 1) / h^2 in powers of h^2, for |h| <= ln(2) / 4.
constexpr std::array coth_tail = {0.333332515, -0.0221340295};
/// (ln(1 + f) - f) / f^2 for sqrt(1/2) <= 1 + f <= sqrt(2).
constexpr std::array log_tail = {-0.499999911, 0.333339483, -0.250017822, 0.199621513,
                                 -0.165701091, 0.149169251, -0.143093601, 0.0873943046};
/// ln(1 - erf(a)) / a for 0 <= a <= 4.
constexpr std::array erf_exponent = {-1.12837923,     -0.636613667,   -0.102841668,  0.0194102768,
                                     -0.000336569559, -0.00115569192, 0.00034701539, -3.6107358e-05};
/// log2(1 - erf(a)) / a for 0 <= a <= 4, where only the absolute error of erf counts.
constexpr std::array erfc_exponent = {-1.62791371,    -0.918328822,    -0.148963064,  0.0294515546,
                                      -0.00230147387, -0.000461866905, 0.000100264304};
/// 2^r for |r| <= 1 / 2, in float32.
constexpr std::array short_exp2_series = {1.0, 0.693147004, 0.240222469, 0.0555071123, 0.00967129413, 0.00132694072};
/// sin(r) / r in powers of r^2, for |r| <= pi / 2.
constexpr std::array sine_series = {0.99999999469620815, -0.16666656689154333, 0.008333025210493377,
                                    -0.00019807422451612874, 2.601909579528572e-06};
/// (atan(t) / t - 1) / t^2 in powers of t^2, for |t| <= 1.
constexpr std::array atan_tail = {-0.333331525,  0.199937686,  -0.142110243,  0.106658928,
                                  -0.0755199343, 0.0432094261, -0.0163665209, 0.00292035984};
/// The same for asin, and |t| <= 1 / 2.
constexpr std::array asin_tail = {0.166667521, 0.0749530941, 0.0454691499, 0.0241847783, 0.0421583056};
/// The same for sinh, and |t| <= 1.
constexpr std::array sinh_tail = {0.166666672, 0.00833331048, 0.000198428956, 2.78221319e-06};
/// log2((1 + s) / (1 - s)) / s in powers of s^2, for |s| <= 0.1716.
constexpr std::array log2_series = {2.8853900817901388, 0.96179667326822638, 0.57708359857090796, 0.41167193456781542,
                                    0.34074410362573576};
/// 2^r for |r| <= 1 / 2.
constexpr std::array exp2_series = {1.0000000005541714,    0.69314720573725075,   0.24022646890595281,
                                    0.055503287769943573,  0.0096184889613320865, 0.0013399931210026947,
                                    0.00015345810864912643};

Expr polynomial(const Expr& x, std::span<const double> coefficients) {
  Expr sum = constant(x.type(), coefficients.back());
  for (size_t i = coefficients.size() - 1; i-- > 0;) sum = multiply_add(sum, x, coefficients[i]);
  return sum;
}

/// t + t^3 * tail(t^2)
Expr odd_series(const Expr& t, const Expr& square, std::span<const double> tail) {
  return multiply_add(polynomial(square, tail) * square, t, t);
}

bool is_minus_magnitude(const Expr& x) {
  return x.operation() == Operation::Neg && x.operand(0).operation() == Operation::Abs;
}
bool is_single(const Expr& x) { return x.dtype() == DType::F32; }
int mantissa_bits(const Expr& x) { return is_single(x) ? 23 : 52; }
Expr bit_pattern(const Expr& x) { return bitcast(is_single(x) ? DType::I32 : DType::I64, x); }

int64_t sign_bit(const Expr& x) { return is_single(x) ? INT32_MIN : INT64_MIN; }

/// For a magnitude whose own sign is known to be clear.
Expr with_sign_of(const Expr& magnitude, const Expr& sign) {
  return bitcast(sign.dtype(), bit_pattern(magnitude) | (bit_pattern(sign) & sign_bit(sign)));
}

Expr copy_sign(const Expr& magnitude, const Expr& sign) {
  return with_sign_of(bitcast(sign.dtype(), bit_pattern(magnitude) & ~sign_bit(sign)), sign);
}

/// For float32 and low < 0 < high. A NaN becomes one of the bounds. Every vector unit compares integers, while floats
/// are compared by those that multiply.
Expr clamp_by_bits(const Expr& x, float low, float high) {
  const Expr below_high = min(bit_pattern(x), int64_t{std::bit_cast<int32_t>(high)});
  return bitcast(DType::F32, min(bitcast(DType::U32, below_high), int64_t{std::bit_cast<uint32_t>(low)}));
}

/// The integer nearest to a product.
struct Nearest {
  Expr real;
  Expr biased;  ///< An integer whose low bits are those of the value plus a bias.

  /// Adds a number so large that its last place is 1, which leaves the rounded product in the mantissa.
  Nearest(const Expr& x, const Expr& factor, int bias) {
    const double anchor = std::ldexp(1.5, mantissa_bits(x)) + bias;
    const Expr sum = multiply_add(x, factor, anchor);
    real = sum - anchor;
    biased = bit_pattern(sum);
  }
};

/// From an exponent that has its bias. Zero gives zero.
Expr power_of_two(const Expr& biased) {
  return biased.dtype() == DType::I32 ? bitcast(DType::F32, biased << 23) : bitcast(DType::F64, biased << 52);
}

/// x - n * ln 2
Expr remainder_after(const Expr& x, const Expr& n) { return multiply_add(n, -ln2_low, multiply_add(n, -ln2_high, x)); }

/// e^x / 2^n, for the n nearest to x / ln 2.
Expr exp_of_remainder(const Expr& x, const Expr& n, double scale = 1) {
  std::array<double, exp_tail.size() + 2> series = {scale, scale};
  for (size_t i = 0; i < exp_tail.size(); ++i) series[i + 2] = exp_tail[i] * scale;
  return polynomial(remainder_after(x, n), series);
}

/// The d for which e^(2h) = (d + 2h) / d, which is h * coth(h) - h, for |h| <= ln(2) / 4. It takes h and gives d, each
/// times `scale`. A function that divides anyway needs half the multiply-adds with this form.
Expr exp_denominator(const Expr& h, double scale) {
  const Expr square = h * h;
  const Expr tail = multiply_add(square, coth_tail[1] / (scale * scale * scale), coth_tail[0] / scale);
  return multiply_add(square, tail, scale - h);
}

/// scale * e^x, for a scale of 1 or 1 / 2.
Expr scaled_exp(const Expr& x, double scale) {
  // 2^n is applied in two halves, which reach both the subnormal numbers and overflow. At the lower bound the halves
  // are zero, so the -infinity of a masked softmax never takes the processor's slow path for underflow.
  const Expr bounded = clamp(x, -176.0, 90.0);
  const Nearest n(bounded, log2e, 2 * 127);
  const Expr half = n.biased >> 1;
  return exp_of_remainder(bounded, n.real, scale) * power_of_two(half) * power_of_two(n.biased - half);
}

/// 1 - e^x for -87 < x <= 0, with a small relative error near 0.
Expr one_minus_exp(const Expr& x) {
  const Nearest n(x, log2e, 127);
  const Expr r = multiply_add(n.real, -ln2, x);  // One part will do: 2^n shrinks faster than its error grows.
  const Expr scale = power_of_two(n.biased);
  return multiply_add(-multiply_add(polynomial(r, exp_tail), r * r, r), scale, 1.0 - scale);
}

/// A positive normal number as mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2).
struct Split {
  Expr mantissa;
  Expr exponent;

  explicit Split(const Expr& x) {
    const Expr lowest = bit_pattern(constant(x.type(), std::numbers::sqrt2 / 2));
    const Expr distance = bit_pattern(x) - lowest;
    mantissa = bitcast(x.dtype(), (distance & ((int64_t{1} << mantissa_bits(x)) - 1)) + lowest);
    exponent = cast(x.dtype(), cast(DType::I32, distance >> mantissa_bits(x)));
  }
};

/// A logarithm of `x`, given what it is for positive finite numbers.
Expr with_log_limits(const Expr& x, const Expr& ordinary) {
  return select(x > 0.0, select(x < infinity, ordinary, x), select(x == 0.0, constant(x.type(), -infinity), nan));
}

/// ln(1 + u). The second term makes up for what the addition rounds away.
Expr log_one_plus(const Expr& u) {
  const Expr sum = u + 1.0;
  return float32::log(sum) + select(sum < infinity, (u - (sum - 1.0)) / sum, 0.0);
}

/// ln(1 + near), or ln(2 * a) where `a` is so large that the square in `near` could overflow.
Expr inverse_hyperbolic(const Expr& a, const Expr& near) {
  const Expr is_far = a > 0x1p32;
  return log_one_plus(select(is_far, a, near)) + select(is_far, constant(a.type(), ln2), 0.0);
}

/// asin(a) for 0 <= a <= 1 / 2, and acos(a) above that, where asin is too steep for a polynomial.
Expr arc_from_nearer_end(const Expr& a) {
  const Expr is_steep = a > 0.5;
  const Expr square = select(is_steep, (1.0 - a) * 0.5, a * a);
  const Expr arc = odd_series(select(is_steep, apply(Operation::Sqrt, {square}), a), square, asin_tail);
  return select(is_steep, arc + arc, arc);
}

/// sin(r + pi * half_turns), for |r| <= pi / 2.
Expr sine_after(const Expr& half_turns, const Expr& r) {
  const Expr sine = r * polynomial(r * r, sine_series);
  return cast(DType::F32, bitcast(DType::F64, bit_pattern(sine) ^ (half_turns << 63)));
}

/// 64 bits of 2^199 / pi, from the one at `offset` up.
Expr bits_of_inverse_pi(const Expr& offset) {
  constexpr std::array<uint64_t, 4> words = {0xd8a5664f10e4107f, 0x09d5f47d4d377036, 0xbe60db9391054a7f,
                                             0x0000000000000028};
  Expr bits = integer_constant(offset.type(), 0);
  for (int i = 0; i < std::ssize(words); ++i) {
    const Expr word = splat(Scalar::from_bits(DType::U64, words[i]), offset.lanes());
    bits = bits | word >> (offset - 64 * i) | word << (64 * i - offset);
  }
  return bits;
}

/// Payne and Hanek's reduction, for |x| >= 2^23. Such an x is m * 2^e, and only 96 bits of 2^e / pi bear on x / pi
/// modulo 2.
Expr far_sine(const Expr& x, bool is_cosine) {
  constexpr int64_t quarter_turn = int64_t{1} << 62;
  const Expr bits = cast(DType::U64, bit_pattern(abs(x)));
  const Expr m = (bits & 0x7fffff) | 0x800000;
  const Expr offset = 254 - (bits >> 23);
  const Expr angle =
      m * bits_of_inverse_pi(offset + 32) + (m * (bits_of_inverse_pi(offset) & int64_t{0xffffffff}) >> 32);
  const Expr turned = is_cosine ? angle + quarter_turn : select(x < 0.0, 0 - angle, angle);
  const Expr r = cast(DType::F64, bitcast(DType::I64, turned << 1)) * (pi * 0x1p-64);
  return select(abs(x) < infinity, sine_after(bitcast(DType::I64, (turned + quarter_turn) >> 63), r), nan);
}

/// `operation` is Sin or Cos. The argument is reduced in float64, and in integers where even that is too short.
Expr sine_or_cosine(Operation operation, const Expr& x) {
  constexpr double pi_high = 0x1.921fb54p+1;
  constexpr double pi_low = 0x1.10b4611a62633p-29;
  const Expr wide = cast(DType::F64, x);
  const bool is_cosine = operation == Operation::Cos;

  // cos(x) = sin(x + pi / 2)
  const Nearest n(is_cosine ? wide + pi / 2 : wide, std::numbers::inv_pi, 0);
  const Expr half_turns = is_cosine ? n.real - 0.5 : n.real;
  const Expr near = sine_after(n.biased, multiply_add(half_turns, -pi_low, multiply_add(half_turns, -pi_high, wide)));

  const Expr is_far = abs(x) > 0x1p23;
  return if_then_else(any_lane(is_far), select(is_far, far_sine(x, is_cosine), near), near);
}

/// |x|^y. Float64 gives the logarithm the spare bits that a large y uses up.
Expr power_of_magnitude(const Expr& x, const Expr& y) {
  const Expr magnitude = cast(DType::F64, abs(x));
  const Split split(magnitude);
  const Expr s = (split.mantissa - 1.0) / (split.mantissa + 1.0);
  const Expr log2 = with_log_limits(magnitude, multiply_add(polynomial(s * s, log2_series), s, split.exponent));
  const Expr exponent = clamp(log2 * cast(DType::F64, y), -200.0, 200.0);
  const Nearest n(exponent, 1, 1023);
  const Expr power = cast(DType::F32, polynomial(exponent - n.real, exp2_series) * power_of_two(n.biased));
  return select(y == 0.0 || x == 1.0 || (x == -1.0 && abs(y) == infinity), 1.0, power);
}

}  // namespace

Expr any_lane(const Expr& condition) {
  std::vector<int> padded(std::bit_ceil(static_cast<unsigned>(condition.lanes())));
  std::iota(padded.begin(), padded.begin() + condition.lanes(), 0);
  return combine_lanes(Operation::MaxLanes, cast(DType::I32, shuffle({condition}, std::move(padded)))) != 0;
}

namespace float32 {

ExpParts::ExpParts(const Expr& x) : is_not_zero(!(x < -104.0)) {
  const Expr bounded = is_minus_magnitude(x) ? x : min(x, 90.0);
  power = Nearest(bounded, log2e, 2 * 127).real;
  fraction = exp_of_remainder(bounded, power);
}

Expr exp(const Expr& x) {
  if (!is_minus_magnitude(x)) return scaled_exp(x, 1);
  // With no overflow to reach, one factor of 2^(n + 64) covers the subnormal numbers too, and gives the same bits.
  const Expr bounded = max(x, -132.4);
  const Nearest n(bounded, log2e, 127 + 64);
  return exp_of_remainder(bounded, n.real, 0x1p-64) * power_of_two(n.biased);
}

Expr exp_of_non_positive(const Expr& x) {
  const Expr bounded = max(x, -88.0);  // There the power of two is zero.
  const Nearest n(bounded, log2e, 127);
  const Expr r = multiply_add(n.real, -ln2, bounded);
  return multiply_add(polynomial(r, exp_tail), r * r, r + 1.0) * power_of_two(n.biased);
}

Expr log(const Expr& x) {
  const Expr is_subnormal = x < 0x1p-126;
  const Split split(select(is_subnormal, x * 0x1p23, x));
  const Expr exponent = select(is_subnormal, split.exponent - 23.0, split.exponent);
  const Expr f = split.mantissa - 1.0;
  return with_log_limits(x, multiply_add(exponent, ln2, multiply_add(polynomial(f, log_tail), f * f, f)));
}

Expr erf(const Expr& x) {
  const Expr a = min(abs(x), 4.0);
  return with_sign_of(one_minus_exp(a * polynomial(a, erf_exponent)), x);
}

Expr one_plus_erf(const Expr& x) {
  const Expr a = min(abs(x), 4.0);
  const Expr slope = polynomial(a, erfc_exponent);
  const Nearest n(a, slope, 127);
  const Expr fraction = polynomial(multiply_add(a, slope, -n.real), short_exp2_series);
  return with_sign_of(multiply_add(-fraction, power_of_two(n.biased), 1.0), x) + 1.0;
}

Expr tanh(const Expr& x) {
  const Expr a = min(abs(x), 10.0);
  const Nearest n(a, 2 * log2e, 127);
  const Expr scale = power_of_two(n.biased);
  const Expr h = multiply_add(n.real, -ln2 / 2, a);  // One part will do: tanh flattens faster than its error grows.
  const Expr d = exp_denominator(h, 1);
  const Expr rise = multiply_add(multiply_add(scale, 0.5, -0.5), d, scale * h);  // (e^(2a) - 1) * d / 2
  return with_sign_of(rise / (rise + d), x);
}

Expr sigmoid(const Expr& x) {
  // Both terms are scaled by 2^-64, so that the quotient reaches the subnormal numbers. At the lower bound the power of
  // two is infinite, which gives 0 without the processor's slow path for underflow.
  const Expr bounded = -clamp(x, -133.1, 20.0);
  const Nearest n(bounded, log2e, 127 - 64);
  const Expr r = remainder_after(bounded, n.real);
  const Expr d = exp_denominator(r, 2);
  const Expr scaled = d * 0x1p-64;
  return scaled / multiply_add(d + (r + r), power_of_two(n.biased), scaled);
}

Expr silu(const Expr& x) {
  // At the lower bound the power of two is infinite. The last product brings a NaN back.
  const Expr bounded = -clamp_by_bits(x, -88.5F, 20.0F);
  const Nearest n(bounded, log2e, 127);
  const Expr r = remainder_after(bounded, n.real);
  const Expr square = r * r;
  const Expr even = multiply_add(square, multiply_add(square, coth_tail[1] / 8, coth_tail[0] / 2), 2.0);
  const Expr d = even - r;  // e^r is (even + r) / (even - r).
  return x * (d / multiply_add(even + r, power_of_two(n.biased), d));
}

Expr sin(const Expr& x) { return sine_or_cosine(Operation::Sin, x); }
Expr cos(const Expr& x) { return sine_or_cosine(Operation::Cos, x); }
Expr tan(const Expr& x) { return sin(x) / cos(x); }

Expr asin(const Expr& x) {
  const Expr arc = arc_from_nearer_end(abs(x));
  return copy_sign(select(abs(x) > 0.5, pi / 2 - arc, arc), x);
}

Expr acos(const Expr& x) {
  const Expr arc = arc_from_nearer_end(abs(x));
  return select(abs(x) > 0.5, select(x < 0.0, pi - arc, arc), pi / 2 - copy_sign(arc, x));
}

Expr atan(const Expr& x) {
  const Expr a = abs(x);
  const Expr t = select(a > 1.0, 1.0 / a, a);
  const Expr arc = odd_series(t, t * t, atan_tail);
  return copy_sign(select(a > 1.0, pi / 2 - arc, arc), x);
}

Expr sinh(const Expr& x) {
  const Expr a = abs(x);
  const Expr half = scaled_exp(a, 0.5);
  return copy_sign(select(a < 1.0, odd_series(a, a * a, sinh_tail), half - 0.25 / half), x);
}

Expr cosh(const Expr& x) {
  const Expr half = scaled_exp(abs(x), 0.5);
  return half + 0.25 / half;
}

Expr asinh(const Expr& x) {
  const Expr a = abs(x);
  return copy_sign(inverse_hyperbolic(a, a + a * a / (apply(Operation::Sqrt, {multiply_add(a, a, 1.0)}) + 1.0)), x);
}

Expr acosh(const Expr& x) {
  const Expr t = x - 1.0;
  return select(x < 1.0, nan, inverse_hyperbolic(x, t + apply(Operation::Sqrt, {multiply_add(t, t, t + t)})));
}

Expr atanh(const Expr& x) {
  const Expr a = abs(x);
  return copy_sign(log_one_plus((a + a) / (1.0 - a)) * 0.5, x);
}

Expr pow(const Expr& x, const Expr& y) {
  if (const auto known = uniform_constant(y)) {
    const double exponent = known->real();
    if (exponent == 1) return x;
    if (exponent == 2) return x * x;
    if (exponent == 3) return x * x * x;
    if (exponent == -1) return 1.0 / x;
    if (exponent == 0.5) return select(x == -infinity, infinity, abs(apply(Operation::Sqrt, {x})));
  }
  const auto is_whole = [](const Expr& value) { return apply(Operation::Trunc, {value}) == value; };
  const Expr power = power_of_magnitude(x, y);
  const Expr of_whole_exponent = select(is_whole(y * 0.5), power, copy_sign(power, x));
  return select(is_whole(y), of_whole_exponent, select(x < 0.0 && x > -infinity, nan, power));
}

}  // namespace float32

namespace float64 {
namespace {

/// e^r - 1, where r = x - n * ln 2 and n is nearest to x / ln 2. At this precision Taylor's series is nearly as short
/// as a fit.
Expr exp_of_remainder_minus_one(const Expr& x, const Expr& n) {
  std::array<double, 12> tail = {0.5};
  for (size_t i = 1; i < tail.size(); ++i) tail[i] = tail[i - 1] / static_cast<double>(i + 2);
  const Expr r = multiply_add(n, -long_ln2_low, multiply_add(n, -long_ln2_high, x));
  return multiply_add(polynomial(r, tail), r * r, r);
}

}  // namespace

Expr exp(const Expr& x) {
  const Expr bounded = clamp(x, -1418.0, 710.0);
  const Nearest n(bounded, log2e, 2 * 1023);
  const Expr half = n.biased >> 1;
  return (exp_of_remainder_minus_one(bounded, n.real) + 1.0) * power_of_two(half) * power_of_two(n.biased - half);
}

/// ln(1 + f) = 2 * atanh(s), for s = f / (2 + f). Its first term is f - s * f, of which f is exact.
Expr log(const Expr& x) {
  std::array<double, 10> tail{};
  for (size_t i = 0; i < tail.size(); ++i) tail[i] = 2 / static_cast<double>(2 * i + 3);
  const Expr is_subnormal = x < 0x1p-1022;
  const Split split(select(is_subnormal, x * 0x1p52, x));
  const Expr exponent = select(is_subnormal, split.exponent - 52.0, split.exponent);
  const Expr f = split.mantissa - 1.0;
  const Expr s = f / (f + 2.0);
  const Expr small = multiply_add(s, multiply_add(polynomial(s * s, tail), s * s, -f), exponent * long_ln2_low);
  return with_log_limits(x, multiply_add(exponent, long_ln2_high, f + small));
}

Expr tanh(const Expr& x) {
  const Expr twice = min(abs(x), 20.0) * -2.0;
  const Nearest n(twice, log2e, 1023);
  const Expr scale = power_of_two(n.biased);
  const Expr t = multiply_add(exp_of_remainder_minus_one(twice, n.real), scale, scale - 1.0);
  return copy_sign(t / (t + 2.0), x);
}

Expr sigmoid(const Expr& x) {
  const Expr decay = exp(-abs(x));  // It cannot overflow.
  return select(x < 0.0, decay, 1.0) / (decay + 1.0);
}

}  // namespace float64
}  // namespace ferrule::loop
