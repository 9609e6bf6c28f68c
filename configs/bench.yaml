# The workloads of the CPU benchmarks: veritune tune configs/bench.yaml
version: 1
anchors:
  shapes: &shapes [[8, 8732, 6], [32, 8732, 6], [8, 4718, 12], [8, 8732, 21], [8, 8732, 81]]
defaults: {target: cpu, dtype: [float32, float16], trials: 24}
cases:
  - {op: focalloss_grad, shape: *shapes, trials: 64}
  - {op: [focalloss_ad, focal_loss], shape: *shapes}
  - {op: [focalloss_grad, focalloss_ad, focal_loss], shape: [256, 65536], trials: 16}
  - {op: focalloss_grad, shape: [8, 8732, 6], dtype: float32, labels: onehot, gamma: 2.5}
  # As `veritune.torch` calls them.
  - {op: focal_step, shape: [256, 50257], dtype: bfloat16, row_dtype: float32, gamma: 0, labels: index, label_dtype: int64}
  - {op: focal_step, shape: [4096, 1000], dtype: float32, gamma: 0, labels: index, label_dtype: int64}
  - {op: focal_step, shape: [8, 8732, 6], dtype: float32, labels: index, label_dtype: int64}
