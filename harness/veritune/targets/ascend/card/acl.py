"""The few ACL calls that launch and time a kernel. Every return code is checked.

The signatures follow `acl_rt_symbol.h` and `acl_symbol.h` in the mindspore wheel and `cce_acl.h` in AKG.
"""

import ctypes
import os
import shutil
from ctypes import POINTER, c_char_p, c_float, c_int32, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

from veritune.workers.job import CandidateError

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
HUGE_PAGES_FIRST = 0
ALREADY_INITIALISED = 100002  # by a framework in the same process
_HANDLE = POINTER(c_void_p)
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "aclInit": (c_char_p,),
    "aclFinalize": (),
    "aclrtGetDeviceCount": (POINTER(c_uint32),),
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


class AclError(CandidateError):
    """An ACL call returned an error."""


def _homes() -> list[Path]:
    named = [os.environ.get(name) for name in ("ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME")]
    return [*(Path(home) for home in named if home), Path("/usr/local/Ascend/ascend-toolkit/latest")]


def find_library() -> Path | None:
    listed = [Path(folder) for folder in os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep) if folder]
    folders = [*listed, *(home / "lib64" for home in _homes())]
    return next((path.absolute() for folder in folders if (path := folder / "libascendcl.so").exists()), None)


def find_ccec() -> Path | None:
    folders = [str(home / part) for home in _homes() for part in ("bin", "compiler/ccec_compiler/bin")]
    found = shutil.which("ccec", path=os.pathsep.join([os.environ.get("PATH", ""), *folders]))
    return Path(found).absolute() if found else None


class Acl:
    """`acl.call("aclrtSetDevice", 0)` raises `AclError` unless the call succeeds."""

    def __init__(self) -> None:
        self._library = ctypes.CDLL(str(find_library()), ctypes.RTLD_GLOBAL)
        for name in ("aclrtGetSocName", "aclGetRecentErrMsg"):
            getattr(self._library, name).restype = c_char_p

    def call(self, name: str, *args: Any, tolerate: int = 0) -> None:
        function = getattr(self._library, name)
        function.argtypes = _SIGNATURES[name]
        if (code := function(*args)) not in (0, tolerate):
            detail = (self._library.aclGetRecentErrMsg() or b"").decode(errors="replace").strip()
            raise AclError(f"ACL error: {name} returned {code}" + (f": {detail[:300]}" if detail else ""))

    def create(self, name: str, *args: Any) -> c_void_p:
        handle = c_void_p()
        self.call(name, ctypes.byref(handle), *args)
        return handle

    def soc_name(self) -> str:
        return (self._library.aclrtGetSocName() or b"an unnamed chip").decode(errors="replace")
