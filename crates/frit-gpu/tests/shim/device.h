// CUDA C's words, for a host compiler. It includes no system header, because each kernel is compiled with it.
#include "module.h"

#define __global__
#define __launch_bounds__(...)
// Blocks run one at a time, and the driver poisons this section before each.
#define __shared__ static __attribute__((section("shared"), used))
__shared__ unsigned never_empty[1];
extern "C" __attribute__((visibility("hidden"))) unsigned __start_shared[], __stop_shared[];

static const Host* host;
// A kernel reads these before it first waits.
static struct { unsigned x; } threadIdx, blockIdx;

struct uint4 {
  unsigned x, y, z, w;
  uint4(const uint4& from) : x(from.x), y(from.y), z(from.z), w(from.w) {
    if ((unsigned long)&from % 16) host->fail("a load of four words is not aligned to 16 bytes");
  }
};

#define BOTH_WIDTHS(name, ...) extern "C" { float name##f(__VA_ARGS__(float)); double name(__VA_ARGS__(double)); }
#define ONE(type) type
#define TWO(type) type, type
#define THREE(type) type, type, type
BOTH_WIDTHS(floor, ONE) BOTH_WIDTHS(ceil, ONE) BOTH_WIDTHS(rint, ONE) BOTH_WIDTHS(sqrt, ONE)
BOTH_WIDTHS(exp2, ONE) BOTH_WIDTHS(log2, ONE) BOTH_WIDTHS(fmin, TWO) BOTH_WIDTHS(fmax, TWO) BOTH_WIDTHS(fma, THREE)

#define __float_as_uint(value) __builtin_bit_cast(unsigned, (float)(value))
#define __uint_as_float(bits) __builtin_bit_cast(float, (unsigned)(bits))
#define __double_as_longlong(value) __builtin_bit_cast(long long, (double)(value))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))

__attribute__((noinline)) static int __dp4a(int a, int b, int sum) {
  auto product = [=](int shift) { return (signed char)(a >> shift) * (signed char)(b >> shift); };
  return (unsigned)sum + (product(0) + product(8) + product(16) + product(24));
}

static inline float low_half(unsigned word) { return __builtin_bit_cast(_Float16, (unsigned short)word); }

static inline unsigned pack_halves(float low, float high) {
  auto bits = [](float value) { return (unsigned)__builtin_bit_cast(unsigned short, (_Float16)value); };
  return bits(low) | bits(high) << 16;
}

#define __syncthreads() host->meet(Meeting::Barrier, __LINE__, nullptr)

#define __shfl_xor_sync(mask, value, bits) shuffle_xor<mask>(__LINE__, value, bits)
template <unsigned mask> __attribute__((noinline)) static unsigned shuffle_xor(int line, unsigned value, unsigned bits) {
  static_assert(mask == 0xffffffff, "only whole warps are modelled");
  unsigned registers[] = {value, bits};
  host->meet(Meeting::ShuffleXor, line, registers);
  return registers[0];
}

#define mma_m16n8k32_s8(...) mma<int, 6>(Meeting::MmaInt8By32, __LINE__, __VA_ARGS__)
#define mma_m16n8k16_s8(...) mma<int, 3>(Meeting::MmaInt8By16, __LINE__, __VA_ARGS__)
#define mma_m16n8k16_f16(...) mma<float, 6>(Meeting::MmaHalfBy16, __LINE__, __VA_ARGS__)
template <class Sum, int count, class... Words>
__attribute__((noinline)) static void mma(Meeting shape, int line, Sum& c0, Sum& c1, Sum& c2, Sum& c3, Words... a_and_b) {
  static_assert(sizeof...(Words) == count);
  struct { Sum c[4]; unsigned a_and_b[count]; } registers = {{c0, c1, c2, c3}, {a_and_b...}};
  host->meet(shape, line, (unsigned*)&registers);
  c0 = registers.c[0], c1 = registers.c[1], c2 = registers.c[2], c3 = registers.c[3];
}

template <class... Pointers> constexpr unsigned count_of(void (*)(Pointers...)) { return sizeof...(Pointers); }
template <class... Pointers, class... Given> static void apply(void (*kernel)(Pointers...), void* const* rest, Given... given) {
  if constexpr (sizeof...(Given) == sizeof...(Pointers)) kernel((Pointers)given...);
  else apply(kernel, rest + 1, given..., *rest);
}

// The stand-in compiler puts this after the kernel.
#define MODULE(kernel, threads)                                                                \
  static void run(const Host* driver, void* const* pointers, unsigned thread, unsigned block) { \
    host = driver, threadIdx.x = thread, blockIdx.x = block;                                   \
    apply(kernel, pointers);                                                                   \
  }                                                                                            \
  extern "C" __attribute__((visibility("default")))                                            \
  const Module module = {#kernel, threads, count_of(kernel), __start_shared, __stop_shared, run};
