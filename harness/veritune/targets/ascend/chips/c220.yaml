# The vector cores of the Ascend 910B1 to 910B4 (Atlas A2) and of the Atlas A3. Nothing here was measured by this project.
# Every constant has a `source`, or says what is `assumed`.
version: 2
generation: Atlas A2 and A3
arch: dav-c220-vec
saturates: false

sources:
  AKG: github.com/mindspore-ai/akg, r2.3, akg-tvm/src/poly/tiling/hermes/hardware.h
  HC: second-hand notes on Huawei's Hot Chips 2019 talk, vengineer.hatenablog.com/entry/2019/09/06/070000
  HBM: second-hand, besthub.dev/articles/inside-huawei-s-ascend-ai-processor-architecture-performance-and-design-secrets-04d306ca703a
  KPP: github.com/Ascend/mskpp, 065b75c, csrc/prof_data/resource910b.cpp
  PTO: github.com/hw-native-sys/pto-isa, 3186c38, include/pto/costmodel/a2a3/cce_costmodel/
  DOC: github.com/cannmirror/asc-devkit, 0da921b, docs/zh/ (the page on avoiding bank conflicts)
  INI: github.com/hicann/runtime, 681ef76, src/platform/platform_config/cann/

# Cores and clocks are from INI. AKG has no working section for the A3, so the section follows the count of cores.
# The parts with 32 GiB are assumed to have half the bandwidth, which DOC gives for a part that it does not name.
parts:
  - {names: [Ascend910B1], cores: 48, clock_mhz: 1850, akg_section: "2.2"}
  - {names: [Ascend910B2], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910B2C], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910B3], cores: 40, clock_mhz: 1800, akg_section: "2.3"}
  - {names: [Ascend910B4], cores: 40, clock_mhz: 1500, akg_section: "2.3", memory_gb_per_second: 800}
  - {names: [Ascend910B4-1], cores: 40, clock_mhz: 1500, akg_section: "2.3", memory_gb_per_second: 800}
  - {names: [Ascend910_9362], cores: 40, clock_mhz: 1500, akg_section: "2.3"}
  - {names: [Ascend910_9363], cores: 40, clock_mhz: 1500, akg_section: "2.3", memory_gb_per_second: 800}
  - {names: [Ascend910_9372], cores: 40, clock_mhz: 1800, akg_section: "2.3"}
  - {names: [Ascend910_9381], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910_9382], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910_9391], cores: 48, clock_mhz: 1850, akg_section: "2.2"}
  - {names: [Ascend910_9392], cores: 48, clock_mhz: 1850, akg_section: "2.2"}

