# The Ascend 910 (dav-c100), for AKG and for the cycle model. Nothing here was measured by this project.
# Every constant has a `source`, or says what is `assumed`. No instruction timing of the 910 is public, so a constant
# marked `borrowed` was published for the 910B, and using it here is itself an assumption.
version: 1
name: Ascend 910
soc_names: [Ascend910, Ascend910A, Ascend910B, Ascend910PremiumA, Ascend910ProA, Ascend910ProB]
akg_section: "1.6"
arch: dav-c100

sources:
  AKG: github.com/mindspore-ai/akg, r2.3, akg-tvm/src/poly/tiling/hermes/hardware.h
  HC: second-hand notes on Huawei's Hot Chips 2019 talk, vengineer.hatenablog.com/entry/2019/09/06/070000
  HBM: second-hand, besthub.dev/articles/inside-huawei-s-ascend-ai-processor-architecture-performance-and-design-secrets-04d306ca703a
  KPP: github.com/Ascend/mskpp, 065b75c, csrc/prof_data/resource910b.cpp
  PTO: github.com/hw-native-sys/pto-isa, 3186c38, include/pto/costmodel/a2a3/cce_costmodel/
  DOC: github.com/cannmirror/asc-devkit, 0da921b, docs/zh/ (the page on avoiding bank conflicts)

constants:
  cores: {value: 32, source: AKG}
  ub_bytes: {value: 262144, source: AKG}
  clock_mhz: {value: 1000, source: HC, note: derived from 256 TFLOPS over 32 cores of 4096 multiply-adds a cycle}
  chip_bytes_per_cycle: {value: 1200, source: HBM, note: "1.2 TB/s, shared by loads, stores and cores; the L2 is ignored"}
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
