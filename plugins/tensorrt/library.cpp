// The two ways in. TensorRT's loadLibrary asks for the creators. A plain dlopen, as trtexec
// --staticPlugins, Triton and Polygraphy do it, asks for nothing, so the library registers itself.
#include <dlfcn.h>
#include <execinfo.h>

#include <cstdio>
#include <string_view>

#include "tensorrt/adapters.h"

namespace trtsurgeon {
namespace {

#define SPELL(value) #value
#define SPELL_VALUE_OF(macro) SPELL(macro)

// Read from the file by `doctor`, since loading the library would load TensorRT too.
[[gnu::used]] char const kCuda[] = "trtsurgeon-cuda:" SPELL_VALUE_OF(CUDART_VERSION);
[[gnu::used]] char const kArchitectures[] = "trtsurgeon-architectures:" TRTSURGEON_ARCHITECTURES;

struct Runtime {
  char const* soname;
  bool legacy;       // takes IPluginV2 creators
  int registerSlot;  // of IPluginRegistry::registerCreator, which moves between releases
  bool builds;
};

constexpr Runtime kRuntimes[] = {
    {"libnvinfer.so.11", false, 8, true},       {"libnvinfer.so.10", false, 12, true},
    {"libnvinfer.so.8", true, 0, true},         {"libtensorrt_rtx.so.1", false, 8, true},
    {"libnvinfer_lean.so.11", false, 8, false}, {"libnvinfer_lean.so.10", false, 12, false},
};

// Whether loadLibrary is at work. It refuses a library whose creators are registered already.
bool calledByTensorRt() {
  void* frames[32];
  for (void* const frame : std::span(frames, backtrace(frames, std::size(frames)))) {
    Dl_info info;
    if (!dladdr(frame, &info) || !info.dli_fname) continue;
    std::string_view name = info.dli_fname;
    name.remove_prefix(name.rfind('/') + 1);
    if (name.starts_with("libnvinfer") || name.starts_with("libtensorrt_rtx")) return true;
  }
  return false;
}

// Whether this code belongs to a TensorRT, and to one after 8.
bool isInLaterTensorRt(void const* code) {
  Dl_info info;
  void* const handle =
      dladdr(code, &info) ? dlopen(info.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  if (!handle) return false;
  auto const version = reinterpret_cast<int32_t (*)()>(dlsym(handle, "getInferLibVersion"));
  bool const isLater = version && version() >= 9000;
  dlclose(handle);
  return isLater;
}

void registerWith(Runtime const& runtime, void* handle) {
  auto const getRegistry = reinterpret_cast<void* (*)()>(dlsym(handle, "getPluginRegistry"));
  void* const registry = getRegistry ? getRegistry() : nullptr;
  if (!registry) return;
  using Register = bool (*)(void* registry, void* creator, char const* pluginNamespace);
  Register const add = (*static_cast<Register**>(registry))[runtime.registerSlot];
  auto const addAll = [&](auto creators) {
    for (auto* const creator : creators) add(registry, creator, "");
  };
  runtime.legacy ? addAll(creatorsV2()) : addAll(creatorsV3());
}

void registerEverywhere() {
  bool anyLoaded = false;
  for (Runtime const& runtime : kRuntimes) {
    if (void* handle = dlopen(runtime.soname, RTLD_LAZY | RTLD_NOLOAD)) {
      registerWith(runtime, handle);
      anyLoaded = true;
    }
  }
  if (anyLoaded) return;
  // LD_PRELOAD and Polygraphy open us before TensorRT. Our run path covers pip's folders too.
  for (Runtime const& runtime : kRuntimes) {
    if (!runtime.builds) continue;
    if (void* handle = dlopen(runtime.soname, RTLD_LAZY)) registerWith(runtime, handle);
  }
}

// TensorRT-RTX's parser aborts on a plugin node unless it can open this name, which its wheel
// lacks. The alias that we install beside this library stands in.
void provideRtxAlias(bool mayBeEmbedded) {
  if (!dlopen("libtensorrt_rtx.so.1", RTLD_LAZY | RTLD_NOLOAD)) return;
  // A copy out of an engine has no alias beside it, and nothing to parse.
  if (dlopen("libtensorrt_rtx.so", RTLD_LAZY) || mayBeEmbedded) return;
  std::fprintf(stderr, "trtsurgeon: %s\n", dlerror());
}

template <class Creator>
Creator* const* handOver(std::span<Creator* const> creators, int32_t& count) {
  count = static_cast<int32_t>(creators.size());
  return creators.data();
}

// CMakeLists.txt links this file last, so every op has entered the catalog by now.
struct OnLoad {
  OnLoad() noexcept {
    try {
      bool const byTensorRt = calledByTensorRt();
      if (!byTensorRt) registerEverywhere();
      provideRtxAlias(byTensorRt);
    } catch (std::exception const& error) {
      std::fprintf(stderr, "trtsurgeon: cannot register the plugins: %s\n", error.what());
    }
  }
} const onLoad;

}  // namespace
}  // namespace trtsurgeon

#define EXPORT extern "C" __attribute__((visibility("default")))

EXPORT void setLoggerFinder(void*) noexcept {}

EXPORT trtsurgeon::abi::v3::Creator* const* getCreators(int32_t& count) noexcept {
  return trtsurgeon::handOver(trtsurgeon::creatorsV3(), count);
}

// What TensorRT 8.6's loadLibrary asks for. 10.0 and 10.1 ask for it besides getCreators, and would
// read these creators in another layout, so they get an empty list.
EXPORT trtsurgeon::abi::v2::Creator* const* getPluginCreators(int32_t& count) noexcept {
  auto const creators = trtsurgeon::creatorsV2();
  bool const isLater = trtsurgeon::isInLaterTensorRt(__builtin_return_address(0));
  return trtsurgeon::handOver(isLater ? creators.first(0) : creators, count);
}
