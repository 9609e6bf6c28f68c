# python benchmarks/measure_space.py benchmarks/spaces/ascend-explicit.yaml --op softmax_xent_grad --shape 8192,21 --labels index --target ascend-sim
knobs:
  layout: [over_rows, over_classes]
  core_divisor: [1]
