// Runs a launch, a block at a time, with a fiber for each thread. A warp runs as far as it can before the next starts,
// and the order turns round at each barrier and block, so a missing barrier shows as poison or a stale value.
#include <signal.h>
#include <sys/mman.h>

#include <algorithm>
#include <string>

#include "mma.h"
#include "module.h"

bool is_broken(const char* part);

// Saves the stack pointer in `from`, and goes on where `to` was saved. Unlike swapcontext, it makes no system call.
extern "C" void swap_stacks(void** from, void* to);
asm(R"(.text
swap_stacks:
  push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi); mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx
  pop %rax; jmp *%rax)");

namespace {

constexpr unsigned MOST_THREADS = 1024;
// The odd size keeps the stacks' tops out of one set of the cache.
constexpr size_t STACK = (256 << 10) + 320;

struct Thread {
  void* stack;
  // Where it waits, or 0 once it has ended.
  int line;
  Meeting meeting;
  unsigned* registers;
};

struct Launch {
  const Module& module;
  void* const* pointers;
  unsigned size, block = 0, current = 0;
  void* scheduler = nullptr;
  const char* failure = nullptr;
  Thread threads[MOST_THREADS];
};

struct Stacks {
  char* base = (char*)mmap(nullptr, STACK * MOST_THREADS, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ~Stacks() { munmap(base, STACK * MOST_THREADS); }
};

thread_local Stacks stacks;
__attribute__((tls_model("initial-exec"))) thread_local Launch* running;

void meet(Meeting meeting, int line, unsigned* registers) {
  Thread& thread = running->threads[running->current];
  thread.line = line, thread.meeting = meeting, thread.registers = registers;
  swap_stacks(&thread.stack, running->scheduler);
}

void fail(const char* why) {
  running->failure = why;
  meet(Meeting::Barrier, 0, nullptr);
}

void begin() {
  static const Host host = {meet, fail};
  running->module.run(&host, running->pointers, running->current, running->block);
  meet(Meeting::Barrier, 0, nullptr);
}

// Makes a kernel's fault an error of its launch, and leaves any other to the handler that was there.
struct sigaction earlier[NSIG];
void on_fault(int signal) {
  if (running) fail(signal == SIGFPE ? "an integer division has no result" : "an address is outside every buffer");
  sigaction(signal, &earlier[signal], nullptr);
}

__attribute__((constructor)) void catch_faults() {
  struct sigaction action = {};
  action.sa_handler = on_fault, action.sa_flags = SA_NODEFER | SA_ONSTACK;
  for (int signal : {SIGSEGV, SIGFPE}) sigaction(signal, &action, &earlier[signal]);
}

// Whether the threads from `first` to `end` wait at one line. If not, `current` is one that strayed.
bool together(Launch& launch, unsigned first, unsigned end) {
  for (launch.current = first; launch.current < end; launch.current++)
    if (launch.threads[launch.current].line != launch.threads[first].line) return false;
  return true;
}

// Runs a warp until it ends or comes to a barrier, and says what went wrong, if anything.
const char* run_warp(Launch& launch, unsigned first, bool backward) {
  const unsigned count = std::min(32u, launch.size - first);
  for (Thread* warp = launch.threads + first;;) {
    unsigned *lanes[32], values[32];
    for (unsigned turn = 0; turn < count; turn++) {
      const unsigned lane = backward ? count - 1 - turn : turn;
      launch.current = first + lane;
      swap_stacks(&launch.scheduler, warp[lane].stack);
      if (launch.failure) return launch.failure;
      lanes[lane] = warp[lane].registers;
    }
    if (!together(launch, first, first + count)) return "not all of a warp reach a barrier, a shuffle or an mma";
    if (warp->meeting == Meeting::Barrier) return nullptr;
    if (count < 32) return "a shuffle or an mma is in a warp of fewer than 32 threads";
    static const bool skips_shuffles = is_broken("shuffle"), skips_products = is_broken("mma");
    if (warp->meeting == Meeting::ShuffleXor ? skips_shuffles : skips_products) continue;
    switch (warp->meeting) {
      case Meeting::MmaInt8By32: multiply<Int8By32>(lanes); break;
      case Meeting::MmaInt8By16: multiply<Int8By16>(lanes); break;
      case Meeting::MmaHalfBy16: multiply<HalfBy16>(lanes); break;
      default:
        for (unsigned lane = 0; lane < 32; lane++) values[lane] = lanes[(lane ^ lanes[lane][1]) % 32][0];
        for (unsigned lane = 0; lane < 32; lane++) lanes[lane][0] = values[lane];
    }
  }
}

const char* run_block(Launch& launch) {
  // NaN, as a float and as two halves.
  std::fill(launch.module.shared, launch.module.shared_end, 0xffffffff);
  char* top = stacks.base;
  for (unsigned thread = 0; thread < launch.size; thread++) {
    // As swap_stacks would have left it: six registers and where to go, below the gap that a call leaves.
    void** frame = (void**)(top += STACK) - 8;
    frame[6] = (void*)begin;
    launch.threads[thread].stack = frame;
  }
  const unsigned warps = (launch.size + 31) / 32;
  for (bool backward = launch.block % 2;; backward = !backward) {
    for (unsigned turn = 0; turn < warps; turn++)
      if (const char* why = run_warp(launch, 32 * (backward ? warps - 1 - turn : turn), backward)) return why;
    if (!together(launch, 0, launch.size)) return "not all of a block reach a barrier";
    if (launch.threads[0].line == 0) return nullptr;
  }
}

}  // namespace

std::string run_launch(const Module& module, void* const* pointers, unsigned blocks, unsigned threads) {
  Launch launch{module, pointers, threads};
  const char* why = nullptr;
  running = &launch;
  while (launch.block < blocks && !(why = run_block(launch))) launch.block++;
  running = nullptr;
  if (!why) return "";
  return std::string(why) + ", in thread " + std::to_string(launch.current) + " of block " + std::to_string(launch.block) + " of " + module.name;
}
