// The advanced calls that work lane by lane. Where Huawei documents a short formula, its steps are issued, since their
// rounding shows in the result. The others are emulated.
#pragma once
#include "arithmetic.h"
#include "emulation.h"

namespace vt {

// Issues a formula's steps under one counting mask, with a barrier after each. Each step returns its output.
struct Steps {
  View add(View dst, View a, View b) const { return issue({VT_OPCODE(vadd), line, dst, a, b}); }
  View mul(View dst, View a, View b) const { return issue({VT_OPCODE(vmul), line, dst, a, b}); }
  View div(View dst, View a, View b) const { return issue({VT_OPCODE(vdiv), line, dst, a, b}); }
  View add(View dst, View a, double scalar) const { return issue({VT_OPCODE(vadds), line, dst, a, {}, scalar}); }
  View mul(View dst, View a, double scalar) const { return issue({VT_OPCODE(vmuls), line, dst, a, {}, scalar}); }
  View min(View dst, View a, double scalar) const { return issue({VT_OPCODE(vmins), line, dst, a, {}, scalar}); }
  View max(View dst, View a, double scalar) const { return issue({VT_OPCODE(vmaxs), line, dst, a, {}, scalar}); }
  View exp(View dst, View a) const { return issue({VT_OPCODE(vexp), line, dst, a}); }
  View ln(View dst, View a) const { return issue({VT_OPCODE(vln), line, dst, a}); }
  View abs(View dst, View a) const { return issue({VT_OPCODE(vabs), line, dst, a}); }
  View convert(View dst, View src) const { return issue(conversion(dst, src, AscendC::RoundMode::CAST_NONE, line)); }
  View one_plus_exp(View dst, View x, double scale) const { return add(dst, exp(dst, mul(dst, x, scale)), 1); }

  View issue(VectorCall call) const {
    if (call.opcode.op != Op::vconv && call.a.type == Type::float16) call.scalar = half(call.scalar);
    call.contiguous();
    vector_barrier(line);
    return call.dst;
  }

