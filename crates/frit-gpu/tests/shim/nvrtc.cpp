// A stand-in for NVRTC, whose machine code is a shared library for the host. `build` defines FOLDER, which has the
// headers, and HASH, which changes with them. HASH poses as the minor version, so frit's own cache keeps the kernels.
// A library serves every architecture, so each is kept in FOLDER too.
#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "module.h"

namespace {

enum Status { OK = 0, INVALID_OPTION = 5, COMPILATION = 6 };

constexpr int ARCHITECTURES[] = {75, 80, 89, 90, 120};
// Like NVRTC, it fuses multiplications with additions.
constexpr char COMPILE[] = "g++ -std=c++20 -O1 -fexpensive-optimizations -ffp-contract=fast -march=native -fno-math-errno "
                           "-fno-strict-aliasing -fno-exceptions -fvisibility=hidden -fPIC -pipe -shared -nostdlib -s "
                           "-include '" FOLDER "/device.h' kernel.cpp -o kernel.so -l:libm.so.6 -lgcc >log 2>&1";

struct Program { std::string source, log, image; };

thread_local long compilations;

std::string contents(const std::string& path) { return (std::ostringstream() << std::ifstream(path).rdbuf()).str(); }

// Makes the shared library `path`, which appears whole or not at all.
bool compile(Program& program, const std::string& ending, const std::string& path) {
  char folder[] = FOLDER "/building-XXXXXX";
  if (!mkdtemp(folder)) return false;
  const std::string in = folder;
  std::ofstream(in + "/kernel.cpp") << program.source << ending;
  const bool is_made = !system(("cd '" + in + "' && " + COMPILE).c_str()) && !rename((in + "/kernel.so").c_str(), path.c_str());
  program.log = contents(in + "/log");
  std::filesystem::remove_all(in);
  return is_made;
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

// For tests: how often this thread has compiled.
long shim_compilations() { return compilations; }

Status nvrtcVersion(int* major, int* minor) { return *major = 12, *minor = HASH, OK; }
Status nvrtcGetNumSupportedArchs(int* count) { return *count = std::size(ARCHITECTURES), OK; }
Status nvrtcGetSupportedArchs(int* all) { return memcpy(all, ARCHITECTURES, sizeof ARCHITECTURES), OK; }

Status nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char**, const char**) {
  return *program = new Program{source, "", ""}, OK;
}
Status nvrtcDestroyProgram(Program** program) { return delete *program, OK; }

Status nvrtcCompileProgram(Program* program, int count, const char** options) {
  int sm = 0, threads = 0;
  for (int at = 0; at < count; at++) sscanf(options[at], "--gpu-architecture=sm_%d", &sm);
  if (!sm) return INVALID_OPTION;
  char name[256];
  const char* head = strstr(program->source.c_str(), "__launch_bounds__");
  if (!head || sscanf(head, "__launch_bounds__(%d%*[^)]) %255[^(]", &threads, name) != 2) return COMPILATION;
  if (sm < 80 && strstr(head, "mma_m16n8k")) return program->log = "mma.sync needs sm_80", COMPILATION;

  const std::string path = FOLDER "/kernels/" + std::to_string(std::hash<std::string>()(program->source) ^ HASH);
  const std::string ending = "MODULE(" + std::string(name) + ", " + std::to_string(threads) + ")\n";
  if (!std::filesystem::exists(path) && !compile(*program, ending, path)) return COMPILATION;
  const std::string library = contents(path);
  const Image image = {sm, std::ssize(library)};
  program->image = std::string((const char*)&image, sizeof image) + library;
  return compilations++, OK;
}

Status nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, OK; }
Status nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), OK; }
Status nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->image.size(), OK; }
Status nvrtcGetCUBIN(Program* program, char* image) { return program->image.copy(image, std::string::npos), OK; }
}
