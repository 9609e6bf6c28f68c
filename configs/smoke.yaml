# A quick check of both targets that need no card: make nightly CONFIG=configs/smoke.yaml
version: 1
defaults: {target: [cpu, ascend-sim], gamma: 2}
cases:
  - {op: [focal_loss, focalloss_grad, focalloss_ad], shape: [8, 59, 6], dtype: float16}
  - {op: focalloss_grad, shape: [8, 8732, 6], dtype: float16}