  Line line;
  View first, second;  // temporaries
};

struct Formula {
  int temporaries;
  bool in_float;  // whether half is widened first
  void (*steps)(const Steps& s, View y, View x, double parameter);
};

// A call that is given no count takes all of its source.
constexpr int64_t kAll = INT64_MIN;
inline uint32_t elements(const View& src, int64_t count) { return count == kAll ? src.bytes / src.size : count; }

// Works in pieces, if the temporary tensor is too small for all at once.
inline void evaluate(const Formula& formula, View dst, View src, const Scratch& scratch, int64_t count, double parameter, Line line) {
  count = elements(src, count);
  const bool widens = formula.in_float && src.type == Type::float16;
  const int temporaries = formula.temporaries + 2 * widens;
  View room = temporaries ? scratch.view(line) : View();
  room.type = widens ? Type::float32 : src.type, room.size = widens ? 4 : src.size;
  const int64_t per_block = kBlock / src.size, piece = temporaries ? room.bytes / temporaries / room.size / per_block * per_block : count;
  if (count && !piece) fail("ub overflow", "the temporary tensor is too small for this call", line, room.address);
  const int64_t pitch = std::min(piece, round_up(count, per_block));
  for (int64_t done = 0; done < count; done += piece) {
    const CountingMask mask(std::min(piece, count - done), line);
    const Steps s{line, room, room[pitch]};
    const View x = widens ? s.convert(room[formula.temporaries * pitch], src[done]) : src[done], y = widens ? x[pitch] : dst[done];
    formula.steps(s, y, x, parameter);
    if (widens) s.convert(dst[done], y);
  }
}

inline constexpr Formula kSigmoid{1, false, [](const Steps& s, View y, View x, double) {
  s.one_plus_exp(y, x, -1);
  s.div(y, s.issue(fill(s.first, 1, s.line)), y);
}};
inline constexpr Formula kSwish{0, false, [](const Steps& s, View y, View x, double beta) { s.div(y, x, s.one_plus_exp(y, x, -beta)); }};
inline constexpr Formula kFasterGelu{1, false, [](const Steps& s, View y, View x, double) { s.div(y, x, s.one_plus_exp(s.first, x, -1.702)); }};
inline constexpr Formula kLog{0, false, [](const Steps& s, View y, View x, double) { s.ln(y, x); }};
inline constexpr Formula kLog2{0, true, [](const Steps& s, View y, View x, double) { s.mul(y, s.ln(y, x), 1 / M_LN2); }};
inline constexpr Formula kLog10{0, false, [](const Steps& s, View y, View x, double) { s.mul(y, s.ln(y, x), 1 / M_LN10); }};
inline constexpr Formula kTanh{1, true, [](const Steps& s, View y, View x, double) {
  const View t = s.first;
  s.exp(t, s.mul(t, s.max(t, s.min(t, x, 8.8), -8.8), 2));
  s.add(y, t, -1);
  s.div(y, y, s.add(t, t, 1));
}};
// The form with tanh, as x * exp(min(z, 0)) / (1 + exp(-|z|)), which cannot overflow.
inline constexpr Formula kGelu{2, false, [](const Steps& s, View y, View x, double) {
  const View z = s.first, t = s.second;
  s.mul(z, s.add(t, x, s.mul(z, s.mul(t, x, s.mul(z, x, x)), 0.044715)), 1.5957691216057308);
  s.exp(t, s.min(t, z, 0));
  s.mul(y, s.div(z, x, s.one_plus_exp(z, s.abs(z, z), -1)), t);
}};

// `b` is null where `scalar` is the second operand. A half is widened, which doubles the passes.
inline void emulate(double (*function)(double, double), int passes, View dst, View a, const View* b, double scalar, const Scratch& scratch,
                    int64_t count, Line line) {
  count = elements(a, count);
  const HostValues values(a, count, 1, line), second(b ? *b : a, b ? count : 0, b != nullptr, line);
  for (int64_t i = 0; i < count; ++i) values[i] = function(values[i], b ? second[i] : scalar);
  scratch.spoil(count * a.size, line);
  values.store(dst, std::max(1, (a.type == Type::float16 ? 2 * passes + 4 : passes) - 2), line);
}

}  // namespace vt

namespace AscendC {

#define VT_SCRATCH const LocalTensor<uint8_t>& given
// A call's forms: with and without a temporary tensor, and with and without a count. Its `work` may use `scratch`, `count` and `line`.
#define VT_OVERLOADS(Name, OPERANDS, work)                                                                                        \
  template <class T, bool kOption = false, bool = false> void Name(OPERANDS, VT_SCRATCH, int64_t count = vt::kAll, VT_LINE) {     \
    const vt::Scratch scratch(given); work;                                                                                       \
  }                                                                                                                               \
  template <class T, bool kOption = false, bool = false> void Name(OPERANDS, int64_t count = vt::kAll, VT_LINE) {                 \
    const vt::Scratch scratch; work;                                                                                              \
  }
#define VT_SCALAR_FIRST VT_TENSOR dst, vt::Same<T> scalar, VT_TENSOR src

#define VT_BY_FORMULA(Name, formula) VT_OVERLOADS(Name, VT_ONE_SOURCE, vt::evaluate(formula, dst, src, scratch, count, 1, line))
VT_BY_FORMULA(Sigmoid, vt::kSigmoid) VT_BY_FORMULA(Tanh, vt::kTanh) VT_BY_FORMULA(Silu, vt::kSwish)
VT_BY_FORMULA(Log, vt::kLog) VT_BY_FORMULA(Log2, vt::kLog2) VT_BY_FORMULA(Log10, vt::kLog10)
// Their option asks for high precision.
VT_BY_FORMULA(Gelu, (vt::Formula{vt::kGelu.temporaries, kOption, vt::kGelu.steps}))
VT_BY_FORMULA(FasterGelu, (vt::Formula{vt::kFasterGelu.temporaries, kOption, vt::kFasterGelu.steps}))

template <class T, bool = false> void Swish(VT_ONE_SOURCE, uint32_t count, vt::Same<T> beta, VT_LINE) {
  vt::evaluate(vt::kSwish, dst, src, {}, count, double(beta), line);
}

#define VT_CLAMP(Name, Call)                                                                                                       \
  template <class T, bool = false> void Name(VT_SCALAR_SECOND, uint32_t count, VT_LINE) { Call(dst, src, scalar, count, line); }   \
  template <class T, bool = false> void Name(VT_ONE_SOURCE, VT_SCRATCH, vt::Same<T> scalar, uint32_t count, VT_LINE) { Call(dst, src, scalar, count, line); }
VT_CLAMP(ClampMin, Maxs) VT_CLAMP(ClampMax, Mins)

// The passes are estimates of the library's instructions, with 2 for an exponential and 4 for a division.
#define VT_FUNCTION(Name, passes, value) VT_OVERLOADS(Name, VT_ONE_SOURCE, \
  vt::emulate([](double x, double) -> double { return value; }, passes, dst, src, nullptr, 0, scratch, count, line))
