// The library's globals, LLVM's among them, are never destroyed. When a process exits, its other
// threads may still be compiling, and a search's own threads often are. The linker sends the
// library's registrations of destructors here.

// NOLINTNEXTLINE(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" int __wrap___cxa_atexit(void (*)(void *), void *, void *) { return 0; }
