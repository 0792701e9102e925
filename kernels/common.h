// What the kernels of all modules share.
#define FN __device__ __forceinline__
#include "values.h"

#define KERNEL extern "C" __global__ void

struct Tally {
    u64 wrong, lowest_offset_complement, bits;
};

// One thread's findings, so that a wholly wrong buffer costs three atomics a thread and not three a word.
struct Mismatches {
    Tally seen = {0, 0, 0};

    FN void note(u64 offset, u64 difference) {
        seen.wrong++;
        seen.lowest_offset_complement = max(seen.lowest_offset_complement, ~offset);
        seen.bits |= difference;
    }

    FN void note_word(u64 index, u64 difference) {
        if (difference) note(index * 8 + (__ffsll(difference) - 1) / 8, difference);
    }

    FN void add_to(Tally* tally) const {
        if (!seen.wrong) return;
        atomicAdd(&tally->wrong, seen.wrong);
        atomicMax(&tally->lowest_offset_complement, seen.lowest_offset_complement);
        atomicOr(&tally->bits, seen.bits);
    }
};

FN u64 thread_index() { return (u64)blockIdx.x * blockDim.x + threadIdx.x; }
FN u64 thread_count() { return (u64)gridDim.x * blockDim.x; }
