# Ops written in the op language, on cpu. docs/tuning.md explains the format and docs/cpu.md the knobs.
# Facts: elements, classes, cores, vector_lanes, cost (instructions per vector of classes), has_softmax, has_labels,
# has_float16 (or bfloat16), has_wide_output, has_stages.
version: 1
knobs:
  layout: [rows, classes]  # the axis that vector lanes run over
  lanes: {from: vector_widths}
  groups: {values: [1, 2, 4], when: layout == "rows"}  # vectors of rows in flight
  columns: {values: [1, 2, 4, 8], when: layout == "rows"}  # classes in flight
  narrow: {values: [false, true], when: layout == "rows" and has_float16 and groups >= 2}  # transposes 16-bit floats as they are
  squares: {values: [false, true], when: layout == "rows" and lanes <= 8 and classes >= 4 and not has_float16}  # transposes 4 by 4
  batch: {values: [1, 8], when: layout == "rows" and has_stages}  # blocks that go through each stage together
  rows: {values: [1, 2, 4, 8, 16], when: layout == "classes"}  # rows in flight
  unroll: {values: [1, 2, 4], when: layout == "classes" and classes >= 4 * lanes}
  keep: {values: [nothing, exp, all], when: layout == "classes"}
  one_pass: {values: [false, true], when: layout == "classes" and has_softmax and rows == 1 and classes >= 4096}
  skip_zeros: {values: [false, true], when: layout == "classes" and has_labels and classes >= 4 * lanes}
  streaming: {values: [false, true], when: has_wide_output and not squares and (layout == "rows" or classes % lanes == 0)}
  formula: {values: [written], open: true}  # `tune` adds the forms that it finds, while the knob is open
  prefetch: [none, l1, l2]
  threads: {values: [0], from: fewer_threads, when: elements >= 16384, open: true}  # 0 is every core
  tile: {values: [0, 16384, 65536, 262144], when: threads != 1 and elements >= 16384, open: true}  # elements taken at a time; 0 is an even split
constraints:
  # Lanes over rows unrolls the classes, and LLVM's time grows faster than the code.
  - layout == "classes" or classes < 4 or (classes <= 48 and classes * groups * cost <= 2400)
  - layout == "rows" or (lanes <= classes and rows <= lanes)
  - columns <= classes and columns * groups <= 16
  - rows == 1 or rows * classes <= 32768
  # Narrow vectors are only worth a trial where wide ones do not fit.
  - 2 * lanes >= vector_lanes or (layout == "classes" and classes < 2 * lanes)
  - tile <= 1073741824
defaults:
  - {when: classes == 1, layout: rows, lanes: 16, groups: 2, prefetch: l1, tile: 16384}
  - {when: classes <= 8, layout: rows, lanes: 16, groups: 2, columns: 2, narrow: true, squares: true, prefetch: l1, tile: 16384}
  - {when: 1 < classes <= 8 and has_stages, layout: rows, lanes: 16, groups: 2, columns: 4, narrow: true, squares: true, batch: 8}
  - {when: classes <= 26, layout: rows, lanes: 16, columns: 4, squares: true, prefetch: l1, tile: 16384}
  - {when: classes >= 512, layout: classes, lanes: 16, unroll: 4, keep: exp, skip_zeros: true, prefetch: l2, tile: 65536}
  - {layout: classes, lanes: 16, rows: 8, unroll: 2, keep: all, prefetch: l2, tile: 65536}
  - {layout: classes, lanes: 8, rows: 1}
  - {layout: rows, lanes: 8}
