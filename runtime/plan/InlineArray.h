#pragma once

#include <algorithm>
#include <array>
#include <vector>

namespace heddle::plan {

/// An array of fixed length that allocates only past `Capacity`. Elements start out unset.
template <typename Element, std::size_t Capacity>
class InlineArray {
public:
  explicit InlineArray(std::size_t size) : count(size) {
    if (size > Capacity)
      overflow.resize(size);
    first = size > Capacity ? overflow.data() : local.data();
  }
  InlineArray(const InlineArray &other) : InlineArray(other.count) {
    std::ranges::copy(other, first);
  }
  InlineArray &operator=(const InlineArray &) = delete;

  std::size_t size() const { return count; }
  Element *begin() { return first; }
  Element *end() { return first + count; }
  const Element *begin() const { return first; }
  const Element *end() const { return first + count; }
  Element &operator[](std::size_t index) { return first[index]; }
  const Element &operator[](std::size_t index) const { return first[index]; }

private:
  std::size_t count;
  Element *first;
  std::vector<Element> overflow;
  std::array<Element, Capacity> local;
};

} // namespace heddle::plan
