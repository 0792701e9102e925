// The operands of cuBLASLt's products, and their check.

// A sum of 8,192 products stays exact. In bf16 it fits 23 bits. Tensor cores keep only 13 bits of a sum in fp8, which
// is twelve standard deviations of these operands' sums. The two matrices take turns at having the wide values.
FN int operand(u64 seed, u32 dtype, bool of_b, u32 i) {
    const bool wide = (seed & 1) == of_b;
    const u32 limit = dtype == BF16 ? (wide ? 127 : 7) : (wide ? 15 : 1);
    return (int)__umulhi(mix(of_b ? seed >> 32 : seed, i), 2 * limit + 1) - (int)limit;
}

FN u32 encode_operand(int value, u32 dtype) {
    const u32 bits = __float_as_int((float)value);
    if (dtype == BF16) return bits >> 16;
    return value ? bits >> 24 & 0x80 | (bits >> 20 & 0x7FF) - (120 << 3) : 0;
}

FN u32 weight(u64 seed, u32 i) { return mix(seed >> 16, i) | 1; }

FN u32 warp_sum(u32 value) { return __reduce_add_sync(~0u, value); }

KERNEL fc_product_fill(u32* a, u32* b, u64 seed, u32 n, u32 dtype) {
    const u32 packed = dtype == BF16 ? 2 : 4;
    for (u32 i = thread_index(); i < n * n / packed; i += thread_count()) {
        u32 of_a = 0, of_b = 0;
        for (u32 e = 0; e < packed; e++) {
            of_a |= encode_operand(operand(seed, dtype, false, i * packed + e), dtype) << (32 / packed * e);
            of_b |= encode_operand(operand(seed, dtype, true, i * packed + e), dtype) << (32 / packed * e);
        }
        a[i] = of_a, b[i] = of_b;
    }
}

// Here and below, a warp takes a row or a column.
KERNEL fc_product_sums(u32* sums, u64 seed, u32 n, u32 dtype) {
    for (u32 k = thread_index() / 32; k < n; k += thread_count() / 32) {
        u32 sum = 0;
        for (u32 i = lane(); i < n; i += 32) sum += weight(seed, i) * operand(seed, dtype, false, k + i * n);
        sum = warp_sum(sum);
        if (!lane()) sums[k] = sum;
    }
}

KERNEL fc_product_check(const float4* d, const uint4* sums, u64 seed, u32 n, u32 dtype, u32 negated, Tally* tally) {
    Mismatches mismatches;
    for (u32 j = thread_index() / 32; j < n; j += thread_count() / 32) {
        u32 got = 0, expected = 0;
        bool is_whole = true;
#pragma unroll 2
        for (u32 i = lane(); i < n / 4; i += 32) {
            const float4 four = __ldcs(d + j * (n / 4) + i);
            const uint4 four_sums = sums[i];
            const float values[] = {four.x, four.y, four.z, four.w};
            const u32 row_sums[] = {four_sums.x, four_sums.y, four_sums.z, four_sums.w};
            UNROLL for (u32 e = 0; e < 4; e++) {
                const int value = __float2int_rn(values[e]);
                is_whole &= value == values[e];
                got += weight(seed, 4 * i + e) * value;
                expected += row_sums[e] * operand(seed, dtype, true, 4 * i + e + j * n);
            }
        }
        const bool is_right = __all_sync(~0u, is_whole) & !warp_sum(negated ? expected + got : expected - got);
        if (!is_right && !lane()) mismatches.note(4ull * j * n, 0);
    }
    mismatches.add_to(tally);
}
