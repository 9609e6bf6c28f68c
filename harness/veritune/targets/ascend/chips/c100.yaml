# The first Ascend 910 (Atlas training series). Nothing here was measured by this project.
# Every constant has a `source`, or says what is `assumed`. No instruction timing of this chip is public, so a constant
# marked `borrowed` was published for the 910B, and using it here is itself an assumption.
version: 4
generation: first generation
arch: dav-c100
saturates: true

sources:
  AKG: github.com/mindspore-ai/akg, 43d1ea284
  HBM: second-hand, besthub.dev/articles/inside-huawei-s-ascend-ai-processor-architecture-performance-and-design-secrets-04d306ca703a
  KPP: github.com/Ascend/mskpp, 065b75c, csrc/prof_data/resource910b.cpp
  PTO: github.com/hw-native-sys/pto-isa, 3186c38, include/pto/costmodel/a2a3/cce_costmodel/
  DOC: github.com/cannmirror/asc-devkit, 0da921b, the manual in docs/zh/ and the library in impl/basic_api/
  ARCH: hiascend.com/document/detail/en/canncommercial/800/opdevg/Ascendcopdevg/atlas_ascendc_10_0007.html
  FIT: fitted by benchmarks/simulator/cycle_model.py to times that DOC's examples measured on an Atlas A2,
    and to those of CANN's sigmoid in github.com/hicann/cann-bench, d59d44c
  LIB: fitted to the times of Huawei's RMS norm, add with RMS norm and SwiGLU that benchmarks/simulator/library_times.csv marks `fit`
  TILESIM: msopmodeling 1.0.9 on PyPI, tilesim/core/config/arc_config/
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
  memory_efficiency: {value: 0.949, source: FIT, borrowed: true, note: the share of that peak which a long stream reaches}
  shared_bytes_per_cycle: {value: 390, source: FIT, borrowed: true, note: "for all cores together, when they load the same bytes"}
  l2_mib: {value: 32, source: INI}
  l2_gb_per_second: {value: 3520, source: INI, note: "l2_read_rate, for 32 cores at 1000 MHz"}
  l2_load_bytes_per_cycle: {value: 110, source: INI, note: "l2_read_rate, for one core"}
  load_bytes_per_cycle: {value: 32, source: INI, note: "ddr_read_rate, for one core"}
  store_bytes_per_cycle: {value: 64, source: INI, note: "ub_to_l2_rate, for one core"}
  load_latency: {value: 162, source: FIT, borrowed: true}
  store_latency: {value: 154, source: FIT, borrowed: true}
  dma_issue: {value: 11.1, source: FIT, borrowed: true, note: "a DMA holds its pipe this long, and its latency overlaps with the next"}
  dma_burst: {value: 2, assumed: the extra cost of each burst}
  issue: {value: 4, assumed: "an instruction, and the scalar arithmetic of three operands at DOC's cycle each"}
  sync: {value: 1, source: PTO, borrowed: true, note: "flags, barriers and writes of a register"}
  mask_write: {value: 16, source: TILESIM, borrowed: true, note: "both halves. The scalar unit pays, since DOC's vector times have no room for it"}
  library_call: {value: 12, source: LIB, borrowed: true, note: "the scalar arithmetic of each instruction or queue flag of Ascend C"}
  project_start: {value: 3400, source: LIB, borrowed: true, note: "an Ascend C project fetches its code, reads its tiling and sets up its queues"}
  project_start_per_core: {value: 245, source: LIB, borrowed: true, note: "since all cores read the same addresses"}
  loop: {value: 2, assumed: "a loop's turn, with its address arithmetic"}
  scalar_access: {value: 10.7, source: FIT, borrowed: true, note: "a scalar load or store in UB, with its share of the arithmetic"}
  queue_depth: {value: 32, assumed: instructions that wait in front of a pipe}
  vector_minimum: {value: 3, source: KPP, borrowed: true}
  vector_latency: {value: 24, source: FIT, borrowed: true, note: paid when the pipe drains}
  read_write_conflict: {value: 1.8, source: FIT, borrowed: true, note: the cycles of a repeat that writes a bank while it is read}
  launch_us: {value: 0.422, source: FIT, borrowed: true, note: a task's duration beyond its cores' time}
  launch_us_per_core: {value: 0.0365, source: FIT, borrowed: true}

# Cycles a repeat with no bank conflict: [32-bit lanes, narrower lanes].
per_repeat:
  - ops: [vadd, vsub, vmul, vmax, vmin, vand, vor, vnot, vadds, vmuls, vaxpy, vabs, vrelu, vrec, vrsqrt, vector_dup,
          vconv, vcmp, vcmpv, vsel, vcpadd, cmpmask]
    value: [1, 1]
    source: DOC
    borrowed: true
  - {ops: [vexp, vln, vsqrt], value: [2, 4], source: DOC, borrowed: true}
  - {ops: [vcadd, vcmax, vcmin], value: [7, 7], source: DOC, borrowed: true, note: KPP has 3 for float32 vcadd}
  - {ops: [vcgadd, vcgmax, vcgmin], value: [1, 7], source: DOC, borrowed: true}
  - {ops: [vtranspose, vnchwconv], value: [2, 2], source: DOC, borrowed: true, note: 512 bytes}
  - {ops: [copy_ubuf_to_ubuf], value: [1, 1], source: KPP, borrowed: true}
  # Where KPP's measurement is slower than DOC's peak by more than bank conflicts explain, it stands.
  - {ops: [vdiv], value: [4, 4], source: KPP, borrowed: true}
  - {ops: [vmadd, vmaddrelu, vmla], value: [6, 6], source: KPP, borrowed: true}
