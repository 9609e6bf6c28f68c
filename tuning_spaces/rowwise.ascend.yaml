# Ops written in the op language, on both Ascend targets. docs/tuning.md explains the format and docs/ascend.md the knobs.
# Facts: rows, classes, ub_bytes, has_softmax, has_select, has_class_input, has_wide_types (any that is not float16).
version: 1
knobs:
  layout: [rows, classes, packed, chunked]
  scheduler: [polytops, isl, default]
  tile:  # rows to a tile; 0 leaves it to AKG
    values: [0, 1, 2, 4, 8, 16, 32, 64, 128, 192, 256, 384, 512, 768, 1024]
    from: akg_tiles
    when: layout in ["rows", "classes"]
    open: true
  packs: {values: [16, 32, 48, 64, 80, 96, 112, 128, 144], when: layout == "packed", open: true}  # of 16 rows, to a tile
  round: {values: [1, 32], when: layout == "packed"}  # a second kernel takes the rows after a multiple of this many tiles
  tail: {values: [0, 16, 32, 64], when: layout == "packed" and rows % (16 * packs * round) != 0}  # its tile; 0 is no such kernel
  chunk: {values: [0], from: chunk_sizes, when: layout == "chunked"}  # classes to a chunk
  chunk_tile: {values: [8, 16, 32], when: layout == "chunked"}  # chunks to a tile
  pieces: {values: [false, true], when: layout == "packed" and has_wide_types}
  share_exp: {values: [false, true], when: has_softmax}
  vsel: {values: [false, true], when: has_select}
  bisect: [true, false]
  buffers: [2, 1, 4]
  cores: {values: [0, 16, 64], open: true}  # the most blocks; 0 leaves it to AKG
constraints:
  - tile <= rows and packs >= 1 and cores <= 65535
  - tile * classes * 8 <= ub_bytes and tile <= 4096
  - layout != "classes" or classes <= 128
  - layout != "packed" or ((tail > 0 or rows % 16 == 0) and rows >= 16 * packs and packs * 16 * classes * 18 <= ub_bytes)
  - round == 1 or (tail > 0 and rows >= 16 * packs * round)
  - layout != "chunked" or (classes > 2048 and chunk > 0 and chunk * chunk_tile * 12 <= ub_bytes and not has_class_input)
  # isl stalls for minutes on many classes, on long programs, and on the three axes of the packed layout.
  - scheduler != "isl" or (classes <= 32 and layout != "packed" and not has_select)
  - scheduler != "default" or layout in ["rows", "classes"]
defaults:
  - {when: classes <= 12 and rows >= 16384 and has_wide_types, layout: packed, packs: 32, round: 32, tail: 32, pieces: true, share_exp: true, buffers: 1}
  - {when: classes <= 12 and rows >= 16384, layout: packed, packs: 48, tail: 32, pieces: true, share_exp: true, buffers: 1}
  - {when: classes <= 48 and rows >= 1024 and rows % 16 == 0, layout: packed, packs: 16, pieces: true, share_exp: true, buffers: 1}
  - {when: classes <= 48 and rows >= 1024 and rows % 16 != 0, layout: packed, packs: 16, tail: 32, pieces: true, share_exp: true, buffers: 1}
  - {when: classes > 2048, layout: chunked, chunk: 512, chunk_tile: 16, share_exp: true, buffers: 1}
  - {when: classes <= 16, layout: classes, scheduler: isl, tile: 256}
  - {when: classes <= 16, layout: classes}
  - {when: classes <= 32, layout: rows, tile: 32}
  - {layout: rows, tile: 8}
  - {layout: rows, tile: 14}  # AKG often miscompiles a tail of one row
  - {layout: rows}
  - {layout: rows, scheduler: default}
  - {layout: rows, tile: 1, buffers: 1, bisect: false}
  - {layout: classes, scheduler: isl, tile: 16}
  - {layout: classes, tile: 16}
  - {layout: classes, scheduler: default}
# AKG's automatic tiling of the plain formulation. This list stays as it is when formulations are added.
baselines:
  - {layout: classes, scheduler: polytops}
  - {layout: rows, scheduler: polytops}
  - {layout: classes, scheduler: isl}
  - {layout: rows, scheduler: isl}
  - {layout: classes, scheduler: default}
  - {layout: rows, scheduler: default}
