#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "world/environment.h"

// The secret of a job whose launcher has no private channel to pass one through. It lies in a file
// of the user's own, which rank 0 makes and which the user's other hosts share or get a copy of.
namespace doppio {

// 256 random bits, as hexadecimal digits.
std::string DrawKey();

// doppio/job.key in the XDG config folder. Throws Error if the user has no such folder.
std::filesystem::path KeyFilePath(const Environment& environment);

// The file's first line, or nothing if the file is absent or empty. Throws Error if it cannot be
// read, is open to other users, or holds no key.
std::optional<std::string> ReadKeyFile(const std::filesystem::path& path);

// Like ReadKeyFile, but it first makes the file if there is none. Several processes may do so at
// once.
std::string ReadOrMakeKeyFile(const std::filesystem::path& path);

}  // namespace doppio
