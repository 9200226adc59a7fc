#pragma once

#include <atomic>
#include <utility>

namespace heddle::api {

/// A list that only grows, so that readers need no lock. Writers take turns by a lock of their own.
template <typename Element>
class GrowingList {
public:
  GrowingList() = default;
  GrowingList(const GrowingList &) = delete;
  ~GrowingList() {
    for (Node *node = newest; node;)
      delete std::exchange(node, node->older);
  }

  template <typename... Parts>
  Element &add(Parts &&...parts) {
    auto *node = new Node{{std::forward<Parts>(parts)...}, newest};
    newest.store(node, std::memory_order_release);
    return node->element;
  }

  /// The newest element that passes, or null.
  template <typename Test>
  Element *find(const Test &passes) const {
    for (Node *node = newest.load(std::memory_order_acquire); node; node = node->older)
      if (passes(node->element))
        return &node->element;
    return nullptr;
  }

private:
  struct Node {
    Element element;
    Node *older;
  };
  std::atomic<Node *> newest = nullptr;
};

} // namespace heddle::api
