"""`patch`, against the same Hugging Face model without it."""

import copy
import gc
import inspect
import io
import pickle
import sys
import weakref
from functools import partial

import numpy as np
import pytest
import torch
from small_models import CLASSES, MODELS, gradients, model_and_batch
from torch.utils.checkpoint import checkpoint

import veritune
import veritune.torch as vt
from support import ROOT, veritune_cli
from veritune.torch import lazy_logits
from veritune.torch.deferred import is_unread
from veritune.torch.path import NoKernelError

pytestmark = [
    pytest.mark.usefixtures("without_the_check"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),  # PyTorch's own, from TorchScript
]


def assert_alike(use, name="LlamaForCausalLM", **tolerances):
    """What `use(model, batch)` returns, and the gradients that it leaves, with the patch and without."""
    found = []
    for wrap in (vt.patch, lambda model: model):
        model, batch = model_and_batch(name)
        found.append((use(wrap(model), batch), gradients(model)))
    torch.testing.assert_close(*found, **{"rtol": 1e-4, "atol": 1e-5} | tolerances)


def loss_and_gradients(model, batch, step):
    torch.manual_seed(step)  # for dropout
    model.zero_grad()
    loss = model(**batch, **({"num_items_in_batch": torch.tensor(50)} if step % 2 else {})).loss
    loss.backward()
    return {"loss": loss.detach()} | gradients(model)


@pytest.mark.parametrize("name", MODELS)
def test_a_patched_model_trains_as_the_stock_one_and_makes_no_logits(name, report):
    model, batch = model_and_batch(name)
    patched = copy.deepcopy(vt.patch(vt.patch(copy.deepcopy(model))))
    assert inspect.signature(patched.forward) == inspect.signature(model.forward)
    optimiser, losses = torch.optim.SGD(model.parameters(), 0.5), []
    for step in range(4):
        # Each step starts from the same weights: left to itself, BERT's training grows one ulp into 1e-4.
        patched.load_state_dict(model.state_dict())
        expected = loss_and_gradients(model, batch, step)
        torch.testing.assert_close(loss_and_gradients(patched, batch, step), expected, rtol=0, atol=1e-5)
        losses.append(expected["loss"])
        optimiser.step()
    assert losses[2] < losses[0]
    assert report() == [{"name": "linear_cross_entropy", "calls": 4, "kernel": True, "why": ""}]


@pytest.mark.parametrize("autocast", [False, True])
def test_a_bfloat16_model_gives_a_float32_loss(autocast, report):
    def step(model, batch):
        with torch.autocast("cpu", enabled=autocast):
            output = (model if autocast else model.bfloat16())(**batch)
        output.logits.float()  # as Accelerate does to every output
        output.loss.backward()
        return output.loss

    assert_alike(step, "Gemma2ForCausalLM", rtol=2e-2, atol=2e-3)
    assert [(entry["name"], entry["kernel"]) for entry in report()] == [("linear_cross_entropy", True)]


def entropy(z):
    return z.logsumexp(-1) - (z.softmax(-1) * z).sum(-1)


class Doubled(torch.autograd.Function):
    forward = staticmethod(lambda _, x: x.clone().mul_(2))
    backward = staticmethod(lambda _, upstream: upstream * 3)


