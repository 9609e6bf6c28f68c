// The advanced calls over the rows or columns of a matrix. All are emulated.
#pragma once
#include "emulation.h"

namespace vt {

constexpr int kReductionPasses = 7;  // a repeat of vcadd takes this many cycles

struct Matrix {
  int64_t rows, columns, pitch;
};

enum class Fold { sum, mean, max, min };

inline double fold(Fold how, const HostValues& values, int64_t first, int64_t count, int64_t step) {
  double result = values[first];
  for (int64_t i = 1; i < count; ++i) {
    const double value = values[first + i * step];
    if (how == Fold::sum || how == Fold::mean) result += value;
    else if (value != value || (how == Fold::max ? value > result : value < result)) result = value;
  }
  return how == Fold::mean ? result / count : result;
}

inline void fold_matrix(Fold how, bool along_rows, const View& dst, const View& src, const Scratch& scratch, Matrix m, Line line) {
  const HostValues values(src, (m.rows - 1) * m.pitch + m.columns, along_rows ? kReductionPasses : 1, line), results(along_rows ? m.rows : m.columns);
  for (int64_t i = 0; i < results.count; ++i)
    results[i] = along_rows ? fold(how, values, i * m.pitch, m.columns, 1) : fold(how, values, i, m.rows, m.pitch);
  scratch.spoil(kBlock, line);
  results.store(dst, 1, line);
}

inline Matrix softmax_shape(const AscendC::SoftMaxShapeInfo& given, const AscendC::ShapeInfo& own, const SoftMaxTiling& tiling, Line line) {
  if (given.srcM && given.srcK) return {given.srcM, given.oriSrcK, given.srcK};
  if (own.shapeDim) {
    int64_t rows = 1;
    for (int i = 0; i < own.shapeDim - 1; ++i) rows *= own.shape[i];
    return {rows, own.originalShape[own.originalShapeDim - 1], own.shape[own.shapeDim - 1]};
  }
  if (!tiling.srcM) fail("not simulated", "a SoftMax that is given no SoftMaxShapeInfo", line);
  return {tiling.srcM, tiling.srcK, tiling.srcK};
}

// Each row's sum and maximum fill a block. As Huawei's manual has it, LogSoftMax takes the logarithm to base 10.
inline void softmax(bool logarithm, const View& dst, const View* sums, const View* maxima, const View& src, const Scratch& scratch, Matrix m, Line line) {
  constexpr int kPasses = 7;  // a subtraction, an exponential and a division
  const int64_t per_block = sums ? kBlock / sums->size : 1;
  const HostValues values(src, m.rows * m.pitch, 4, line), row_sums(m.rows * per_block), row_maxima(m.rows * per_block);
  for (int64_t row = 0; row < m.rows; ++row) {
    const int64_t first = row * m.pitch;
    const double top = fold(Fold::max, values, first, m.columns, 1);
    for (int64_t i = first; i < first + m.columns; ++i) values[i] = std::exp(float(values[i] - top));
    const double sum = fold(Fold::sum, values, first, m.columns, 1);
    for (int64_t i = first; i < first + m.columns; ++i) values[i] = logarithm ? std::log10(float(values[i] / sum)) : values[i] / sum;
    for (int64_t i = row * per_block; i < (row + 1) * per_block; ++i) row_sums[i] = sum, row_maxima[i] = top;
  }
  scratch.spoil(values.count * src.size, line);
  if (sums) row_sums.store(*sums, 1, line), row_maxima.store(*maxima, 1, line);
  values.store(dst, (kPasses + 3 * logarithm) * 4 / src.size, line);
}

// Values move as bits. Rows that are not whole blocks take a second, slow pass to pack them.
inline void broadcast(const View& dst, const View& src, Matrix to, Matrix from, const Scratch& scratch, Line line) {
  constexpr int kPackingPasses = 14;
  const HostValues values(src.as_bits(), from.rows * from.columns, 1, line), spread(to.rows * to.columns);
  for (int64_t i = 0; i < spread.count; ++i) spread[i] = values[i / to.columns % from.rows * from.columns + i % to.columns % from.columns];
  scratch.spoil(from.columns == 1 ? to.rows * kBlock : 0, line);
  spread.store(dst.as_bits(), to.columns * dst.size % kBlock ? kPackingPasses : 1, line);
}

}  // namespace vt

