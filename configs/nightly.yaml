# The nightly regression. docs/nightly.md explains the keys.
version: 1
defaults: {target: [cpu, ascend-sim], dtype: [float16, float32], gamma: 2}
cases:
  # The cases of AKG's own focal loss tests.
  - {op: focal_loss, shape: [[8, 4718, 6], [8, 4718, 12], [8, 8732, 6], [32, 8732, 6], [8, 59, 6]]}
  - {op: focal_loss, shape: [8, 8732, 6], label_dtype: int32}
  - {op: focal_loss, shape: [8, 8732, 6], gamma: [2.5, 3]}
  - {op: focalloss_grad, shape: [[8, 8732, 6], [32, 8732, 6]]}
  - {op: focalloss_ad, shape: [8, 8732, 6]}

  # Awkward shapes: one row, prime row counts, and 1, 17, 81 and 1024 classes.
  - {op: focalloss_grad, shape: [[1, 6], [997, 1], [1009, 17], [499, 81], [127, 1024]]}

  # The rest of the loss family.
  - op:
      - softmax_xent
      - softmax_xent_grad
      - softmax_xent_ad
      - prob_xent
      - prob_xent_grad
      - prob_xent_ad
      - kl_div
      - kl_div_grad
      - kl_div_ad
      - sigmoid_focal_loss
      - sigmoid_focal_grad
      - sigmoid_focal_ad
      - focal_alpha_loss
      - focal_alpha_grad
      - focal_alpha_ad
      - focalloss_labels_grad
      - focalloss_labels_ad
    shape: [32, 10]
    dtype: float32
  - {op: focalloss_grad, shape: [8, 59, 6], dtype: float16, labels: index, label_dtype: int64}
  - {op: [softmax_xent, softmax_xent_grad], shape: [256, 65536], dtype: float32, labels: index}

  # The examples of the op language.
  - op:
      - ../examples/smoothed_xent.py
      - ../examples/distillation.py
      - ../examples/rms_norm.py:rms_norm
      - ../examples/rms_norm.py:rms_norm_grad
      - ../examples/activations.py:swiglu
      - ../examples/activations.py:swiglu_grad
      - ../examples/activations.py:gelu
      - ../examples/activations.py:gelu_grad
    shape: [64, 128]
    dtype: float16
  # The 910B: each explicit layout, and bfloat16.
  - {op: [focal_loss, focalloss_grad], target: ascend-sim, chip: 910B2, shape: [8, 8732, 6], dtype: [float16, bfloat16]}
  - {op: softmax_xent_grad, target: ascend-sim, chip: 910B2, labels: index, shape: [[16384, 150], [64, 32000]], dtype: float16}
  - {op: sigmoid_focal_grad, target: ascend-sim, chip: 910B2, shape: [4096, 80], dtype: float16}
  # Training with our kernels follows PyTorch's own loss. These need the `torch` extra.
  - {parity: convnet, loss: focal_loss, optional: true}
