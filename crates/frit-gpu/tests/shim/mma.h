// `mma.sync`, by the formulas in "Matrix Fragments for mma.m16n8k16" and "for mma.m16n8k32" of NVIDIA's PTX manual.
// `i` counts a thread's elements of a matrix, from the low bits of its first register.
#pragma once
#include <cstdint>
#include <cstring>

struct Place { int row, column; };

struct Int8By32 {
  using Element = int8_t;
  using Sum = uint32_t;
  static constexpr int depth = 32;
  static Place a(int group, int member, int i) {
    return {i < 4 || (8 <= i && i < 12) ? group : group + 8, member * 4 + (i & 3) + (i < 8 ? 0 : 16)};
  }
  static Place b(int group, int member, int i) { return {member * 4 + (i & 3) + (i < 4 ? 0 : 16), group}; }
};

struct Int8By16 {
  using Element = int8_t;
  using Sum = uint32_t;
  static constexpr int depth = 16;
  static Place a(int group, int member, int i) { return {i < 4 ? group : group + 8, member * 4 + (i & 3)}; }
  static Place b(int group, int member, int i) { return {member * 4 + i, group}; }
};

struct HalfBy16 {
  using Element = _Float16;
  using Sum = float;
  static constexpr int depth = 16;
  static Place a(int group, int member, int i) {
    return {i < 2 || (4 <= i && i < 6) ? group : group + 8, member * 2 + (i & 1) + (i < 4 ? 0 : 8)};
  }
  static Place b(int group, int member, int i) { return {member * 2 + (i & 1) + (i < 2 ? 0 : 8), group}; }
};

// Adds A times B to C. Each of the 32 lanes has its registers of C, then those of A, then those of B.
template <class Shape> void multiply(unsigned* const* lanes) {
  constexpr int depth = Shape::depth;
  typename Shape::Sum a[16][depth], b[depth][8], product[16][8] = {};
  struct { typename Shape::Sum c[4]; typename Shape::Element a[16 * depth / 32], b[depth * 8 / 32]; } own;
  for (int lane = 0; lane < 32; lane++) {
    memcpy(&own, lanes[lane], sizeof own);
    for (int i = 0; i < 16 * depth / 32; i++) {
      auto [row, column] = Shape::a(lane >> 2, lane % 4, i);
      a[row][column] = own.a[i];
    }
    for (int i = 0; i < depth * 8 / 32; i++) {
      auto [row, column] = Shape::b(lane >> 2, lane % 4, i);
      b[row][column] = own.b[i];
    }
  }
  for (int row = 0; row < 16; row++)
    for (int k = 0; k < depth; k++)
      for (int column = 0; column < 8; column++) product[row][column] += a[row][k] * b[k][column];
  for (int lane = 0; lane < 32; lane++) {
    memcpy(own.c, lanes[lane], sizeof own.c);
    for (int i = 0; i < 4; i++) own.c[i] += product[(lane >> 2) + (i < 2 ? 0 : 8)][lane % 4 * 2 + (i & 1)];
    memcpy(lanes[lane], own.c, sizeof own.c);
  }
}
