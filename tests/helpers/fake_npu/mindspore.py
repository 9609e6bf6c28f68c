"""A stand-in for as much of MindSpore as an export for Ascend calls. Its launcher lends arrays to the stand-in card."""

import ctypes
import os
from types import SimpleNamespace

import numpy as np
from numpy import float16, float32, int32, int64  # noqa: F401

acl = ctypes.CDLL(f"{os.environ['ASCEND_HOME_PATH']}/lib64/libascendcl.so", ctypes.RTLD_GLOBAL)
stream = ctypes.c_void_p()
assert acl.aclInit(None) == acl.aclrtSetDevice(0) == acl.aclrtCreateStream(ctypes.byref(stream)) == 0
Entry = ctypes.CFUNCTYPE(None, ctypes.c_uint32, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)


class Tensor(np.ndarray):
    def __new__(cls, values, dtype=None):
        return np.array(values, dtype).view(cls)

    def contiguous(self):
        return Tensor(self)


def launch(entry, last_error, blocks, tensors, byte_offsets):
    addresses = [ctypes.c_void_p() for _ in tensors]
    for address, tensor in zip(addresses, tensors, strict=True):
        assert acl.aclrtMalloc(ctypes.byref(address), ctypes.c_size_t(tensor.nbytes + 32), 0) == 0
        ctypes.memmove(address, tensor.ctypes.data, tensor.nbytes)
    slots = [address.value + offset for address, offset in zip(addresses, byte_offsets, strict=True)]
    Entry(entry)(blocks, None, stream, (ctypes.c_void_p * len(slots))(*slots))
    assert acl.aclrtSynchronizeStreamWithTimeout(stream, 0) == 0
    for address, tensor in zip(addresses, tensors, strict=True):
        ctypes.memmove(tensor.ctypes.data, address, tensor.nbytes)


def get_context(name):
    return "Ascend"


nn = SimpleNamespace(Cell=object)
ops = SimpleNamespace(
    CustomOpBuilder=lambda *_, **__: SimpleNamespace(load=lambda: SimpleNamespace(launch=launch)),
    zeros=lambda shape, dtype: Tensor(np.zeros(shape), dtype),
    zeros_like=np.zeros_like,
    logical_or=np.logical_or,
    logical_and=np.logical_and,
    masked_fill=lambda tensor, mask, value: Tensor(np.where(mask, value, tensor)),
)