def saved_and_loaded(logits):
    torch.save(logits, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def after_a_metric(logits):
    with torch.inference_mode(), torch.autocast("cpu"):
        logits[:, 1:].argmax(-1)
    return logits.logsumexp(-1)


def written_through_a_view(logits):
    view, halved, cloned = logits.view(-1, CLASSES)[2:9], logits / 2, logits.clone()
    view.mul_(3)
    return logits + halved + cloned


READERS = {
    "operators": lambda z: z[:, 1:].square() + z[:, :-1, :1] * 2,
    "a list": lambda z: torch.cat([z, z / 2]),
    "a keyword": lambda z: torch.add(torch.ones(()), other=z),
    "a constructor": lambda z: torch.as_tensor(z, dtype=torch.float64),
    "asarray": lambda z: torch.asarray(z, copy=True, requires_grad=False),
    "a copy into": lambda z: torch.zeros(z.shape).copy_(z),
    "a script": lambda z: torch.jit.script(entropy)(z),
    "a compiled function": lambda z: torch.compile(entropy, backend="aot_eager")(z),
    "vmap": lambda z: torch.vmap(entropy)(z),
    "func.grad": lambda z: torch.func.grad(lambda x: entropy(x).sum())(z),
    "a custom function": Doubled.apply,
    "a checkpoint": lambda z: checkpoint(entropy, z, use_reentrant=False),
    "our own loss": lambda z: vt.cross_entropy(z, torch.ones(3, 12, dtype=torch.long)),
    "a list of numbers": lambda z: torch.tensor(z.tolist()),
    "numpy": lambda z: torch.from_numpy(np.asarray(z.detach()) + z.data.numpy() + z.numpy(force=True)),
    "dlpack": lambda z: torch.from_dlpack(torch.utils.dlpack.to_dlpack(z.data)),
    "a file": saved_and_loaded,
    "printing": lambda z: torch.tensor(list(str(z)[:30].encode())),
    "a metric first": after_a_metric,
    "a write": lambda z: z.clamp_(-1, 1),
    "a write through a view": written_through_a_view,
    "apply_": lambda z: torch.no_grad()(z.clone)().apply_(abs),
    "detach_": lambda z: z.detach_(),
}


@pytest.mark.parametrize("reader", READERS)
def test_the_logits_are_there_for_whoever_reads_them(reader):
    def use(model, batch):
        output = model(**batch)
        result = READERS[reader](output.logits)
        (output.loss + result.float().mean()).backward()
        return result

    assert_alike(use)


def test_the_logits_outlive_the_optimisers_step():
    def use(model, batch):
        output = model(**batch)
        output.loss.backward()
        torch.optim.SGD(model.parameters(), 9.0).step()
        return output.logits

    assert_alike(use, "Gemma2ForCausalLM")


def test_what_cannot_be_followed_names_keep_logits():
    model, batch = model_and_batch()
    with pytest.raises(veritune.InputError, match="keep_logits=True"):
        vt.patch(model)(**batch).logits.transpose_(0, 1)
    with pytest.raises(veritune.InputError, match="keep_logits=True"):
        model(**batch).logits.data = torch.ones(1)
    with pytest.raises(veritune.InputError, match="keep_logits=True"):
        torch.ones(1).data = model(**batch).logits
    with pytest.raises(RuntimeError, match="keep_logits=True"):
        torch.nn.Parameter(model(**batch).logits)
    vt.patch(model, keep_logits=True)(**batch).logits.transpose_(0, 1)
    with pytest.raises(veritune.InputError, match="Hugging Face"):
        vt.patch(torch.nn.Linear(2, 2))


HOOKS = {
    "scales": lambda gradient: gradient / 4,
    "clips in place": lambda gradient: gradient.clamp_(-1e-3, 1e-3),
    "moves rows": lambda gradient: gradient.view(12, 3, CLASSES).transpose(0, 1),
    "drops rows": lambda gradient: torch.ops.aten.slice_backward(gradient[1:], gradient.shape, 0, 1, 3, 1),
    "looks": lambda gradient: None,
}


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "Gemma2ForCausalLM"])
@pytest.mark.parametrize("hook", HOOKS)
def test_a_hook_on_the_logits_has_its_effect(name, hook):
    def use(model, batch):
        output, seen = model(**batch), []
        output.logits.register_hook(lambda gradient: seen.append(gradient * 1))
        output.logits.register_hook(HOOKS[hook])
        output.loss.backward()
        return seen

    assert_alike(use, name)


def test_the_logits_gradient_is_there_for_whoever_asks():
    def use(model, batch):
        seen = []
        model.lm_head.register_full_backward_hook(lambda _, inputs, outputs: seen.extend([*inputs, *outputs]))
        output = model(**batch)
        seen += torch.autograd.grad(output.loss, output.logits, retain_graph=True)
        output.logits.retain_grad()
        output.loss.backward()
        return [*seen, output.logits.grad]

    assert_alike(use, "GraniteForCausalLM")


def twice(model, batch):
    loss = model(**batch).loss
    for _ in range(2):
        (loss * 3).backward(retain_graph=True)