VT_FUNCTION(Erf, 27, std::erf(x)) VT_FUNCTION(Erfc, 45, std::erfc(x)) VT_FUNCTION(Lgamma, 150, std::lgamma(x))
VT_FUNCTION(Sin, 30, std::sin(x)) VT_FUNCTION(Cos, 30, std::cos(x)) VT_FUNCTION(Tan, 35, std::tan(x))
VT_FUNCTION(Asin, 50, std::asin(x)) VT_FUNCTION(Acos, 50, std::acos(x)) VT_FUNCTION(Atan, 80, std::atan(x))
VT_FUNCTION(Sinh, 10, std::sinh(x)) VT_FUNCTION(Cosh, 10, std::cosh(x))
VT_FUNCTION(Asinh, 20, std::asinh(x)) VT_FUNCTION(Acosh, 8, std::acosh(x)) VT_FUNCTION(Atanh, 10, std::atanh(x))
VT_FUNCTION(Floor, 1, std::floor(x)) VT_FUNCTION(Ceil, 1, std::ceil(x)) VT_FUNCTION(Round, 1, std::rint(x))
VT_FUNCTION(Trunc, 1, std::trunc(x)) VT_FUNCTION(Frac, 2, x - std::trunc(x)) VT_FUNCTION(Sign, 8, (x > 0) - (x < 0))

// The precise Exp, which sums a series of `kTerms` terms for the fraction.
template <class T, uint8_t kTerms, bool = false> void Exp(VT_ONE_SOURCE, VT_SCRATCH, uint32_t count, VT_LINE) {
  vt::emulate([](double x, double) { return std::exp(x); }, 8 + 3 * kTerms, dst, src, nullptr, 0, vt::Scratch(given), count, line);
}

#define VT_FUNCTION_OF_TWO(Name, passes, value) VT_OVERLOADS(Name, VT_TWO_SOURCES, \
  vt::emulate([](double x, double y) -> double { return value; }, passes, dst, src, &other.view, 0, scratch, count, line))
VT_FUNCTION_OF_TWO(Power, 35, std::pow(x, y)) VT_FUNCTION_OF_TWO(Fmod, 20, std::fmod(x, y)) VT_FUNCTION_OF_TWO(Xor, 4, int(x) ^ int(y))
VT_OVERLOADS(Power, VT_SCALAR_SECOND, vt::emulate(std::pow, 36, dst, src, nullptr, double(scalar), scratch, count, line))
VT_OVERLOADS(Power, VT_SCALAR_FIRST,
             vt::emulate([](double x, double y) { return std::pow(y, x); }, 36, dst, src, nullptr, double(scalar), scratch, count, line))

}  // namespace AscendC
