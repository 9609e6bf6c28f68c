# A plain AKG DSL function, on both Ascend targets. A knob `tile_BAND_AXIS` is added for each axis of AKG's tiling space.
version: 1
knobs:
  scheduler: [default, polytops]
  buffers: [2, 1]
  cores: {values: [0, 16, 64], open: true}  # the most blocks; 0 leaves it to AKG
defaults: &automatic
  - {scheduler: default}
  - {scheduler: polytops}
baselines: *automatic
