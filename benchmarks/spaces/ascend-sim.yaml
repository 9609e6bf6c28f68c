# python benchmarks/measure_space.py benchmarks/spaces/ascend-sim.yaml --op softmax_xent --shape 8,1000,6 --target ascend-sim
knobs:
  layout: [rows, classes]
  scheduler: [polytops, isl]
  tile: [8, 16, 24, 32, 48, 64, 100, 125, 128, 200, 250, 256, 500]
  share_exp: [false]
  bisect: [true]
  buffers: [2, 1]
  cores: [0, 16, 64]
