#include "workspace.h"

#include <sys/mman.h>

#include <atomic>
#include <cstdlib>
#include <memory>
#include <new>

namespace mlff {
namespace {

constexpr Index kCacheLine = 64, kHugePage = 2 << 20;
// Each calling thread keeps its arena, so that a training step takes no page faults for scratch.
// Only the part that was used is ever resident.
constexpr Index kArenaSize = 32 << 20;

std::atomic<Index> peak = 0;

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] Index size) {
#ifdef MADV_HUGEPAGE
  const Index address = reinterpret_cast<Index>(data);
  const Index first = round_up(address, kHugePage), last = (address + size) / kHugePage * kHugePage;
  if (last > first) madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);
#endif
}

char* allocate(Index size) {
  size = round_up(size, kHugePage);
  void* data = std::aligned_alloc(kHugePage, size);
  if (!data) throw std::bad_alloc();
  prefer_huge_pages(data, size);
  return static_cast<char*>(data);
}

}  // namespace

void* Workspace::take_bytes(std::size_t size) {
  thread_local const std::unique_ptr<char, void (*)(void*)> arena(allocate(kArenaSize), std::free);
  size = round_up(size, kCacheLine);
  total_ += size;
  if (used_ + size <= kArenaSize) {
    used_ += size;
    return arena.get() + used_ - size;
  }
  char* block = allocate(size + kCacheLine);
  *reinterpret_cast<void**>(block) = overflow_;
  overflow_ = block;
  return block + kCacheLine;
}

Index Workspace::take_peak() { return peak.exchange(0); }

Workspace::~Workspace() {
  if (Index(total_) > peak) peak = total_;
  while (void* block = overflow_) {
    overflow_ = *static_cast<void**>(block);
    std::free(block);
  }
}

void expect_fresh(void* data, Index size) {
  if (size < 8 << 20) return;  // malloc mostly reuses such blocks
  prefer_huge_pages(data, size);
  // This thread freed the last call's pages, and Linux hands those back to the same core. Another
  // would get cold ones, which in a virtual machine the host has to supply. Only past this size is
  // it worth sharing the work of clearing them.
  if (size > 32 << 20) return;
  volatile char* const bytes = static_cast<char*>(data);
  for (Index at = 0; at < size; at += kHugePage) __atomic_fetch_or(bytes + at, 0, __ATOMIC_RELAXED);
}

}  // namespace mlff
