// A stand-in for NVIDIA's driver, with one card: SHIM_SM is its architecture, and SHIM_MULTIPROCESSORS its size.
// SHIM_FAULT=graph, mma or shuffle breaks that part of it.
// Work is done as it is queued. A failure stays with its stream, and is reported by the next wait.
#include <dlfcn.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "module.h"

bool is_broken(const char* part) { return getenv("SHIM_FAULT") && !strcmp(getenv("SHIM_FAULT"), part); }

// Says what went wrong, if anything.
std::string run_launch(const Module& module, void* const* pointers, unsigned blocks, unsigned threads);

namespace {

enum Status { OK = 0, INVALID = 1, NO_MEMORY = 2, NO_CONTEXT = 201, WRONG_CARD = 209, NOT_FOUND = 500, FAILED = 719, CAPTURING = 900 };

constexpr size_t MEMORY = 24ul << 30, PAGE = 4096, GUARD = 1 << 20, POISONED = 16 << 20;

struct Launch {
  const Module* module;
  unsigned blocks, threads;
  std::vector<void*> pointers;
};
using Graph = std::vector<Launch>;

struct Stream {
  Graph* capture = nullptr;
  std::string failure;
};

std::mutex lock;
std::map<const char*, size_t> allocations;
size_t held;
thread_local void* context;
thread_local std::string detail;
thread_local long graph_launches, graphs;

int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
int sm() { return setting("SHIM_SM", 90); }
size_t rounded(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

Status refuse(Status status, std::string why) { return detail = why, status; }

bool is_allocated(const void* address, size_t size) {
  std::lock_guard held(lock);
  auto found = allocations.upper_bound((const char*)address);
  return found != allocations.begin() && (--found, (const char*)address + size <= found->first + found->second);
}

void run(Stream& stream, const Launch& launch) {
  for (void* pointer : launch.pointers)
    if (!is_allocated(pointer, 4)) stream.failure = std::string(launch.module->name) + " was given memory that is not allocated";
  if (stream.failure.empty()) stream.failure = run_launch(*launch.module, launch.pointers.data(), launch.blocks, launch.threads);
}

Status copy(void* to, const void* from, size_t size, Stream* stream, bool is_valid) {
  if (!context) return NO_CONTEXT;
  if (stream->capture) return CAPTURING;
  if (!is_valid) return refuse(INVALID, "a copy leaves its allocation");
  return memcpy(to, from, size), OK;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// For tests: how many graphs this thread has launched, and how many it holds.
long shim_graph_launches() { return graph_launches; }
long shim_graphs() { return graphs; }

Status cuGetErrorString(Status status, const char** text) {
  *text = status == NO_MEMORY ? "out of memory" : status == NO_CONTEXT ? "no context is current" : detail.c_str();
  return OK;
}

Status cuInit(unsigned) { return OK; }
Status cuDriverGetVersion(int* version) { return *version = 12080, OK; }
Status cuDeviceGetCount(int* count) { return *count = 1, OK; }
Status cuDeviceGet(int* card, int ordinal) { return *card = ordinal, ordinal ? INVALID : OK; }
Status cuDeviceGetName(char* name, int room, int) { return strncpy(name, "Shim on the host", room), OK; }
Status cuDeviceTotalMem_v2(size_t* size, int) { return *size = MEMORY, OK; }

Status cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 1: return *value = 1024, OK;
    case 8: return *value = 48 << 10, OK;
    case 16: return *value = setting("SHIM_MULTIPROCESSORS", 170), OK;
    case 75: return *value = sm() / 10, OK;
    case 76: return *value = sm() % 10, OK;
    default: return refuse(INVALID, "the shim does not know this attribute");
  }
}

Status cuDevicePrimaryCtxRetain(void** primary, int) { return *primary = &allocations, OK; }
Status cuDevicePrimaryCtxRelease_v2(int) { return OK; }
Status cuCtxSetCurrent(void* current) { return context = current, OK; }

Status cuStreamCreate(Stream** stream, unsigned) { return context ? (*stream = new Stream, OK) : NO_CONTEXT; }
Status cuStreamDestroy_v2(Stream* stream) { return delete stream, OK; }
Status cuStreamSynchronize(Stream* stream) {
  return stream->capture ? CAPTURING : stream->failure.empty() ? OK : refuse(FAILED, stream->failure);
}

// An allocation ends within 16 bytes of memory that faults. A small one is poisoned, and a large one is left untouched.
Status cuMemAlloc_v2(char** address, size_t size) {
  std::lock_guard guard(lock);
  if (!context) return NO_CONTEXT;
  if (size == 0) return refuse(INVALID, "an allocation is empty");
  if (size > MEMORY - held) return NO_MEMORY;
  const size_t pages = rounded(size, PAGE);
  char* base = (char*)mmap(nullptr, pages + GUARD, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (base == MAP_FAILED || mprotect(base, pages, PROT_READ | PROT_WRITE)) return NO_MEMORY;
  if (size <= POISONED) memset(base, 0xff, pages);
  *address = base + pages - rounded(size, 16);
  allocations[*address] = size, held += size;
  return OK;
}

Status cuMemFree_v2(char* address) {
  std::lock_guard guard(lock);
  if (!context) return NO_CONTEXT;
  auto found = allocations.extract(address);
  if (!found) return refuse(INVALID, "this is not an allocation");
  held -= found.mapped();
  return munmap(address - (size_t)address % PAGE, rounded(found.mapped(), PAGE) + GUARD), OK;
}

Status cuMemcpyHtoDAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  return copy(to, from, size, stream, is_allocated(to, size));
}
Status cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  return copy(to, from, size, stream, is_allocated(from, size));
}
Status cuMemcpyDtoDAsync_v2(void* to, const void* from, size_t size, Stream* stream) {
  return copy(to, from, size, stream, is_allocated(to, size) && is_allocated(from, size));
}

