# The vector cores of the Ascend 910B1 to 910B4 (Atlas A2) and of the Atlas A3. Nothing here was measured by this project.
# Every constant has a `source`, or says what is `assumed`.
generation: Atlas A2 and A3
arch: dav-c220-vec
saturates: false

sources:
  KPP: github.com/Ascend/mskpp, 065b75c, csrc/prof_data/resource910b.cpp
  PTO: github.com/hw-native-sys/pto-isa, 3186c38, include/pto/costmodel/a2a3/cce_costmodel/
  DOC: github.com/cannmirror/asc-devkit, 0da921b, the manual in docs/zh/ and the library in impl/basic_api/
  FIT: fitted by benchmarks/simulator/cycle_model.py to times that DOC's examples measured on an Atlas A2,
    and to those of CANN's sigmoid in github.com/hicann/cann-bench, d59d44c
  LIB: fitted to the times of Huawei's RMS norm, add with RMS norm and SwiGLU that benchmarks/simulator/library_times.csv marks `fit`
  TILESIM: msopmodeling 1.0.9 on PyPI, tilesim/core/config/arc_config/
  INI: github.com/hicann/runtime, 681ef76, src/platform/platform_config/cann/

# Cores, clocks and caches are from INI. AKG has no working section for the A3, so the section follows the count of cores.
# The parts with 32 GiB are assumed to have half the bandwidth, which DOC gives for a part that it does not name.
# TILESIM gives the 910B4-1 twice the 910B4's.
parts:
  - {names: [Ascend910B1], cores: 48, clock_mhz: 1850, akg_section: "2.2"}
  - {names: [Ascend910B2], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910B2C], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910B3], cores: 40, clock_mhz: 1800, akg_section: "2.3"}
  - {names: [Ascend910B4], cores: 40, clock_mhz: 1500, akg_section: "2.3", memory_gb_per_second: 800, l2_mib: 96}
  - {names: [Ascend910B4-1], cores: 40, clock_mhz: 1500, akg_section: "2.3", l2_mib: 168}
  - {names: [Ascend910_9362], cores: 40, clock_mhz: 1500, akg_section: "2.3", l2_mib: 168}
  - {names: [Ascend910_9363], cores: 40, clock_mhz: 1500, akg_section: "2.3", memory_gb_per_second: 800, l2_mib: 168}
  - {names: [Ascend910_9372], cores: 40, clock_mhz: 1800, akg_section: "2.3"}
  - {names: [Ascend910_9381], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910_9382], cores: 48, clock_mhz: 1800, akg_section: "2.2"}
  - {names: [Ascend910_9391], cores: 48, clock_mhz: 1850, akg_section: "2.2"}
  - {names: [Ascend910_9392], cores: 48, clock_mhz: 1850, akg_section: "2.2"}

# From INI, and the calls in DOC's impl/basic_api/dav_c220. A name fixes the types of those that have none here.
instructions:
  - {ops: [vadd, vsub, vmul, vmax, vmin, vadds, vmuls, vmaxs, vmins], types: [float16, float32, int16, int32]}
  - ops: [vdiv, vmadd, vmaddrelu, vmla, vaxpy, vlrelu, vexp, vln, vrec, vrsqrt, vsqrt, vabs, vsel,
          vcadd, vcmax, vcmin, vcgadd, vcgmax, vcgmin, vcpadd, vcmp_eq, vcmp_ne, vcmp_lt, vcmp_le, vcmp_gt, vcmp_ge,
          vcmpv_ne, vcmpv_lt, vcmpv_le, vcmpv_gt, vcmpv_ge, vcmpvs_ne, vcmpvs_lt, vcmpvs_le, vcmpvs_gt, vcmpvs_ge]
    types: [float16, float32]
  - {ops: [vaddrelu, vsubrelu], types: [float16, float32, int16]}
  - {ops: [vrelu, vcmpv_eq, vcmpvs_eq], types: [float16, float32, int32]}
  - {ops: [vand, vor, vnot], types: [int16, uint16]}
  - {ops: [vshl, vshr, vcopy], types: [int16, uint16, int32, uint32]}
  - {ops: [vbrcb, vgather, vreducev2], types: [uint16, uint32]}
  - {ops: [vtranspose], types: [float16, int16, uint16]}
  - {ops: [vector_dup], types: [float16, bfloat16, float32, int16, uint16, int32, uint32]}
  - ops: [copy_gm_to_ubuf, copy_ubuf_to_gm, copy_ubuf_to_ubuf, set_va_reg_sb, scatter_vnchwconv_b16, scatter_vnchwconv_b32,
          copy_gm_to_ubuf_align_b8, copy_gm_to_ubuf_align_b16, copy_gm_to_ubuf_align_b32, set_mov_pad_val,
          copy_ubuf_to_gm_align_b8, copy_ubuf_to_gm_align_b16, copy_ubuf_to_gm_align_b32,
          set_mask_count, set_mask_norm, bfloat16_t, get_acc_val, get_rsvd_cnt, ffts_cross_core_sync, wait_flag_dev]

