#include "base/module.h"

#include <dlfcn.h>
#include <fmt/core.h>
#include <glog/logging.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"

namespace doppio {
namespace {

std::filesystem::path ModuleFolder() {
  if (const char* folder = std::getenv("DOPPIO_MODULE_DIR"); folder != nullptr && *folder != '\0') {
    return folder;
  }
  Dl_info library{};
  CHECK_NE(dladdr(reinterpret_cast<void*>(&ModuleFolder), &library), 0);
  return std::filesystem::path(library.dli_fname).parent_path();
}

std::string ModulePath(const std::string& name) {
  return ModuleFolder() / fmt::format("libdoppio_{}.so", name);
}

}  // namespace

bool HasModule(const std::string& name) {
  std::error_code ignored;
  return std::filesystem::exists(ModulePath(name), ignored);
}

void* LoadModuleSymbol(const std::string& name, const char* symbol) {
  const std::string path = ModulePath(name);
  if (!HasModule(name)) {
    throw Error("", fmt::format("this build has no {} module ({})", name, path),
                "build where CMake finds the CUDA toolkit, cuDNN 9 and NCCL");
  }
  void* module = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = module != nullptr ? dlsym(module, symbol) : nullptr;
  if (address == nullptr) {
    throw Error("", fmt::format("the {} module does not load: {}", name, dlerror()),
                "install that library, or add its folder to LD_LIBRARY_PATH");
  }
  return address;
}

}  // namespace doppio
