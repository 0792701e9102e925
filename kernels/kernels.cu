// README.md fixes each kernel's arguments and meaning.
#include "common.h"

FN u64 now_ns() {
    u64 time;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(time));
    return time;
}

FN void fill(ulonglong2* dst, u64 bytes, u64 seed, u64 flip) {
    for (u64 i = thread_index(); i < bytes / 16; i += thread_count())
        dst[i] = make_ulonglong2(word(seed, 2 * i) ^ flip, word(seed, 2 * i + 1) ^ flip);
}

FN void check(const ulonglong2* src, u64 bytes, u64 seed, u64 flip, Tally* tally) {
    // Several loads in flight per thread keep the memory busy while the hashes are computed.
    const int LOADS = 4;
    const u64 count = bytes / 16;
    Mismatches mismatches;
    for (u64 base = (u64)blockIdx.x * blockDim.x * LOADS + threadIdx.x; base < count; base += thread_count() * LOADS) {
        ulonglong2 got[LOADS];
#pragma unroll
        for (int k = 0; k < LOADS; k++)
            if (base + k * blockDim.x < count) got[k] = __ldcg(src + base + k * blockDim.x);
#pragma unroll
        for (int k = 0; k < LOADS; k++) {
            u64 i = base + k * blockDim.x;
            if (i >= count) break;
            u64 low = got[k].x ^ word(seed, 2 * i) ^ flip, high = got[k].y ^ word(seed, 2 * i + 1) ^ flip;
            if (low | high) {
                mismatches.note_word(2 * i, low);
                mismatches.note_word(2 * i + 1, high);
            }
        }
    }
    mismatches.add_to(tally);
}

KERNEL fc_fill(ulonglong2* dst, u64 bytes, u64 seed) { fill(dst, bytes, seed, 0); }
KERNEL fc_fill_inverted(ulonglong2* dst, u64 bytes, u64 seed) { fill(dst, bytes, seed, ~0ull); }
KERNEL fc_check(const ulonglong2* src, u64 bytes, u64 seed, Tally* tally) { check(src, bytes, seed, 0, tally); }
KERNEL fc_check_inverted(const ulonglong2* src, u64 bytes, u64 seed, Tally* tally) { check(src, bytes, seed, ~0ull, tally); }

KERNEL fc_copy(uint4* dst, const uint4* src, u64 bytes) {
#pragma unroll 1
    for (u64 i = thread_index(); i < bytes / 16; i += thread_count()) __stcg(dst + i, __ldcg(src + i));
}

KERNEL fc_gate(const volatile u32* flag, u64 timeout_ns) {
    const u64 start = now_ns();
    while (!*flag && now_ns() - start < timeout_ns) {}
}

KERNEL fc_chain(char* dst, u64 bytes, u64 stride) {
    for (u64 offset = thread_index() * stride; offset < bytes; offset += thread_count() * stride)
        *(u64*)(dst + offset) = (offset + stride) % bytes;
}

KERNEL fc_chase(const char* src, u64 hops, u64* out) {
    if (thread_index()) return;
    u64 offset = 0;
    for (u64 hop = 0; hop < hops; hop++) offset = *(const volatile u64*)(src + offset);
    *out = offset;
}

KERNEL fc_values_fill(void* dst, u64 count, u64 first, u64 seed, u32 dtype, u32 op, u32 ranks, u32 rank) {
    const u32 size = element_bytes(dtype);
    for (u64 k = thread_index(); k < count; k += thread_count()) {
        u64 bits = value(seed, first + k, dtype, op, ranks, rank);
        if (size == 4) ((u32*)dst)[k] = (u32)bits;
        else if (size == 8) ((u64*)dst)[k] = bits;
        else if (size == 2) ((unsigned short*)dst)[k] = (unsigned short)bits;
        else ((unsigned char*)dst)[k] = (unsigned char)bits;
    }
}

KERNEL fc_values_check(const void* src, u64 count, u64 first, u64 seed, u32 dtype, u32 op, u32 ranks, u32 rank, Tally* tally) {
    const u32 size = element_bytes(dtype);
    Mismatches mismatches;
    for (u64 k = thread_index(); k < count; k += thread_count()) {
        u64 got = size == 4   ? ((const u32*)src)[k]
                  : size == 8 ? ((const u64*)src)[k]
                  : size == 2 ? ((const unsigned short*)src)[k]
                              : ((const unsigned char*)src)[k];
        u64 difference = got ^ value(seed, first + k, dtype, op, ranks, rank);
        if (difference) mismatches.note(k * size, difference);
    }
    mismatches.add_to(tally);
}
