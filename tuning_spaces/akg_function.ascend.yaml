# A user's own AKG function, on both Ascend targets. docs/akg-ops.md explains these knobs, and the tiles that are added.
version: 1
knobs:
  scheduler: [default, polytops, isl]
  buffers: [2, 1]
  cores: {values: [0, 16, 64], open: true}  # the most blocks; 0 leaves it to AKG
  inline: [true, false]
defaults: &untuned
  - {scheduler: default}
  - {scheduler: polytops}
  - {scheduler: isl}
baselines: *untuned