def with_a_penalty(model, batch):
    [gradient] = torch.autograd.grad(model(**batch).loss, model.lm_head.weight, create_graph=True)
    torch.autograd.backward(gradient.square().sum(), inputs=[model.model.norm.weight])


def checkpointed(model, batch):
    checkpoint(lambda: model(**batch, use_cache=False).loss, use_reentrant=False).backward()


def with_a_frozen_head(model, batch):
    model.lm_head.requires_grad_(False)
    model(**batch).loss.backward()


def without_gradients(model, batch):
    with torch.no_grad():
        first = model(**batch)
    with torch.inference_mode():
        second = model(**batch)
    return first.loss, first.logits, second.loss, second.logits


def with_a_straight_through_scale(model, batch):
    class Halved(torch.autograd.Function):
        forward = staticmethod(lambda _, x: x / 2)
        backward = staticmethod(lambda _, upstream: upstream)

    model.lm_head.register_forward_hook(lambda _, __, logits: Halved.apply(logits))
    model(**batch).loss.backward()


def with_a_spectral_norm(model, batch):
    torch.nn.utils.parametrizations.spectral_norm(model.lm_head)
    model(**batch).loss.backward()


def as_a_replica(model, batch):
    replica = model._replicate_for_data_parallel()
    replica.lm_head = torch.nn.Linear(16, CLASSES)
    return replica(**batch).loss, replica._replicate_for_data_parallel()(**batch).loss


def as_a_copy(model, batch):
    shallow, unpickled = copy.copy(model), pickle.loads(pickle.dumps(model))
    shallow.config = copy.deepcopy(model.config)
    shallow.config.final_logit_softcapping = 0.1
    model.forward = partial(model.forward, logits_to_keep=1)
    return shallow(**batch).loss, unpickled(**batch).loss, copy.deepcopy(model)(batch["input_ids"]).logits


def with_a_head_that_is_freed(model, batch):
    def free(head, *_):
        head.weight.untyped_storage().resize_(0)

    model.lm_head.register_forward_hook(free)
    output = model(**batch)
    return output.loss, output.logits


def compiled(model, batch):
    torch.compile(model, backend="eager")(**batch).loss.backward()


@pytest.mark.parametrize(
    "use",
    [
        twice,
        with_a_penalty,
        checkpointed,
        with_a_frozen_head,
        without_gradients,
        with_a_straight_through_scale,
        with_a_spectral_norm,
        as_a_replica,
        as_a_copy,
        with_a_head_that_is_freed,
        compiled,
    ],
)
def test_other_ways_to_run_the_model(use):
    assert_alike(use, "Gemma2ForCausalLM")


def test_a_head_whose_features_are_nested_is_left_to_pytorch():
    features = torch.nested.nested_tensor([torch.ones(2, 4), torch.ones(3, 4)], layout=torch.jagged)
    with pytest.raises(NoKernelError, match="a tensor is a NestedTensor"):
        lazy_logits.linear(features, torch.ones(5, 4))


def test_a_loss_that_is_kept_holds_no_copy_of_the_head():
    model, batch = model_and_batch("Gemma2ForCausalLM")
    gc.disable()
    try:
        loss, logits = vt.patch(model)(**batch)[:2]
        copied = weakref.ref(logits.trace.layer.matrix.untyped_storage())
        loss.backward()
        assert is_unread(logits)
        del logits
        assert copied() is None
    finally:
        gc.enable()


def test_the_report_says_when_the_patch_saved_nothing(report):
    model, batch = model_and_batch()
    vt.patch(model).eval()(batch["input_ids"])
    assert report() == []
    model.train()(batch["input_ids"])
    model(**batch).logits.sum()
    model.loss_function = lambda logits, **_: logits.new_zeros(())
    model(**batch)
    reasons = [entry["why"] for entry in report() if entry["name"] == "patch" and not entry["kernel"]]
    for words, why in zip(["label smoothing", "read the logits", "loss is none of"], reasons, strict=True):
        assert words in why


@pytest.mark.slow
def test_ddp_and_fsdp_keep_the_saving_on_two_ranks():
    done = veritune_cli(ROOT / "tests/torch/on_two_ranks.py", command=[sys.executable])
    assert done.stdout.count("matched") == 2 * 2 * 5
