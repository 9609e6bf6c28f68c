// Counts the turns of a kernel's loops: each costs scalar time, and a loop that never ends runs out of them.
// It comes after every other header, whose loops are not the kernel's.
#pragma once

#define VT_TURN (__builtin_is_constant_evaluated() ? void() : vt_loop(__LINE__))
#define for(...) for (__VA_ARGS__) if (VT_TURN, false) {} else
#define while(...) while (VT_TURN, (__VA_ARGS__))
