"""Small Hugging Face models. All share one class count, and so their kernels."""

import torch
import transformers

CLASSES = 523
SIZES = {"vocab_size": CLASSES, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
DECODER = {"intermediate_size": 16, "num_key_value_heads": 2, "initializer_range": 0.2}
MODELS = {
    "GPT2LMHeadModel": {"bos_token_id": 0, "eos_token_id": 0},
    "LlamaForCausalLM": DECODER,
    "BertForMaskedLM": {"intermediate_size": 16},
    "Gemma2ForCausalLM": DECODER | {"head_dim": 8, "final_logit_softcapping": 1.5},
    "GraniteForCausalLM": DECODER | {"logits_scaling": 3.0},
    "CohereForCausalLM": DECODER | {"logit_scale": 0.3, "eos_token_id": 1},
    "EsmForMaskedLM": {"intermediate_size": 16, "pad_token_id": 0},  # it adds a learned bias
    "GPT2DoubleHeadsModel": {"bos_token_id": 0, "eos_token_id": 0},  # it slices its logits
}


def model_and_batch(name="LlamaForCausalLM"):
    torch.manual_seed(0)
    kind, tokens = getattr(transformers, name), torch.randint(1, CLASSES, (3, 12))
    labels = tokens.masked_fill(torch.rand(3, 12) < 0.3, -100)
    return kind(kind.config_class(**SIZES, **MODELS[name])).train(), {"input_ids": tokens, "labels": labels}


def gradients(model):
    return {name: weight.grad for name, weight in model.named_parameters() if weight.grad is not None}