// Each load is a copy, which has its own shared memory.
Status cuModuleLoadData(void** library, const char* image) {
  if (!context) return NO_CONTEXT;
  Image head;
  memcpy(&head, image, sizeof head);
  if (head.sm != sm()) return refuse(WRONG_CARD, "an image is for another architecture");
  char path[] = P_tmpdir "/frit-shim-XXXXXX";
  const int file = mkstemp(path);
  *library = write(file, image + sizeof head, head.size) == head.size ? dlopen(path, RTLD_NOW) : nullptr;
  close(file), unlink(path);
  if (!*library) return refuse(INVALID, dlerror() ? "an image does not load" : "an image could not be written");
  const Module& module = *(const Module*)dlsym(*library, "module");
  // One word of it is the header's own.
  if (module.shared_end - module.shared > (12 << 10) + 8) return refuse(INVALID, "a kernel has over 48 KiB of shared memory");
  return OK;
}

Status cuModuleUnload(void* library) { return dlclose(library), OK; }

Status cuModuleGetFunction(const Module** module, void* library, const char* name) {
  *module = (const Module*)dlsym(library, "module");
  return strcmp((*module)->name, name) ? refuse(NOT_FOUND, "the image has no such kernel") : OK;
}

Status cuLaunchKernel(const Module* module, unsigned blocks, unsigned rows, unsigned layers, unsigned threads,
                      unsigned height, unsigned depth, unsigned dynamic, Stream* stream, void*** arguments, void** extra) {
  if (!context) return NO_CONTEXT;
  if (rows != 1 || layers != 1 || height != 1 || depth != 1 || dynamic || extra) return refuse(INVALID, "the shim runs rows only");
  if (!blocks || blocks >> 31 || !threads || threads > std::min(module->most_threads, 1024u)) return refuse(INVALID, "a launch has a wrong size");
  Launch launch{module, blocks, threads, {}};
  for (unsigned at = 0; at < module->pointers; at++) launch.pointers.push_back(*arguments[at]);
  stream->capture ? stream->capture->push_back(launch) : run(*stream, launch);
  return OK;
}

Status cuStreamBeginCapture_v2(Stream* stream, int) { return stream->capture ? CAPTURING : (stream->capture = new Graph, OK); }
Status cuStreamEndCapture(Stream* stream, Graph** graph) { return *graph = stream->capture, stream->capture = nullptr, *graph ? OK : INVALID; }
Status cuGraphInstantiateWithFlags(Graph** instance, Graph* graph, unsigned long long) { return *instance = new Graph(*graph), graphs++, OK; }
Status cuGraphDestroy(Graph* graph) { return delete graph, OK; }
Status cuGraphExecDestroy(Graph* instance) { return delete instance, graphs--, OK; }

Status cuGraphLaunch(Graph* instance, Stream* stream) {
  if (!context) return NO_CONTEXT;
  if (!is_broken("graph"))
    for (const Launch& launch : *instance) run(*stream, launch);
  return graph_launches++, OK;
}
}
