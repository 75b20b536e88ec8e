// Passing a file's owner, mode and ACL on to its replacement.
#pragma once

namespace optstep {

// `file` is open, and private to its owner. Nobody else gains a right that they lack to `old`: what
// cannot be copied is narrowed, so that a save need not fail for it.
void copy_permissions(const char *old, int file);

}  // namespace optstep
