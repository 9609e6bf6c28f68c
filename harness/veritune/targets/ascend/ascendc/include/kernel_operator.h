// Ascend C for the vector cores of the A2 and A3, on Veritune's simulator. Each call issues the instructions and flags
// that Huawei's library is documented or observed to issue. The chip's intrinsics are declared before this file.
//
// Names in `AscendC` are the API's, and so are their spellings. Everything of our own is in `vt`.
#pragma once
#include <algorithm>
#include <array>
#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <tuple>
#include <type_traits>
#include <utility>

#include "arithmetic.h"
#include "comparisons.h"
#include "copies.h"
#include "cores.h"
#include "math_calls.h"
#include "reductions.h"
#include "row_calls.h"
#include "scalars.h"
#include "shuffles.h"

// Last, so that only the kernel's own loops are counted.
#include "loops.h"
