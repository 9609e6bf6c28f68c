defaults: {target: ascend-sim, chip: 910B2, dtype: float32, any_rows: true}
cases:
  - {op: [careful.py:softmax, careful.py:log_likelihood], shape: [2048, 24], trials: 16}
  - {op: kl_div_grad, shape: [64, 6], trials: 2}
