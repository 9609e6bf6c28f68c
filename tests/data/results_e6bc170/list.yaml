defaults: {shape: [64, 6], trials: 2}
cases:
  - {op: kl_div_grad, target: [cpu, ascend-sim]}
  - {op: mine.py:poly_loss, target: ascend-sim}
