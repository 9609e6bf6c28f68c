// What the first 910 has in its own form.
#pragma once
#include "cce.h"

#define __CCE_AICORE__ 100
#define __NPU_ARCH__ 1001
#define __DAV_C100__

enum event_t { EVENT_ID0, EVENT_ID1, EVENT_ID2, EVENT_ID3 };

VT_DEFINE_REDUCTION(vcadd)
VT_DEFINE_REDUCTION(vcmax)
VT_DEFINE_REDUCTION(vcmin)
