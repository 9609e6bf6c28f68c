# The first Ascend 910 (Atlas training series). Nothing here was measured by this project.
# Every constant has a `source`. No instruction timing of this chip is public, so it `borrows` the constants that it
# lacks here, and the cycles of a repeat, from the 910B's file. That is itself an assumption.
borrows: c220
generation: first generation
arch: dav-c100
saturates: true

sources:
  AKG: github.com/mindspore-ai/akg, 43d1ea284
  HBM: second-hand, besthub.dev/articles/inside-huawei-s-ascend-ai-processor-architecture-performance-and-design-secrets-04d306ca703a
  DOC: github.com/cannmirror/asc-devkit, 0da921b, the manual in docs/zh/ and the library in impl/basic_api/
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
  reserved_events: {value: 0, source: DOC}
  repeat_stride_bits: {value: 8, source: AKG, note: of an instruction with one source}
  skips_empty: {value: 0, source: DOC, note: only later chips are said to skip a repeat count or a length of 0}
  zero_reduction_stride: {value: 0, source: DOC, note: ReduceRepeat and ReduceDataBlock}
  scalar_reads_global: {value: 0, source: ARCH}
  mask_starts_full: {value: 1, source: AKG, note: its kernels for this chip rely on it}
  mask_is_barrier: {value: 1, source: AKG, note: inject_sync.cc leaves out a barrier on V next to a mask write}

constants:
  ub_bytes: {value: 262144, source: INI}
  memory_gb_per_second: {value: 1200, source: HBM, note: "shared by loads, stores and cores"}
  l2_mib: {value: 32, source: INI}
  l2_gb_per_second: {value: 3520, source: INI, note: "l2_read_rate, for 32 cores at 1000 MHz"}
  l2_load_bytes_per_cycle: {value: 110, source: INI, note: "l2_read_rate, for one core"}
  load_bytes_per_cycle: {value: 32, source: INI, note: "ddr_read_rate, for one core"}
  store_bytes_per_cycle: {value: 64, source: INI, note: "ub_to_l2_rate, for one core"}
