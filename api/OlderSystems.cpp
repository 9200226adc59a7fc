// The library must load with glibc 2.34 and the libstdc++ of GCC 11. The archives that it is linked
// from call four functions that are newer, or have newer versions; the linker sends those here.

#include <condition_variable>
#include <cstdint>
#include <random>
#include <span>

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming)
extern "C" {

asm(".symver olderHypot, hypot@GLIBC_2.2.5");
double olderHypot(double, double);
double __wrap_hypot(double x, double y) { return olderHypot(x, y); }

asm(".symver olderWait, _ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE@GLIBCXX_3.4.11");
void olderWait(std::condition_variable *, std::unique_lock<std::mutex> &);
void __wrap__ZNSt18condition_variable4waitERSt11unique_lockISt5mutexE(
    std::condition_variable *condition, std::unique_lock<std::mutex> &lock) {
  olderWait(condition, lock);
}

std::uint32_t __wrap_arc4random() { return std::random_device()(); }

void __wrap_arc4random_buf(unsigned char *bytes, std::size_t count) {
  std::random_device random;
  for (unsigned char &byte : std::span(bytes, count))
    byte = random();
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
