// Scratch memory for one kernel call.
#pragma once

#include <cstddef>

#include "../common/basics.h"

namespace mlff {

// Hands out uninitialised, cache-line-aligned blocks that last until the workspace is destroyed.
// Take them before a parallel region, where std::bad_alloc can still reach Python.
class Workspace {
 public:
  Workspace() = default;
  Workspace(const Workspace&) = delete;
  Workspace& operator=(const Workspace&) = delete;
  ~Workspace();

  template <class T>
  MLFF_INLINE T* take(Index count) {
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  // The most bytes that any workspace has handed out since the last call. Profilers cannot see
  // them.
  static Index take_peak();

 private:
  void* take_bytes(std::size_t size);

  std::size_t used_ = 0, total_ = 0;  // of the arena; with the overflow
  void* overflow_ = nullptr;  // blocks too large for the arena; each starts with a link to the next
};

// Prepares memory that is about to be written, and may not have been touched yet: faulting it in
// 4 KB at a time can cost as much as computing what goes into it. Its values stay as they are.
void expect_fresh(void* data, Index size);

}  // namespace mlff