namespace AscendC {

// Each call comes with and without a temporary tensor. `SCRATCH` is that parameter and its comma, or nothing.
#define VT_WITH_SCRATCH const LocalTensor<uint8_t>& given,
#define VT_BOTH_FORMS(DEFINE, ...) DEFINE(VT_WITH_SCRATCH, vt::Scratch(given), ##__VA_ARGS__) DEFINE(, vt::Scratch(), ##__VA_ARGS__)
#define VT_SOFTMAX_SHAPE const SoftMaxTiling& tiling, const SoftMaxShapeInfo& shape = {}, VT_LINE

#define VT_SOFTMAX(SCRATCH, scratch, Name, logarithm)                                                                                   \
  template <class T, bool = false, bool = false, class U>                                                                               \
  void Name(VT_TENSOR dst, const LocalTensor<U>& sums, const LocalTensor<U>& maxima, VT_TENSOR src, SCRATCH VT_SOFTMAX_SHAPE) {         \
    vt::softmax(logarithm, dst, &sums.view, &maxima.view, src, scratch, vt::softmax_shape(shape, src.GetShapeInfo(), tiling, line), line); \
  }                                                                                                                                     \
  template <class T, bool = false, bool = false> void Name(VT_TENSOR dst, VT_TENSOR src, SCRATCH VT_SOFTMAX_SHAPE) {                    \
    vt::softmax(logarithm, dst, nullptr, nullptr, src, scratch, vt::softmax_shape(shape, src.GetShapeInfo(), tiling, line), line);      \
  }
VT_BOTH_FORMS(VT_SOFTMAX, SoftMax, false) VT_BOTH_FORMS(VT_SOFTMAX, LogSoftMax, true)

#define VT_ROW_SUMS(SCRATCH, scratch)                                                                                                \
  template <class T, int32_t = -1, bool = false, bool = false> void Sum(VT_TENSOR dst, VT_TENSOR src, SCRATCH const SumParams& p, VT_LINE) { \
    vt::fold_matrix(vt::Fold::sum, true, dst, src, scratch, {p.outter, p.n, p.inner}, line);                                         \
  }                                                                                                                                  \
  template <class T, class Accumulator = T, bool = false, bool = false, int32_t = -1>                                                \
  void Mean(VT_TENSOR dst, VT_TENSOR src, SCRATCH const MeanParams& p, VT_LINE) {                                                    \
    vt::fold_matrix(vt::Fold::mean, true, dst, src, scratch, {p.outter, p.n, p.inner}, line);                                        \
  }
VT_BOTH_FORMS(VT_ROW_SUMS)

#define VT_REDUCE_BY_PATTERN(SCRATCH, scratch, Name, how)                                                                         \
  template <class T, class Axes, bool = false>                                                                                    \
  void Name(VT_TENSOR dst, VT_TENSOR src, SCRATCH const uint32_t* shape, bool rows_are_padded, VT_LINE) {                         \
    const vt::Matrix matrix{shape[0], shape[1], rows_are_padded ? vt::round_up(shape[1], vt::kBlock / sizeof(T)) : shape[1]};     \
    vt::fold_matrix(vt::Fold::how, std::is_same_v<Axes, Pattern::Reduce::AR>, dst, src, scratch, matrix, line);                   \
  }
VT_BOTH_FORMS(VT_REDUCE_BY_PATTERN, ReduceSum, sum) VT_BOTH_FORMS(VT_REDUCE_BY_PATTERN, ReduceMean, mean)
VT_BOTH_FORMS(VT_REDUCE_BY_PATTERN, ReduceMax, max) VT_BOTH_FORMS(VT_REDUCE_BY_PATTERN, ReduceMin, min)

#define VT_BROADCAST(SCRATCH, scratch, Name)                                                                                  \
  template <class T, int32_t kDims, int32_t kAxis, bool = false>                                                              \
  void Name(VT_TENSOR dst, VT_TENSOR src, const uint32_t* dst_shape, const uint32_t* src_shape, SCRATCH VT_LINE) {            \
    const auto matrix = [](const uint32_t* shape) { return vt::Matrix{kDims == 2 ? shape[0] : 1, shape[kDims - 1]}; };        \
    vt::broadcast(dst, src, matrix(dst_shape), matrix(src_shape), scratch, line);                                             \
  }
VT_BOTH_FORMS(VT_BROADCAST, BroadCast) VT_BOTH_FORMS(VT_BROADCAST, Broadcast)

}  // namespace AscendC
