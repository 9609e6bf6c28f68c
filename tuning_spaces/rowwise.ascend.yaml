# Ops written in the op language, on both Ascend targets. docs/tuning.md explains the format and docs/ascend.md the knobs.
# Facts: rows, any_rows, planar, classes, ub_bytes, has_softmax, has_row_max, has_select, can_schedule, has_class_input,
# has_wide_types (any that is not float16), and those of `facts` in targets/ascend/lower/space.py.
# A knob's first value is the one that it rests at, and that a config saved before the knob existed has.
version: 2
knobs:
  layout:  # the first four are the scheduled lowering's, and the rest the explicit one's
    values: [plain, transposed, packed, chunked, over_rows, over_classes, wide, flat, planes]
  share_exp: {values: [false, true], when: has_softmax}

groups:
  explicit:
    when: layout in ["over_rows", "over_classes", "wide", "flat", "planes"]
    knobs:
      plane: {values: [0], from: plane_rows, when: 'layout in ["over_rows", "planes"]', open: true}  # rows to a tile
      transposes: {values: [2, 1], when: layout == "over_rows" and all_16_bit and not has_class_output}
      height: {values: [0], from: tile_rows, when: layout == "over_classes", open: true}  # rows to a tile
      group: {values: [1, 8], when: layout == "over_classes"}  # rows to a repeat
      scatter: {values: [false, true], when: layout == "over_classes" and has_class_ids}
      width: {values: [0], from: chunk_widths, when: 'layout in ["wide", "flat"]', open: true}  # elements to a tile
      split: {values: [false, true], when: layout == "wide" and not (any_rows and has_class_output)}
      one_pass: {values: [false, true], when: layout == "wide" and has_softmax}
      by_blocks: {values: [false, true], when: 'has_blocks and (layout in ["over_classes", "wide"] or layout == "flat" and only_reads_rows)'}
      clamp: {values: [false, true], when: has_float16 and has_weights}
      formula: {values: [written], open: true}  # `tune` adds the forms that it finds, while the knob is open
      fuse: [none, vaxpy, all]
      prefetch: [false, true]
      core_divisor: [1, 0, 2, 3, 4, 6, 8, 16, 32]  # 2 uses half of the chip's cores, and 0 those that pay for their launch
      order: [written, early, late]
      first_tile: {values: [0, 1, 2, 4], when: layout != "planes"}  # in eighths of a tile
      last_tile: {values: [0, 1, 2, 4], when: layout != "planes"}
      depth: {values: [1, 2], when: has_float32_input and prefetch and layout != "over_rows"}
    constraints:
      - plane <= most_plane_rows and height <= most_tile_rows and width <= most_chunk_widths
      - (layout == "planes") == planar
      - layout != "planes" or (plane >= 1 and not has_class_output)
      - layout != "over_rows" or (plane >= 1 and classes <= 63)
      - layout != "over_classes" or (height >= 1 and classes >= 16 and (classes >= 64 or group == 8))
      - layout != "over_classes" or scatter or classes <= 2048 or not has_class_ids
      - group == 1 or (classes <= 2000 and height % 8 == 0)
      - layout != "wide" or (width >= 512 and classes >= 512)
      - layout == "flat" and is_elementwise or not has_bytes
      - layout != "flat" or (width >= 512 and (is_elementwise or only_reads_rows and 16 <= classes <= 255))

  scheduled:
    when: &scheduled layout in ["plain", "transposed", "packed", "chunked"]
    knobs:
      scheduler: [polytops, isl, default]
      tile:  # rows to a tile; 0 leaves it to AKG
        values: [0, 1, 2, 4, 8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024]
        from: akg_tiles
        when: layout in ["plain", "transposed"]
        open: true
      packs: {values: [16, 32, 48, 64, 80, 96, 112, 128, 144], when: layout == "packed", open: true}  # of 16 rows, to a tile
      round: {values: [1], from: chip_cores, when: layout == "packed", open: true}  # a second kernel takes the rows after a multiple of this many tiles
      tail: {values: [0, 16, 32, 64], when: layout == "packed" and rows % (16 * packs * round) != 0}  # its tile; 0 is no such kernel
      chunk: {values: [0], from: chunk_sizes, when: layout == "chunked"}  # classes to a chunk
      chunk_tile: {values: [8, 16, 32], when: layout == "chunked"}  # chunks to a tile
      pieces: {values: [false, true], when: layout == "packed" and has_wide_types}
      vsel: {values: [false, true], when: has_select}
      bisect: [true, false]
      buffers: [2, 1, 4]
      cores: {values: [0], from: block_caps, open: true}  # the most blocks; 0 leaves it to AKG
    constraints:
      - can_schedule and not (any_rows or has_class_output or has_bfloat16)
      - tile <= rows and packs >= 1 and cores <= 65535
      - tile * classes * 8 <= ub_bytes and tile <= 4096
      - layout != "transposed" or classes <= 128
      - layout in ["transposed", "packed"] or classes == 1 or not has_row_max  # AKG takes no float32 maximum along the last axis
      - layout != "packed" or ((tail > 0 or rows % 16 == 0) and rows >= 16 * packs and packs * 16 * classes * 18 <= ub_bytes)
      - round == 1 or (tail > 0 and rows >= 16 * packs * round)
      - layout != "chunked" or (classes > 2048 and chunk > 0 and chunk * chunk_tile * 12 <= ub_bytes and not has_class_input)
      # isl stalls for minutes on many classes, on long programs, and on the three axes of the packed layout.
      - scheduler != "isl" or (classes <= 32 and layout != "packed" and not has_select)
      - scheduler != "default" or layout in ["plain", "transposed"]