# Each conversion's rounding suffixes. `_` is the form with none.
conversions:
  {deq: _, f162f32: _, f322f16: _rafczo, f322f32: rafcz, bf162f32: _, f322bf16: rafcz, s82f16: _, u82f16: _,
   f162s8: _rafcz, f162u8: _rafcz, f162s16: rafcz, f162s32: rafcz, f322s16: rafcz, f322s32: rafcz, f322s64: rafcz,
   bf162s32: rafcz, s162f16: _rafcz, s162f32: _, s322f32: _rafcz, s642f32: rafcz, s322s16: _, s322s64: _, s642s32: _}

rules:
  events: {value: 6, source: DOC, note: "SetFlag-WaitFlag has 8, and the page on architecture 2201 forbids the last two"}
  reserved_events: {value: 2, source: DOC}
  repeat_stride_bits: {value: 12, source: DOC, note: "of an instruction with one source, as Copy has it"}
  skips_empty: {value: 1, source: DOC}
  zero_reduction_stride: {value: 1, source: DOC, note: ReduceRepeat and ReduceDataBlock}
  scalar_reads_global: {value: 1, source: DOC, note: GlobalTensor's GetValue}
  mask_starts_full: {value: 0, source: DOC, note: InitSocState sets the mask and its mode}
  mask_is_barrier: {value: 0, source: DOC, note: it asks for a barrier between calls that each write the mask}

constants:
  ub_bytes: {value: 196608, source: INI}
  memory_gb_per_second: {value: 1600, source: DOC, note: "shared by loads, stores and cores"}
  memory_efficiency: {value: 0.949, source: FIT, note: the share of that peak which a long stream reaches}
  shared_bytes_per_cycle: {value: 390, source: FIT, note: "for all cores together, when they load the same bytes"}
  l2_mib: {value: 192, source: INI}
  l2_gb_per_second: {value: 5200, source: DOC, note: the data_copy example}
  l2_load_bytes_per_cycle: {value: 110, source: INI, note: "l2_read_rate, for one core"}
  load_bytes_per_cycle: {value: 32, source: INI, note: "ddr_read_rate, for one core"}
  store_bytes_per_cycle: {value: 64, source: INI, note: "ub_to_l2_rate, for one core"}
  load_latency: {value: 162, source: FIT}
  store_latency: {value: 154, source: FIT}
  dma_issue: {value: 11.1, source: FIT, note: "a DMA holds its pipe this long, and its latency overlaps with the next"}
  dma_burst: {value: 2, assumed: the extra cost of each burst}
  issue: {value: 4, assumed: "an instruction, and the scalar arithmetic of three operands at DOC's cycle each"}
  sync: {value: 1, source: PTO, note: "flags, barriers and writes of a register"}
  mask_write: {value: 16, source: TILESIM, note: "both halves. The scalar unit pays, since DOC's vector times have no room for it"}
  library_call: {value: 12, source: LIB, note: "the scalar arithmetic of each instruction or queue flag of Ascend C"}
  project_start: {value: 3400, source: LIB, note: "an Ascend C project fetches its code, reads its tiling and sets up its queues"}
  project_start_per_core: {value: 245, source: LIB, note: "since all cores read the same addresses"}
  loop: {value: 2, assumed: "a loop's turn, with its address arithmetic"}
  scalar_access: {value: 10.7, source: FIT, note: "a scalar load or store in UB, with its share of the arithmetic"}
  queue_depth: {value: 32, assumed: instructions that wait in front of a pipe}
  vector_minimum: {value: 3, source: KPP}
  vector_latency: {value: 24, source: FIT, note: paid when the pipe drains}
  read_write_conflict: {value: 1.8, source: FIT, note: the cycles of a repeat that writes a bank while it is read}
  launch_us: {value: 0.422, source: FIT, note: a task's duration beyond its cores' time}
  launch_us_per_core: {value: 0.0365, source: FIT}

# Cycles a repeat with no bank conflict: [32-bit lanes, narrower lanes].
per_repeat:
  - ops: [vadd, vsub, vmul, vmax, vmin, vand, vor, vnot, vadds, vmuls, vaxpy, vabs, vrelu, vrec, vrsqrt, vector_dup,
          vconv, vcmp, vcmpv, vsel, vcpadd, cmpmask, vmaxs, vmins, vshl, vshr, vcmpvs, vbrcb, vlrelu,
          vaddrelu, vsubrelu]
    value: [1, 1]
    source: DOC
  - {ops: [vexp, vln, vsqrt], value: [2, 4], source: DOC}
  - {ops: [vcadd, vcmax, vcmin], value: [7, 7], source: DOC, note: KPP has 3 for float32 vcadd}
  - {ops: [vcgadd, vcgmax, vcgmin], value: [1, 7], source: DOC}
  - {ops: [vtranspose, vnchwconv], value: [2, 2], source: DOC, note: 512 bytes}
  - {ops: [copy_ubuf_to_ubuf, vcopy], value: [1, 1], source: KPP}
  # Where KPP's measurement is slower than DOC's peak by more than bank conflicts explain, it stands.
  - {ops: [vdiv], value: [4, 4], source: KPP}
  - {ops: [vmadd, vmaddrelu, vmla], value: [6, 6], source: KPP}
  - {ops: [vreducev2], value: [14, 14], source: KPP}
  - {ops: [vgather], value: [12, 24], source: KPP}
