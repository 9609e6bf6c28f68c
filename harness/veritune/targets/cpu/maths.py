"""Float32 vector arithmetic, with exp and log as polynomials. benchmarks/language measures their error."""

import itertools
import math
from collections.abc import Sequence
from functools import reduce

from tvm import tirx

from veritune.support import native
from veritune.targets.cpu.emitter import Emitter, Expr, lanes_of, spread, vector_type

# A minimax fit of (exp(r) - 1) / r for |r| <= ln(2) / 2, highest power first.
_EXP_SERIES = (0.00831252505, 0.0418901134, 0.166671145, 0.499992318, 1.0)
# And of 2 ** f for f from 0 to 1, exact at both ends.
_FRACTION_SERIES = (0.0018793186, 0.00899099521, 0.0558186759, 0.240159271, 0.693151739, 1.0)
# 2 * atanh(s) / s in powers of s * s.
_LOG_SERIES = (2 / 9, 2 / 7, 2 / 5, 2 / 3, 2.0)
_ROUNDER = 1.5 * 2**23  # adding it rounds to a whole number, which is left in the low bits
_SQRT_HALF_BITS = 0x3F3504F3
_NAN_BITS = 0x7FC00000
_HAS_AVX512 = "avx512dq" in native.processor()[1]
_AVX512_LANES = 16
_SMALLEST_NORMAL_LOG, _VANISHING_LOG, _OVERFLOWING_LOG = -87.3, -88.0, 89.0
_EXP_SERIES_REACH = 0.34
_SMALLEST_NORMAL, _MANTISSA_BITS = 2.0**-126, 23
_ROUND_DOWN = 9  # and raise no exception


