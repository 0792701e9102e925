// The checks that run on every SM. README.md fixes each kernel's arguments and meaning.
#include "common.h"
#include "formats.h"
#if __CUDA_ARCH__ >= 800
#include "products.h"
#endif

#define SM_KERNEL(name) KERNEL __launch_bounds__(256, 2) name(Report* reports, u64 seed, u32 steps)

struct Report {
    Tally tally;
    u64 hash;
    u32 first_sm, last_sm;
    u64 cycles;
};

FN u32 sm_id() {
    u32 id;
    asm volatile("mov.u32 %0, %%smid;" : "=r"(id));
    return id;
}

// What one thread has seen since its block began.
struct Visit {
    Mismatches mismatches;
    u32 hash = 0;
    const u32 first_sm = sm_id();
    const u64 start = clock64();

    // Each step can be undone, so one wrong result always changes the hash. The rotation keeps two wrong signs from cancelling.
    FN void fold(u32 bits) { hash = __funnelshift_l(hash, hash, 7) * 0x9E3779B1u + bits; }
    FN void fold(float result) { fold((u32)__float_as_int(result)); }
    FN void fold(double result) { fold((u32)__double2loint(result)), fold((u32)__double2hiint(result)); }

    template <class T> FN void expect(T got, T expected) {
        if (got != expected) mismatches.note(0, 0);
    }

    FN void end(Report* reports) const {
        atomicAdd(&reports[blockIdx.x].hash, word(hash, (u64)threadIdx.x << 32));
        end_without_a_hash(reports);
    }

    FN void end_without_a_hash(Report* reports) const {
        Report* report = reports + blockIdx.x;
        mismatches.add_to(&report->tally);
        __syncthreads();
        if (!threadIdx.x) report->first_sm = first_sm, report->last_sm = sm_id(), report->cycles = clock64() - start;
    }
};

// Keys for one step, which differ between the threads of a block, or between its warps. All blocks have the same ones.
FN u32 thread_key(u64 seed, u32 step) { return word(seed, (u64)step << 8 | threadIdx.x); }
FN u32 warp_key(u64 seed, u32 step) { return word(~seed, (u64)step << 8 | threadIdx.x / 32); }

// Whole numbers whose product has 18 bits, so that a sum of 16 products is exact in fp32 in any order. Each row and
// column has a power of two of its own, which puts the exponents to work.
template <class F> struct KnownMatrices {
    const u32 key;
    const bool wide_a;

    FN int digits(bool wide) const { return wide ? F::DIGITS : min(F::DIGITS, 18 - F::DIGITS); }
    FN int a(u32 row, u32 k) const { return whole(key, row << 8 | k, digits(wide_a)); }
    FN int b(u32 column, u32 k) const { return whole(key, column << 8 | k | 64, digits(!wide_a)); }
    FN int c(u32 row, u32 column) const { return whole(key, row << 8 | column | 128, 21); }
    FN int row_exponent(u32 row) const { return whole(key, row << 8 | 192, max(F::SCALE, 0)); }
    FN int column_exponent(u32 column) const { return whole(key, column << 8 | 193, max(F::SCALE, 0)); }
    FN typename F::Sum scaled(int value, u32 row, u32 column) const {
        return F::sum(value, row_exponent(row) + column_exponent(column));
    }
};

template <class F> FN void known_product(Visit& visit, const KnownMatrices<F> known) {
    u32 a[F::A] = {}, b[F::B] = {};
    typename F::Sum d[F::D];
    ROLLED for (int e = 0; e < F::PACKED; e++) {
        const u32 shift = 32 / F::PACKED * e, column = F::b_column();
        UNROLL for (int r = 0; r < F::A; r++)
            a[r] |= F::encode(known.a(F::a_row(r), F::a_depth(r) + e), known.row_exponent(F::a_row(r))) << shift;
        UNROLL for (int r = 0; r < F::B; r++)
            b[r] |= F::encode(known.b(column, F::b_depth(r) + e), known.column_exponent(column)) << shift;
    }
    int sums[F::D];
    UNROLL for (int i = 0; i < F::D; i++) {
        sums[i] = known.c(F::d_row(i), F::d_column(i));
        d[i] = known.scaled(sums[i], F::d_row(i), F::d_column(i));
    }
    F::mma(d, a, b);
    ROLLED for (int k = 0; k < F::K; k++)
        UNROLL for (int i = 0; i < F::D; i++) sums[i] += known.a(F::d_row(i), k) * known.b(F::d_column(i), k);
    UNROLL for (int i = 0; i < F::D; i++) visit.expect(d[i], known.scaled(sums[i], F::d_row(i), F::d_column(i)));
}

// Raw bits reach every exponent, with infinities, NaNs and subnormals. In their sums one term hides the others, so
// every other product has operands of like size.
template <class F> FN u32 random_operand(u32 bits, bool middle) { return middle ? bits & F::MIDDLE_AND | F::MIDDLE_OR : bits; }