costly: *scheduled
defaults:
  # Explicit. A size becomes the largest that fits.
  - {when: is_elementwise or only_reads_rows and classes % 16 != 0, layout: flat, width: 8192, <<: &usual {share_exp: true, clamp: true, fuse: vaxpy, prefetch: true, core_divisor: 0, order: late, by_blocks: true}}
  - {when: planar, layout: planes, plane: 1792, <<: *usual}
  # Beyond 1792 rows, the stride from one class to the next no longer fits an instruction.
  - {when: rows >= rows_worth_transposing, layout: over_rows, plane: 1792, transposes: 1, <<: *usual}
  # Splitting a row costs further launches, unless nothing is reduced.
  - {when: "few_rows > 0 and (any_rows and classes >= 8192 or rows <= few_rows and (not has_row_output or classes * min(rows, 16) >= 32768))", layout: wide, width: 16384, split: true, one_pass: true, depth: 2, <<: *usual}
  # A float32 input that is read where it lands holds up the next tile's load.
  - {when: has_float32_input and classes >= 256 and rows * classes >= 32768 * chip_cores, layout: over_classes, group: 1, height: 1024, scatter: true, depth: 2, <<: *usual}
  - {when: classes < 256 and rows >= 8 * chip_cores, layout: over_classes, group: 8, height: 1024, <<: *usual}
  - {layout: over_classes, group: 1, height: 1024, scatter: true, <<: *usual}
  - {layout: wide, width: 16384, one_pass: true, depth: 2, <<: *usual}
  - {layout: over_classes, group: 8, height: 1024, <<: *usual}
  # Scheduled.
  - {when: classes <= 12 and rows >= 16384 and has_wide_types, layout: packed, packs: 32, round: 32, tail: 32, pieces: true, share_exp: true, buffers: 1}
  - {when: classes <= 12 and rows >= 16384, layout: packed, packs: 48, tail: 32, pieces: true, share_exp: true, buffers: 1}
  - {when: classes <= 48 and rows >= 1024 and rows % 16 == 0, layout: packed, packs: 16, pieces: true, share_exp: true, buffers: 1}
  - {when: classes <= 48 and rows >= 1024 and rows % 16 != 0, layout: packed, packs: 16, tail: 32, pieces: true, share_exp: true, buffers: 1}
  - {when: classes > 2048, layout: chunked, chunk: 512, chunk_tile: 16, share_exp: true, buffers: 1}
  - {when: classes <= 16, layout: transposed, scheduler: isl, tile: 256}
  - {when: classes <= 16, layout: transposed}
  - {when: classes <= 32, layout: plain, tile: 32}
  - {layout: plain, tile: 8}
  - {layout: plain, tile: 14}  # AKG often miscompiles a tail of one row
  - {layout: plain}
  - {layout: plain, scheduler: default}
  - {layout: plain, tile: 1, buffers: 1, bisect: false}
  - {layout: transposed, scheduler: isl, tile: 16}
  - {layout: transposed, tile: 16}
  - {layout: transposed, scheduler: default}
# AKG's automatic tiling of the plain formulation. This list stays as it is when formulations are added.
baselines:
  - {layout: transposed, scheduler: polytops}
  - {layout: plain, scheduler: polytops}
  - {layout: transposed, scheduler: isl}
  - {layout: plain, scheduler: isl}
  - {layout: transposed, scheduler: default}
  - {layout: plain, scheduler: default}
