#pragma once

#include <filesystem>
#include <string>

namespace doppio {

// The folder that holds the main library.
std::filesystem::path LibraryFolder();

// The address of `symbol` in the module libdoppio_NAME.so, which stays loaded for good. What needs
// NVIDIA's libraries lives in modules, so that the program starts without them. They lie beside
// the main library, or in the folder that DOPPIO_MODULE_DIR names. Throws Error.
void* LoadModuleSymbol(const std::string& name, const char* symbol);

// Returns the address of `symbol` in a module that every build has. Such a module always lies
// beside the main library. Throws Error.
void* LoadCpuModuleSymbol(const std::string& name, const char* symbol);

// Whether a GPU module's file is there.
bool HasModule(const std::string& name);

}  // namespace doppio
