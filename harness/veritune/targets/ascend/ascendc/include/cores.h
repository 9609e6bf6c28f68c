// What involves the other cores: a block's number, waits for all of them, atomic stores, the workspace and the tiling.
#pragma once
#include "queues.h"

namespace AscendC {

inline int64_t GetBlockIdx() { return get_block_idx(); }
inline int64_t GetBlockNum() { return get_block_num(); }
inline int64_t GetSubBlockIdx() { return 0; }
inline int64_t GetSubBlockNum() { return 1; }
inline int64_t GetTaskRation() { return 1; }
inline int64_t GetTaskRatio() { return 1; }
constexpr int16_t GetDataBlockSizeInBytes() { return ONE_BLK_SIZE; }

template <uint8_t kMode, pipe_t kPipe> void CrossCoreSetFlag(uint16_t flag, VT_LINE) { vt_cross_core(true, kPipe, kMode, flag, int(line)); }

template <uint8_t kMode = 0, pipe_t = PIPE_S> void CrossCoreWaitFlag(uint16_t flag, VT_LINE) {
  vt::PipeState* own = vt::current_pipe;  // other blocks run meanwhile
  wait_flag_dev(flag, line);
  vt::current_pipe = own;
}

template <bool kOnlyVectorCores = true> void SyncAll(VT_LINE) {
  constexpr int kFlag = 14;
  PipeBarrier<PIPE_ALL>(line);
  CrossCoreSetFlag<0, PIPE_MTE3>(kFlag, line);
  CrossCoreWaitFlag(kFlag, line);
}

// On the device this form polls global memory. Here it is the same wait as the other.
template <bool kOnlyVectorCores = true> void SyncAll(const GlobalTensor<int32_t>&, const LocalTensor<int32_t>&, int32_t cores = 0, VT_LINE) {
  if (cores && cores != GetBlockNum()) vt::fail("not simulated", "a SyncAll among only some of the blocks", line);
  SyncAll(line);
}

template <class T> void SetAtomicAdd(VT_LINE) { vt_atomic(vt::kAtomicAdd, int(vt::type_of<T>()), int(line)); }
template <class T> void SetAtomicMax(VT_LINE) { vt_atomic(vt::kAtomicMax, int(vt::type_of<T>()), int(line)); }
template <class T> void SetAtomicMin(VT_LINE) { vt_atomic(vt::kAtomicMin, int(vt::type_of<T>()), int(line)); }
template <class T> void SetAtomicType(VT_LINE) { vt_atomic(-1, int(vt::type_of<T>()), int(line)); }
inline void SetAtomicNone(VT_LINE) { set_atomic_none(line); }

// A kernel's argument already points past the part of the workspace that the library keeps, which is not simulated.
inline uint8_t* GetUserWorkspace(uint8_t* workspace) { return workspace; }
inline uint8_t* GetSysWorkSpacePtr() { return vt::base + vt::kUbBytes; }
inline void SetSysWorkspace(uint8_t*) {}
inline void SetSysWorkSpacePtr(uint8_t*) {}
inline void SetSysWorkspaceForce(uint8_t*) {}

template <class T, CacheLine kLines, DcciDst = DcciDst::CACHELINE_ALL> void DataCacheCleanAndInvalid(const GlobalTensor<T>& tensor) {
  dcci(tensor.GetPhyAddr(), int(kLines));
}
template <class T, CacheLine, DcciDst> void DataCacheCleanAndInvalid(const LocalTensor<T>&) {}
template <class T> void DataCachePreload(const GlobalTensor<uint64_t>&, T) {}
inline void ICachePreLoad(int64_t) {}

}  // namespace AscendC

using AscendC::GetSysWorkSpacePtr;

inline void vt_read_tiling(void* to, int64_t bytes, const void* tiling) { vt_read_argument(to, vt::at(tiling), bytes); }