template <class F> FN void random_product(Visit& visit, u32 key, bool middle) {
    u32 a[F::A], b[F::B];
    typename F::Sum d[F::D];
    UNROLL for (int r = 0; r < F::A; r++) a[r] = random_operand<F>(mix(key, r), middle);
    UNROLL for (int r = 0; r < F::B; r++) b[r] = random_operand<F>(mix(key, 4 + r), middle);
    UNROLL for (int i = 0; i < F::D; i++) d[i] = F::random_sum(mix(key, 8 + i), middle);
    visit.fold(F::fma(a[0], b[0], random_operand<F>(mix(key, 7), middle)));
    F::mma(d, a, b);
    UNROLL for (int i = 0; i < F::D; i++) visit.fold(F::bits(d[i]));
}

const u32 RANDOM_IN_A_STEP = 8;

template <class F> FN void check_matrices(Report* reports, u64 seed, u32 steps) {
    Visit visit;
    ROLLED for (u32 step = 0; step < steps; step++) {
        known_product<F>(visit, {warp_key(seed, step), step % 2 == 0});
        const u32 key = thread_key(seed, step);
        ROLLED for (u32 i = 0; i < RANDOM_IN_A_STEP; i++) random_product<F>(visit, key + 16 * i, i % 2);
    }
    visit.end(reports);
}

SM_KERNEL(fc_sm_fp16) { check_matrices<Fp16>(reports, seed, steps); }
SM_KERNEL(fc_sm_int8) { check_matrices<Int8>(reports, seed, steps); }
#if __CUDA_ARCH__ >= 800
SM_KERNEL(fc_sm_bf16) { check_matrices<Bf16>(reports, seed, steps); }
SM_KERNEL(fc_sm_tf32) { check_matrices<Tf32>(reports, seed, steps); }
#endif

SM_KERNEL(fc_sm_fp32) {
    Visit visit;
    ROLLED for (u32 step = 0; step < steps * RANDOM_IN_A_STEP; step++) {
        const u32 key = thread_key(seed, step);
        const int digits = 1 + step % 22, a = whole(key, 0, digits), b = whole(key, 1, 23 - digits), c = whole(key, 2, 22);
        const int x = whole(key, 3, 5), y = whole(key, 4, 5);
        const auto scaled = [](int value, int exponent) { return Fp32Sums::sum(value, exponent); };
        visit.expect(__fmaf_rn(scaled(a, x), scaled(b, y), scaled(c, x + y)), scaled(a * b + c, x + y));
        const auto random = [&](u32 i) { return Fp32Sums::random_sum(mix(key, i), step % 2); };
        visit.fold(__fadd_rn(random(5), random(6)));
        visit.fold(__fmaf_rn(random(7), random(8), random(9)));
    }
    visit.end(reports);
}

FN double scaled_wide(long long value, int exponent) { return value * wide_power_of_two(exponent); }

FN double random_wide(u32 key, u32 i, bool middle) {
    const u32 high = mix(key, i);
    return __hiloint2double(middle ? high & 0x801FFFFF | 0x3FE00000 : high, mix(~key, i));
}

#if __CUDA_ARCH__ >= 800
FN void wide_mma(double* d, double a, double b) {
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};" : "+d"(d[0]), "+d"(d[1]) : "d"(a), "d"(b));
}

// A lane holds A at (lane / 4, lane % 4), B at (lane % 4, lane / 4), and two neighbours in row lane / 4 of the result.
FN void wide_products(Visit& visit, u32 shared_key, u32 own_key, bool middle) {
    const u32 row = lane() / 4;
    const auto a = [&](u32 k) { return (long long)whole(shared_key, row * 4 + k, 25); };
    const auto b = [&](u32 column, u32 k) { return (long long)whole(shared_key, 32 + column * 4 + k, 25); };
    double d[2] = {0, 0};
    wide_mma(d, a(lane() % 4), b(row, lane() % 4));
    UNROLL for (u32 i = 0; i < 2; i++) {
        long long sum = 0;
        ROLLED for (u32 k = 0; k < 4; k++) sum += a(k) * b(lane() % 4 * 2 + i, k);
        visit.expect(d[i], (double)sum);
        d[i] = random_wide(own_key, 8 + i, middle);
    }
    wide_mma(d, random_wide(own_key, 10, middle), random_wide(own_key, 11, middle));
    visit.fold(d[0]), visit.fold(d[1]);
}
#else
FN void wide_products(Visit&, u32, u32, bool) {}
#endif

SM_KERNEL(fc_sm_fp64) {
    Visit visit;
    ROLLED for (u32 step = 0; step < steps * 2; step++) {
        const u32 key = thread_key(seed, step);
        const int digits = 20 + step % 12, x = whole(key, 3, 8), y = whole(key, 4, 8);
        const long long a = whole(key, 0, digits), b = whole(key, 1, 51 - digits), c = (long long)word(key, 2) >> 12;
        visit.expect(__fma_rn(scaled_wide(a, x), scaled_wide(b, y), scaled_wide(c, x + y)), scaled_wide(a * b + c, x + y));
        visit.fold(__fma_rn(random_wide(key, 5, step % 2), random_wide(key, 6, step % 2), random_wide(key, 7, step % 2)));
        wide_products(visit, warp_key(seed, step), key, step % 2);
    }
    visit.end(reports);
}

