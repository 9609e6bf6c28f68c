"""The few ACL calls that launch and time a kernel. Every return code is checked.

The signatures follow `acl_rt_symbol.h` and `acl_symbol.h` in the mindspore wheel and `cce_acl.h` in AKG.
"""

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_void_p
from functools import cache
from typing import Any

from veritune.targets.ascend.card import cann
from veritune.workers.job import CandidateError

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
HUGE_PAGES_FIRST = 0
ALREADY_INITIALISED = 100002  # by a framework in the same process
_THIS_THREAD = 0  # ACL_RT_THREAD_LEVEL
_HANDLE = POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "aclInit": (c_char_p,),
    "aclFinalize": (),
    "aclrtGetDeviceCount": (POINTER(c_uint32),),
    "aclrtGetLastError": (c_int32,),
    "aclrtSetDevice": (c_int32,),
    "aclrtResetDevice": (c_int32,),
    "aclrtCreateStream": (_HANDLE,),
    "aclrtDestroyStream": (c_void_p,),
    "aclrtSynchronizeStreamWithTimeout": (c_void_p, c_int32),
    "aclrtMalloc": (_HANDLE, c_size_t, c_int32),
    "aclrtFree": (c_void_p,),
    "aclrtMemcpy": (c_void_p, c_size_t, c_void_p, c_size_t, c_int32),
    "aclrtCreateEvent": (_HANDLE,),
    "aclrtDestroyEvent": (c_void_p,),
    "aclrtRecordEvent": (c_void_p, c_void_p),
    "aclrtEventElapsedTime": (POINTER(c_float), c_void_p, c_void_p),
}


@cache
def library() -> ctypes.CDLL:
    loaded = ctypes.CDLL(str(cann.find_library()), ctypes.RTLD_GLOBAL)
    loaded.aclrtGetSocName.restype = loaded.aclGetRecentErrMsg.restype = c_char_p
    return loaded


def call(name: str, *args: Any, tolerate: int = 0) -> int:
    """`call("aclrtSetDevice", 0)` raises `CandidateError` unless it returns 0 or the code to `tolerate`."""
    function = library()[name]
    function.argtypes = _SIGNATURES[name]
    code: int = function(*args)
    if code not in (0, tolerate):
        detail = (library().aclGetRecentErrMsg() or b"").decode(errors="replace").strip()
        raise CandidateError(f"ACL error: {name} returned {code}" + (f": {detail[:300]}" if detail else ""))
    return code


@contextmanager
def checked_launches() -> Iterator[None]:
    """Raise if the runtime refuses a launch inside. The compiler's launch stub drops the error code."""
    library().aclrtGetLastError(_THIS_THREAD)  # clears an older error, which is not ours
    yield
    call("aclrtGetLastError", _THIS_THREAD)
