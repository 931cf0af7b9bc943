#pragma once

#include <string>
#include <string_view>

namespace doppio {

// Replaces `path` with `content`, synced to disk. Whatever happens, a reader finds the old file or
// the whole new one. Throws Error.
void WriteFileAtomically(const std::string& path, std::string_view content);

// Creates the folder that `path` will lie in and checks that a file can be made there, so that a
// job learns of a bad output path before it does any work. `where` is the setting that gave the
// path. Throws Error.
void PrepareOutputPath(const std::string& path, const std::string& where);

}  // namespace doppio
