// The number formats: how each holds a whole number, and the instructions that multiply in it.

#define UNROLL _Pragma("unroll")
// Short code keeps the driver's compiler quick.
#define ROLLED _Pragma("unroll 1")

FN u32 lane() { return threadIdx.x % 32; }

FN u32 mix(u32 key, u32 i) {
    u32 x = (key + i) * 0x9E3779B1u;
    x ^= x >> 15;
    x *= 0x85EBCA77u;
    return x ^ (x >> 13);
}

// A whole number from -2^bits to 2^bits - 1.
FN int whole(u32 key, u32 i, int bits) { return (int)mix(key, i) >> (31 - bits); }

FN float power_of_two(int exponent) { return __int_as_float((127 + exponent) << 23); }
FN double wide_power_of_two(int exponent) { return __longlong_as_double((long long)(1023 + exponent) << 52); }

// `DIGITS` is the significand's length, and whole numbers are scaled by powers of two from -2^SCALE to 2^SCALE - 1.
// `MIDDLE_AND` and `MIDDLE_OR` bring random bits to within a factor of four of 1, where every digit counts in a sum.
struct Fp32Sums {
    typedef float Sum;
    static FN float sum(int value, int exponent) { return value * power_of_two(exponent); }
    static FN float random_sum(u32 bits, bool middle) { return __int_as_float(middle ? bits & 0x80FFFFFF | 0x3F000000 : bits); }
    static FN u32 bits(float sum) { return __float_as_int(sum); }
};

// The place of each element in the registers of an `mma.m16n8`, from the PTX manual.
template <int PER_REGISTER> struct M16N8 {
    static const int PACKED = PER_REGISTER, K = 8 * PACKED, A = 4, B = 2, D = 4;
    static FN u32 a_row(int reg) { return lane() / 4 + reg % 2 * 8; }
    static FN u32 a_depth(int reg) { return (lane() % 4 + reg / 2 * 4) * PACKED; }
    static FN u32 b_column() { return lane() / 4; }
    static FN u32 b_depth(int reg) { return (lane() % 4 + reg * 4) * PACKED; }
    static FN u32 d_row(int i) { return lane() / 4 + i / 2 * 8; }
    static FN u32 d_column(int i) { return lane() % 4 * 2 + i % 2; }
};

#define MMA_M16N8(name, sum)                                                        \
    static FN void mma(Sum* d, const u32* a, const u32* b) {                        \
        asm volatile(name " {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"  \
                     : sum(d[0]), sum(d[1]), sum(d[2]), sum(d[3])                   \
                     : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1])); \
    }

#define FMA(name)                                                                   \
    static FN u32 fma(u32 a, u32 b, u32 c) {                                        \
        asm volatile(name " %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));           \
        return c;                                                                   \
    }

struct Half : Fp32Sums {
    static const int DIGITS = 11, SCALE = 2;
    static const u32 MIDDLE_AND = 0x87FF87FF, MIDDLE_OR = 0x38003800;
    static FN u32 encode(int value, int exponent) {
        unsigned short half;
        asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(sum(value, exponent)));
        return half;
    }
    FMA("fma.rn.f16x2")
};

struct Byte {
    typedef int Sum;
    static const int DIGITS = 7, SCALE = -1;
    static const u32 MIDDLE_AND = ~0u, MIDDLE_OR = 0;
    static FN u32 encode(int value, int) { return value & 0xFF; }
    static FN int sum(int value, int) { return value; }
    static FN int random_sum(u32 bits, bool) { return bits; }
    static FN u32 bits(int sum) { return sum; }
    FMA("dp4a.s32.s32")
};

#if __CUDA_ARCH__ >= 800

struct Fp16 : Half, M16N8<2> {
    MMA_M16N8("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32", "+f")
};

struct Bf16 : Fp32Sums, M16N8<2> {
    static const int DIGITS = 8, SCALE = 5;
    static const u32 MIDDLE_AND = 0x80FF80FF, MIDDLE_OR = 0x3F003F00;
    static FN u32 encode(int value, int exponent) { return bits(sum(value, exponent)) >> 16; }
    MMA_M16N8("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32", "+f")
    FMA("fma.rn.bf16x2")
};

struct Tf32 : Fp32Sums, M16N8<1> {
    static const int DIGITS = 11, SCALE = 5;
    static const u32 MIDDLE_AND = 0x80FFFFFF, MIDDLE_OR = 0x3F000000;
    static FN u32 encode(int value, int exponent) { return bits(sum(value, exponent)); }
    MMA_M16N8("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", "+f")
    // Only the tensor cores have this format.
    static FN u32 fma(u32, u32, u32) { return 0; }
};

struct Int8 : Byte, M16N8<4> {
    MMA_M16N8("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", "+r")
};

// The load's operands have eight different exponents.
typedef Bf16 Load;
const u32 LOAD_AND = 0x83FF83FF, LOAD_OR = 0x3C003C00;

#else

// Volta's `mma.m8n8k4` makes four products, one in each eight lanes. Here their rows are numbered apart.
struct Fp16 : Half {
    static const int PACKED = 2, K = 4, A = 2, B = 2, D = 8;
    static FN u32 first() { return (lane() & 12) * 2 + lane() / 16 * 4; }
    static FN u32 a_row(int) { return first() + lane() % 4; }
    static FN u32 a_depth(int reg) { return 2 * reg; }
    static FN u32 b_column() { return lane() / 16 * 4 + lane() % 4; }
    static FN u32 b_depth(int reg) { return 2 * reg; }
    static FN u32 d_row(int i) { return first() + (lane() & 1) + (i & 2); }
    static FN u32 d_column(int i) { return (i & 5) + (lane() & 2); }
    static FN void mma(float* d, const u32* a, const u32* b) {
        asm volatile("mma.sync.aligned.m8n8k4.row.col.f32.f16.f16.f32 {%0,%1,%2,%3,%4,%5,%6,%7}, {%8,%9}, {%10,%11}, {%0,%1,%2,%3,%4,%5,%6,%7};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]), "+f"(d[4]), "+f"(d[5]), "+f"(d[6]), "+f"(d[7])
                     : "r"(a[0]), "r"(a[1]), "r"(b[0]), "r"(b[1]));
    }
};

// Volta's tensor cores have no int8, so each lane makes a product of one row and one column.
struct Int8 : Byte {
    static const int PACKED = 4, K = 4, A = 1, B = 1, D = 1;
    static FN u32 a_row(int) { return lane(); }
    static FN u32 a_depth(int) { return 0; }
    static FN u32 b_column() { return lane(); }
    static FN u32 b_depth(int) { return 0; }
    static FN u32 d_row(int) { return lane(); }
    static FN u32 d_column(int) { return lane(); }
    static FN void mma(int* d, const u32* a, const u32* b) { d[0] = fma(a[0], b[0], d[0]); }
};

typedef Fp16 Load;
const u32 LOAD_AND = 0x9FFF9FFF, LOAD_OR = 0x20002000;

#endif
