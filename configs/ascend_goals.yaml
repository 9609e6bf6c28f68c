# The workloads of the Ascend table in docs/ascend.md: veritune tune configs/ascend_goals.yaml
version: 1
cases:
  - op: [focal_loss, focalloss_grad, focalloss_ad]
    shape: [[8, 8732, 6], [8, 4718, 12]]
    dtype: [float16, float32]
    target: ascend-sim