# From INI, and the calls in DOC's impl/basic_api/dav_c220. A name fixes the types of those that have none here.
instructions:
  - {ops: [vadd, vsub, vmul, vmax, vmin, vadds, vmuls, vmaxs, vmins], types: [float16, float32, int16, int32]}
  - ops: [vdiv, vmadd, vmaddrelu, vmla, vaxpy, vexp, vln, vrec, vrsqrt, vsqrt, vabs, vsel,
          vcadd, vcmax, vcmin, vcgadd, vcgmax, vcgmin, vcpadd, vcmp_eq, vcmp_ne, vcmp_lt, vcmp_le, vcmp_gt, vcmp_ge,
          vcmpv_ne, vcmpv_lt, vcmpv_le, vcmpv_gt, vcmpv_ge, vcmpvs_ne, vcmpvs_lt, vcmpvs_le, vcmpvs_gt, vcmpvs_ge]
    types: [float16, float32]
  - {ops: [vrelu, vcmpv_eq, vcmpvs_eq], types: [float16, float32, int32]}
  - {ops: [vand, vor, vnot], types: [int16, uint16]}
  - {ops: [vshl, vshr, vcopy], types: [int16, uint16, int32, uint32]}
  - {ops: [vbrcb, vgather, vreducev2], types: [uint16, uint32]}
  - {ops: [vtranspose], types: [float16, int16, uint16]}
  - {ops: [vector_dup], types: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
  - ops: [copy_gm_to_ubuf, copy_ubuf_to_gm, copy_ubuf_to_ubuf, set_va_reg_sb, scatter_vnchwconv_b16, scatter_vnchwconv_b32,
          copy_gm_to_ubuf_align_b8, copy_gm_to_ubuf_align_b16, copy_gm_to_ubuf_align_b32, set_mov_pad_val,
          copy_ubuf_to_gm_align_b8, copy_ubuf_to_gm_align_b16, copy_ubuf_to_gm_align_b32,
          set_mask_count, set_mask_norm, bfloat16_t]

# Each conversion's rounding suffixes. `_` is the form with none.
conversions:
  {deq: _, f162f32: _, f322f16: _rafczo, f322f32: rafcz, bf162f32: _, f322bf16: rafcz, s82f16: _, u82f16: _,
   f162s8: _rafcz, f162u8: _rafcz, f162s16: rafcz, f162s32: rafcz, f322s16: rafcz, f322s32: rafcz, f322s64: rafcz,
   bf162s32: rafcz, s162f16: _rafcz, s162f32: _, s322f32: _rafcz, s642f32: rafcz, s322s16: _, s322s64: _, s642s32: _}

rules:
  events: {value: 8, source: DOC, note: SetFlag-WaitFlag}
  repeat_stride_bits: {value: 12, source: DOC, note: "of an instruction with one source, as Copy has it"}
  skips_empty: {value: 1, source: DOC}
  zero_reduction_stride: {value: 1, source: DOC, note: ReduceRepeat and ReduceDataBlock}
  scalar_reads_global: {value: 1, source: DOC, note: GlobalTensor's GetValue}
  mask_starts_full: {value: 0, source: DOC, note: InitSocState sets the mask and its mode}
  mask_is_barrier: {value: 0, source: DOC, note: it asks for a barrier between calls that each write the mask}

constants:
  ub_bytes: {value: 196608, source: INI}
  memory_gb_per_second: {value: 1600, source: DOC, note: "shared by loads, stores and cores; the L2 is ignored"}
  core_bytes_per_cycle: {value: 126, source: KPP, note: the slope of a fit to its load table}
  dma_latency: {value: 193, source: KPP, note: the intercept of the same fit}
  dma_issue: {value: 16, assumed: "a DMA holds its pipe this long, and the rest of its latency overlaps with the next"}
  dma_burst: {value: 2, assumed: the extra cost of each burst}
  issue: {value: 1, assumed: the scalar unit issues one instruction a cycle}
  sync: {value: 1, source: PTO, note: "flags, barriers and mask writes"}
  loop: {value: 2, assumed: "a loop's turn, with its address arithmetic"}
  scalar_access: {value: 2, assumed: a scalar load or store in UB}
  queue_depth: {value: 32, assumed: instructions that wait in front of a pipe}
  vector_minimum: {value: 3, source: KPP}
  vector_latency: {value: 24, source: PTO, note: "the fixed part of vadd, paid when the pipe drains"}
  bank_groups: {value: 16, source: DOC}

# Cycles a repeat: [32-bit lanes, narrower lanes].
per_repeat:
  - {ops: [vadds, vmuls, vrec, vector_dup], value: [1, 1], source: KPP}
  - {ops: [vadd, vmul, vmax, vsel], value: [2, 2], source: KPP}
  - {ops: [vexp, vln], value: [2, 4], source: KPP}
  - {ops: [vdiv], value: [4, 4], source: KPP}
  - {ops: [vcmax], value: [7, 7], source: KPP}
  - {ops: [vcgadd], value: [1, 7], source: KPP}
  - {ops: [vcadd], value: [7, 7], source: PTO, note: KPP has 3 for float32}
  - {ops: [vsub, vconv], value: [2, 2], source: PTO}
  - {ops: [vcgmax], value: [1, 1], source: PTO}
  - {ops: [vmin, vmadd, vmaddrelu, vmla, vaxpy, vand, vor, vcmp, vcmpv, vcpadd], value: [2, 2], assumed: as vadd}
  - {ops: [vabs, vrelu, vnot, vmaxs, vmins, cmpmask, copy_ubuf_to_ubuf], value: [1, 1], assumed: as vadds}
  - {ops: [vsqrt, vrsqrt], value: [2, 4], assumed: as vexp}
  - {ops: [vcmin], value: [7, 7], assumed: as vcmax}
  - {ops: [vcgmin], value: [1, 1], assumed: as vcgmax}
  - {ops: [vtranspose], value: [4, 4], assumed: 512 bytes at the rate of vadd}
