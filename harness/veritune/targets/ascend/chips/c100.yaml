# The first Ascend 910 (Atlas training series). Nothing here was measured by this project.
# Every constant has a `source`, or says what is `assumed`. No instruction timing of this chip is public, so a constant
# marked `borrowed` was published for the 910B, and using it here is itself an assumption.
version: 2
generation: first generation
arch: dav-c100
saturates: true

sources:
  AKG: github.com/mindspore-ai/akg, r2.3, akg-tvm/src/poly/tiling/hermes/hardware.h
  HC: second-hand notes on Huawei's Hot Chips 2019 talk, vengineer.hatenablog.com/entry/2019/09/06/070000
  HBM: second-hand, besthub.dev/articles/inside-huawei-s-ascend-ai-processor-architecture-performance-and-design-secrets-04d306ca703a
  KPP: github.com/Ascend/mskpp, 065b75c, csrc/prof_data/resource910b.cpp
  PTO: github.com/hw-native-sys/pto-isa, 3186c38, include/pto/costmodel/a2a3/cce_costmodel/
  DOC: github.com/cannmirror/asc-devkit, 0da921b, docs/zh/ (the page on avoiding bank conflicts)
  ARCH: hiascend.com/document/detail/en/canncommercial/800/opdevg/Ascendcopdevg/atlas_ascendc_10_0007.html
  INI: github.com/hicann/runtime, 681ef76, src/platform/platform_config/cann/

# Cores and clocks are from INI. The first of a part's names is its own.
parts:
  - {names: [Ascend910, Ascend910A], cores: 32, clock_mhz: 1000, akg_section: "1.6"}
  - {names: [Ascend910B], cores: 30, clock_mhz: 900, akg_section: "1.6"}
  - {names: [Ascend910ProA], cores: 32, clock_mhz: 1100, akg_section: "1.6"}
  - {names: [Ascend910ProB], cores: 30, clock_mhz: 1150, akg_section: "1.6"}
  - {names: [Ascend910PremiumA], cores: 32, clock_mhz: 1220, akg_section: "1.6"}

# From INI, and the calls in DOC's impl/basic_api/dav_c100. A name fixes the types of those that have none here.
instructions:
  - {ops: [vadd, vsub, vmul, vmax, vmin], types: [float16, float32, int32]}
  - ops: [vdiv, vmadd, vmaddrelu, vmla, vaxpy, vadds, vmuls, vexp, vln, vrec, vrsqrt, vsqrt, vabs, vcadd, vsel,
          vcmp_eq, vcmp_ne, vcmp_lt, vcmp_le, vcmp_gt, vcmp_ge, vcmpv_eq, vcmpv_ne, vcmpv_lt, vcmpv_le, vcmpv_gt, vcmpv_ge]
    types: [float16, float32]
  - {ops: [vrelu, vcmax, vcmin, vcgadd, vcgmax, vcgmin, vcpadd], types: [float16]}
  - {ops: [vand, vor, vnot], types: [int16, uint16]}
  - {ops: [vtranspose], types: [float16, int16, uint16]}
  - {ops: [vector_dup], types: [float16, float32, int16, uint16, int32, uint32]}
  - ops: [copy_gm_to_ubuf, copy_ubuf_to_gm, copy_ubuf_to_ubuf, set_va_reg_sb, scatter_vnchwconv_b16]

# Each conversion's rounding suffixes. `_` is the form with none.
conversions:
  {deq: _, f162f32: _, f322f16: _o, s322f32: _, s82f16: _, u82f16: _,
   f162s8: _afcz, f162u8: _afcz, f162s32: rafcz, f322s32: rafcz}

rules:
  events: {value: 4, source: DOC, note: SetFlag-WaitFlag}
  repeat_stride_bits: {value: 8, source: AKG, note: of an instruction with one source}
  skips_empty: {value: 0, source: DOC, note: only later chips are said to skip a repeat count or a length of 0}
  zero_reduction_stride: {value: 0, source: DOC, note: ReduceRepeat and ReduceDataBlock}
  scalar_reads_global: {value: 0, source: ARCH}
  mask_starts_full: {value: 1, source: AKG, note: its kernels for this chip rely on it}
  mask_is_barrier: {value: 1, source: AKG, note: inject_sync.cc leaves out a barrier on V next to a mask write}

constants:
  ub_bytes: {value: 262144, source: INI}
  memory_gb_per_second: {value: 1200, source: HBM, note: "shared by loads, stores and cores; the L2 is ignored"}
  core_bytes_per_cycle: {value: 126, source: KPP, borrowed: true, note: the slope of a fit to its load table}
  dma_latency: {value: 193, source: KPP, borrowed: true, note: the intercept of the same fit}
  dma_issue: {value: 16, assumed: "a DMA holds its pipe this long, and the rest of its latency overlaps with the next"}
  dma_burst: {value: 2, assumed: the extra cost of each burst}
  issue: {value: 1, assumed: the scalar unit issues one instruction a cycle}
  sync: {value: 1, source: PTO, borrowed: true, note: "flags, barriers and mask writes"}
  loop: {value: 2, assumed: "a loop's turn, with its address arithmetic"}
  scalar_access: {value: 2, assumed: a scalar load or store in UB}
  queue_depth: {value: 32, assumed: instructions that wait in front of a pipe}
  vector_minimum: {value: 3, source: KPP, borrowed: true}
  vector_latency: {value: 24, source: PTO, borrowed: true, note: "the fixed part of vadd, paid when the pipe drains"}
  bank_groups: {value: 16, source: DOC, borrowed: true}

# Cycles a repeat: [32-bit lanes, narrower lanes].
per_repeat:
  - {ops: [vadds, vmuls, vrec, vector_dup], value: [1, 1], source: KPP, borrowed: true}
  - {ops: [vadd, vmul, vmax, vsel], value: [2, 2], source: KPP, borrowed: true}
  - {ops: [vexp, vln], value: [2, 4], source: KPP, borrowed: true}
  - {ops: [vdiv], value: [4, 4], source: KPP, borrowed: true}
  - {ops: [vcmax], value: [7, 7], source: KPP, borrowed: true}
  - {ops: [vcgadd], value: [1, 7], source: KPP, borrowed: true}
  - {ops: [vcadd], value: [7, 7], source: PTO, borrowed: true, note: KPP has 3 for float32}
  - {ops: [vsub, vconv], value: [2, 2], source: PTO, borrowed: true}
  - {ops: [vcgmax], value: [1, 1], source: PTO, borrowed: true}
  - {ops: [vmin, vmadd, vmaddrelu, vmla, vaxpy, vand, vor, vcmp, vcmpv, vcpadd], value: [2, 2], assumed: as vadd}
  - {ops: [vabs, vrelu, vnot, vmaxs, vmins, cmpmask, copy_ubuf_to_ubuf], value: [1, 1], assumed: as vadds}
  - {ops: [vsqrt, vrsqrt], value: [2, 4], assumed: as vexp}
  - {ops: [vcmin], value: [7, 7], assumed: as vcmax}
  - {ops: [vcgmin], value: [1, 1], assumed: as vcgmax}
  - {ops: [vtranspose], value: [4, 4], assumed: 512 bytes at the rate of vadd}
