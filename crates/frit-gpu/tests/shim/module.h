// What a compiled kernel and the stand-in driver know of each other.
#pragma once

// The instructions at which threads wait for others.
enum class Meeting { Barrier, ShuffleXor, MmaInt8By32, MmaInt8By16, MmaHalfBy16 };

struct Host {
  // Returns when the warp or the block has come to this line, with the results in the first registers.
  void (*meet)(Meeting meeting, int line, unsigned* registers);
  // Ends the launch.
  void (*fail)(const char* why);
};

// What the stand-in compiler gives: this, and then a shared library of `size` bytes.
struct Image { long sm, size; };

// The one symbol that a compiled kernel exports, as `module`.
struct Module {
  const char* name;
  unsigned most_threads, pointers;
  unsigned *shared, *shared_end;
  void (*run)(const Host* host, void* const* pointers, unsigned thread, unsigned block);
};