class Maths:
    """Operations on vectors of `lanes` values. An operand may be a float. Each result is bound to a variable."""

    def __init__(self, emitter: Emitter, lanes: int) -> None:
        self.emitter, self.lanes, self.let = emitter, lanes, emitter.let
        self.floats, self.ints = vector_type("float32", lanes), vector_type("int32", lanes)

    def constant(self, value: float, dtype: str = "float32") -> Expr:
        return spread(tirx.const(value, dtype), self.lanes)

    def cast(self, x: Expr, dtype: str) -> Expr:
        wanted = vector_type(dtype, self.lanes)
        if str(x.ty.dtype) == wanted:
            return x
        if str(x.ty.dtype) == vector_type("bfloat16", self.lanes):
            return self.cast(self._from_bfloat16(x), dtype)
        return self._to_bfloat16(x) if dtype == "bfloat16" else self.let(tirx.Cast(wanted, x))

    def lane_numbers(self, first: Expr) -> Expr:
        first = tirx.const(first, "int32") if isinstance(first, int) else tirx.Cast("int32", first)
        return first if self.lanes == 1 else tirx.Ramp(first, tirx.const(1, "int32"), self.lanes)

    def add(self, a: Expr, b: Expr) -> Expr:
        return self.let(tirx.Add(*self._vectors(a, b)))

    def sub(self, a: Expr, b: Expr) -> Expr:
        return self.let(tirx.Sub(*self._vectors(a, b)))

    def mul(self, a: Expr, b: Expr) -> Expr:
        return self.let(tirx.Mul(*self._vectors(a, b)))

    def div(self, a: Expr, b: Expr) -> Expr:
        return self.let(tirx.Div(*self._vectors(a, b)))

    def neg(self, x: Expr) -> Expr:
        return self.sub(-0.0, x)

    def fma(self, a: Expr, b: Expr, c: Expr) -> Expr:
        return self._intrinsic("fmuladd", a, b, c)

    def abs(self, x: Expr) -> Expr:
        return self._intrinsic("fabs", x)

    def sqrt(self, x: Expr) -> Expr:
        return self._intrinsic("sqrt", x)

    def floor(self, x: Expr) -> Expr:
        return self._intrinsic("floor", x)

    def less(self, a: Expr, b: Expr) -> Expr:
        return tirx.LT(*self._vectors(a, b))

    def less_equal(self, a: Expr, b: Expr) -> Expr:
        return tirx.LE(*self._vectors(a, b))

    def equal(self, a: Expr, b: Expr) -> Expr:
        return tirx.EQ(*self._vectors(a, b))

    def where(self, condition: Expr, chosen: Expr, otherwise: Expr) -> Expr:
        return self.let(tirx.Select(condition, *self._vectors(chosen, otherwise)))

    def maximum(self, a: Expr, b: Expr) -> Expr:
        """One instruction, which passes on a NaN in `a` and ignores one in `b`."""
        return self.where(self.less(a, b), b, a)

    def minimum(self, a: Expr, b: Expr) -> Expr:
        return self.where(self.less(b, a), b, a)

    def nan_where(self, witness: Expr, x: Expr) -> Expr:
        return self.where(self.equal(witness, witness), x, witness)

    def any(self, condition: Expr) -> Expr:
        return condition if self.lanes == 1 else tirx.call_llvm_pure_intrin("bool", "llvm.vector.reduce.or", condition)

    def identity(self, reduction: str) -> Expr:
        return self.constant(-math.inf if reduction == "max" else -0.0)

    def combine(self, reduction: str, a: Expr, b: Expr) -> Expr:
        return self.maximum(a, b) if reduction == "max" else self.add(a, b)

    def fold(self, reduction: str, terms: list[Expr]) -> Expr:
        """Reduce as a tree, whose chain of dependencies is short."""
        while len(terms) > 1:
            paired = [self.combine(reduction, a, b) for a, b in zip(terms[::2], terms[1::2], strict=False)]
            terms = paired + terms[2 * len(paired) :]
        return terms[0]

    def exp_of_negative(self, x: Expr) -> Expr:
        """exp for x <= 0 or NaN. Results under the smallest normal number are 0."""
        if self.lanes % _AVX512_LANES == 0 and _HAS_AVX512:
            return self._power_of_two(self.mul(x, 1 / math.log(2)))
        return self._exp(self.maximum(x, _VANISHING_LOG), halved=False)

    def exp(self, x: Expr) -> Expr:
        raised = self.maximum(x, _SMALLEST_NORMAL_LOG)
        return self._exp(self.minimum(raised, _OVERFLOWING_LOG), halved=True)

    def expm1(self, x: Expr) -> Expr:
        small = self.mul(self._horner(x, _EXP_SERIES), x)
        is_small = self.less(self.abs(x), _EXP_SERIES_REACH)
        return self.where(is_small, small, self.sub(self.exp(x), 1.0))

    def log_of_positive(self, x: Expr) -> Expr:
        """log for a positive finite x, or NaN."""
        bits = self.let(tirx.reinterpret(self.ints, x))
        power = self.let((bits - self.constant(_SQRT_HALF_BITS, "int32")) >> self.constant(_MANTISSA_BITS, "int32"))
        mantissa = self.let(tirx.reinterpret(self.floats, bits - (power << self.constant(_MANTISSA_BITS, "int32"))))
        one = self.fma(x, 0.0, 1.0)  # NaN if x is
        s = self.div(self.sub(mantissa, one), self.add(mantissa, one))
        near_one = self.mul(self._horner(self.mul(s, s), _LOG_SERIES), s)
        return self.fma(self.cast(power, "float32"), math.log(2), near_one)

    def log(self, x: Expr) -> Expr:
        """A subnormal number has no exponent to read, so it is scaled up first."""
        is_subnormal = self.less(x, _SMALLEST_NORMAL)
        scaled = self.where(is_subnormal, self.mul(x, 2.0**_MANTISSA_BITS), x)
        excess = self.where(is_subnormal, _MANTISSA_BITS * math.log(2), 0.0)
        return self.sub(self._log_unless_subnormal(scaled), excess)

    def _log_unless_subnormal(self, x: Expr) -> Expr:
        edge = self.where(self.equal(x, 0.0), -math.inf, math.nan)
        positive = self.where(self.equal(x, math.inf), x, self.log_of_positive(x))
        return self.where(self.less_equal(x, 0.0), edge, positive)

    def log1p(self, x: Expr) -> Expr:
        rounded = self.add(x, 1.0)
        lost = self.div(self.sub(x, self.sub(rounded, 1.0)), rounded)
        return self.add(self._log_unless_subnormal(rounded), self.where(self.equal(lost, lost), lost, 0.0))

    def _from_bfloat16(self, x: Expr) -> Expr:
        bits = tirx.Cast(vector_type("uint32", self.lanes), x)
        return self.let(tirx.reinterpret(self.floats, bits << self.constant(16, "uint32")))

    def _to_bfloat16(self, x: Expr) -> Expr:
        """Round to nearest, and a tie to even. A NaN is not rounded, which could carry it into a number."""
        one, sixteen, below_half = (self.constant(number, "uint32") for number in (1, 16, 0x7FFF))
        bits = self.let(tirx.reinterpret(vector_type("uint32", self.lanes), x))
        rounded = self.add(self.add(bits, below_half), self.let(bits >> sixteen) & one)
        kept = self.where(self.equal(x, x), rounded, self.constant(_NAN_BITS, "uint32"))
        return self.let(tirx.Cast(vector_type("bfloat16", self.lanes), kept >> sixteen))

    def _exp(self, x: Expr, halved: bool) -> Expr:
        """exp(x) = 2 ** n * exp(r). `halved` moves a factor of 2 into the series, so that n may reach 128."""
        rounder = _ROUNDER + 127 - halved
        biased = self.fma(x, 1 / math.log(2), rounder)
        n = self.sub(biased, rounder)
        r = self.fma(n, -math.log(2), x)  # float32 holds ln 2 to 2e-9, so one step is enough
        exponent = tirx.reinterpret(self.ints, biased) << self.constant(_MANTISSA_BITS, "int32")
        scale = tirx.reinterpret(self.floats, exponent)
        return self.mul(self._horner(r, [c * (1 + halved) for c in (*_EXP_SERIES, 1.0)]), scale)

    def _power_of_two(self, x: Expr) -> Expr:
        """AVX-512 has an instruction for a number's fraction, and one to scale by its whole part, with no clamp."""
        fraction = self._avx512("reduce", x, tirx.const(_ROUND_DOWN, "int32"))
        return self._avx512("scalef", self._horner(fraction, _FRACTION_SERIES), x)

    def _avx512(self, name: str, first: Expr, second: Expr) -> Expr:
        """LLVM does not split such an instruction to fit the registers. `second` may be a single number."""
        seconds = self.emitter.split(second, _AVX512_LANES) if lanes_of(second) > 1 else itertools.repeat(second)
        results = []
        for a, b in zip(self.emitter.split(first, _AVX512_LANES), seconds, strict=False):
            options = a, tirx.const(-1, "int16"), tirx.const(4, "int32")  # all lanes, and the usual rounding
            call = tirx.call_llvm_pure_intrin("float32x16", f"llvm.x86.avx512.mask.{name}.ps.512", a, b, *options)
            results.append(self.let(call))
        return self.emitter.join(results)

    def _horner(self, x: Expr, coefficients: Sequence[float]) -> Expr:
        return reduce(lambda total, coefficient: self.fma(total, x, coefficient), coefficients)

    def _intrinsic(self, name: str, *args: Expr) -> Expr:
        return self.let(tirx.call_llvm_pure_intrin(self.floats, f"llvm.{name}", *self._vectors(*args)))

    def _vectors(self, *operands: Expr) -> list[Expr]:
        return [self.constant(x) if isinstance(x, float) else x for x in operands]
