"""The names that `veritune parity` accepts. They are apart from it so that reading them does not import PyTorch."""

MODELS = ("convnet", "resume", "loss-scale", "head", "sharded-head")
LOSSES = ("focal_loss", "sigmoid_focal_loss", "cross_entropy", "kl_div")
