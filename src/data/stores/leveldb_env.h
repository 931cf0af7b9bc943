#pragma once

#include <leveldb/env.h>

#include <memory>

namespace doppio {

// LevelDB cannot open a store without locking it and writing to it. In the returned environment it
// reads the files on disk, while all that it locks, writes, renames or removes stays in memory.
// Only the thread that made the environment may write even there, so compactions fail before they
// read much, and LevelDB then tries no more.
std::unique_ptr<leveldb::Env> MakeReadOnlyEnv();

}  // namespace doppio