#define FOLD_APPROXIMATE(name)                                              \
    {                                                                       \
        float result;                                                       \
        asm volatile(name ".approx.f32 %0, %1;" : "=f"(result) : "f"(x));   \
        visit.fold(result);                                                 \
    }

// The special function unit only approximates, so the known answers are those of the rounded root and quotient that start from it.
SM_KERNEL(fc_sm_special) {
    Visit visit;
    ROLLED for (u32 step = 0; step < steps * 4; step++) {
        const u32 key = thread_key(seed, step);
        const int a = abs(whole(key, 0, 12)), b = whole(key, 1, 12) | 1, exponent = whole(key, 2, 5);
        visit.expect(__fsqrt_rn(Fp32Sums::sum(a * a, 2 * exponent)), Fp32Sums::sum(a, exponent));
        visit.expect(__fdiv_rn(Fp32Sums::sum(a * b, exponent), (float)b), Fp32Sums::sum(a, exponent));
        const float x = Fp32Sums::random_sum(mix(key, 3), step % 2);
        visit.fold((u32)__float2int_rn(x * 1e6f)), visit.fold(Half::encode(whole(key, 4, 24), exponent / 2 - 12));
#if __CUDA_ARCH__ >= 800
        FOLD_APPROXIMATE("tanh")
#endif
        FOLD_APPROXIMATE("sin") FOLD_APPROXIMATE("cos") FOLD_APPROXIMATE("lg2") FOLD_APPROXIMATE("rcp")
        FOLD_APPROXIMATE("rsqrt") FOLD_APPROXIMATE("sqrt") FOLD_APPROXIMATE("ex2")
    }
    visit.end(reports);
}

// Each word is read by another warp than the one that wrote it.
SM_KERNEL(fc_sm_shared) {
    extern __shared__ volatile u64 shared[];
    u32 bytes;
    asm("mov.u32 %0, %%dynamic_smem_size;" : "=r"(bytes));
    Visit visit;
    ROLLED for (u32 pass = 0; pass < 2 * steps; pass++) {
        const u64 pattern = word(seed, pass / 2), flip = pass % 2 ? ~0ull : 0;
        ROLLED for (u32 i = threadIdx.x; i < bytes / 8; i += blockDim.x) shared[i] = word(pattern, i) ^ flip;
        __syncthreads();
        ROLLED for (u32 i = threadIdx.x ^ 0xA5; i < bytes / 8; i += blockDim.x)
            visit.mismatches.note_word(i, shared[i] ^ word(pattern, i) ^ flip);
        __syncthreads();
    }
    visit.end_without_a_hash(reports);
}

// Power follows the bits that change, so each instruction has other random operands than the one before it, and all get
// new signs, digits and exponents at every step. The sums are hashed and cleared at every step too, before rounding
// could hide more than their last digits. On an H100, larger tiles and operands that change more often are slower.
SM_KERNEL(fc_sm_load) {
    const int ROWS = 2, COLUMNS = 2, TURNS = (1 << 22) / (8 * ROWS * COLUMNS * 2 * 32 * Load::D * Load::K);
    Visit visit;
    u32 a[ROWS * Load::A], b[COLUMNS * Load::B], change = thread_key(seed, 0);
    UNROLL for (int i = 0; i < ROWS * Load::A; i++) a[i] = mix(change, i) & LOAD_AND | LOAD_OR;
    UNROLL for (int i = 0; i < COLUMNS * Load::B; i++) b[i] = mix(~change, i) & LOAD_AND | LOAD_OR;
    ROLLED for (u32 step = 0; step < steps; step++) {
        float d[ROWS][COLUMNS * Load::D] = {};
        UNROLL for (int turn = 0; turn < TURNS; turn++)
            UNROLL for (int row = 0; row < ROWS; row++)
                UNROLL for (int column = 0; column < COLUMNS; column++)
                    Load::mma(d[row] + column * Load::D, a + row * Load::A, b + column * Load::B);
        UNROLL for (int row = 0; row < ROWS; row++) {
            u32 sum = 0;
            UNROLL for (int i = 0; i < COLUMNS * Load::D; i++) sum += Load::bits(d[row][i]);
            visit.fold(sum);
        }
        change = mix(change, step);
        UNROLL for (int i = 0; i < ROWS * Load::A; i++) a[i] ^= change & LOAD_AND;
        UNROLL for (int i = 0; i < COLUMNS * Load::B; i++) b[i] ^= __funnelshift_l(change, change, 8) & LOAD_AND;
    }
    visit.end(reports);
}
