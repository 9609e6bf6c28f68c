"""A stand-in for torch_npu. Its tensors lie in the stand-in card's memory, and refuse whatever would wait for it."""

import ctypes
import os
from contextlib import contextmanager
from types import SimpleNamespace

import torch
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

ND, FRACTAL_NZ = 2, 29
aten = torch.ops.aten
acl = ctypes.CDLL(f"{os.environ['ASCEND_HOME_PATH']}/lib64/libascendcl.so", ctypes.RTLD_GLOBAL)
assert acl.aclInit(None) == acl.aclrtSetDevice(0) == 0
allocated = []  # the bytes of each allocation
may_wait = False  # whether copies to and from the host are allowed
tiled = {}  # the plain form of each tensor in a tiled format, by its address


def _created(call, *args):
    handle = ctypes.c_void_p()
    assert call(ctypes.byref(handle), *args) == 0
    return handle.value


class Npu(_DummyBackendModule):
    """`torch.npu`."""

    def __init__(self):
        self.use_new_stream()

    def use_new_stream(self):
        self._stream = SimpleNamespace(npu_stream=_created(acl.aclrtCreateStream))

    def current_stream(self, device=None):
        return self._stream

    @contextmanager
    def device(self, device):
        assert device.index == 0
        yield


_setup_privateuseone_for_python_backend("npu", Npu())


class NpuTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, host):
        layout = {"strides": host.stride(), "storage_offset": host.storage_offset(), "dtype": host.dtype}
        tensor = torch.Tensor._make_wrapper_subclass(cls, host.shape, device="npu:0", **layout)
        tensor.host = host
        return tensor

    def data_ptr(self):
        return self.host.data_ptr()

    @classmethod
    def __torch_dispatch__(cls, op, types, args=(), kwargs=None):
        if op.namespace != "aten":
            return op._op_dk(torch._C.DispatchKey.CompositeExplicitAutograd, *args, **kwargs)
        device = kwargs.pop("device", None)
        if may_wait and device and device.type == "cpu":
            return args[0].host.clone()
        if may_wait and op is aten.copy_.default:
            args = (args[0], args[1] if isinstance(args[1], cls) else to_npu(args[1]))
        waits = op in (aten._local_scalar_dense.default, aten.nonzero.default) or (device and device.type != "npu")
        assert not waits, f"{op} would wait for the card"
        given = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
        assert all(isinstance(tensor, cls) or tensor.dim() == 0 for tensor in given), f"{op} mixes devices"
        host_args, host_kwargs = tree_map_only(cls, lambda tensor: tensor.host, (args, kwargs))
        result = op(*host_args, **host_kwargs)
        if op._schema.is_mutable:
            return args[0]
        is_view = op.is_view and result.untyped_storage().data_ptr() == host_args[0].untyped_storage().data_ptr()
        return cls(result) if is_view else to_npu(result)


def to_npu(tensor):
    """The memory has no byte to spare, so the simulator stops a kernel that strays."""
    size = max(1, tensor.nbytes)
    allocated.append(size)
    memory = (ctypes.c_char * size).from_address(_created(acl.aclrtMalloc, ctypes.c_size_t(size), 0))
    host = torch.frombuffer(memory, dtype=torch.uint8)[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
    return NpuTensor(host.copy_(tensor.detach()))


def get_npu_format(tensor):
    return FRACTAL_NZ if tensor.data_ptr() in tiled else ND


def npu_format_cast(tensor, wanted):
    if wanted == ND:
        return tiled[tensor.data_ptr()]
    scrambled = to_npu(tensor.host.flip(0))
    tiled[scrambled.data_ptr()] = tensor
    return scrambled
