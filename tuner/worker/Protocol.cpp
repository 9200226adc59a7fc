#include "tuner/worker/Protocol.h"

#include "runtime/plan/Message.h"

#include <sys/socket.h>

namespace heddle::tuner {
namespace {

/// Repeats `move(offset, count)` until it has moved `size` bytes.
bool moveAll(std::size_t size, const auto &move) {
  for (std::size_t done = 0; done < size;) {
    ssize_t moved = move(done, size - done);
    if (moved == 0 || (moved < 0 && errno != EINTR))
      return false;
    done += std::max<ssize_t>(moved, 0);
  }
  return true;
}

bool sendAll(int socket, const void *data, std::size_t size) {
  return moveAll(size, [&](std::size_t offset, std::size_t count) {
    return ::send(socket, static_cast<const char *>(data) + offset, count, MSG_NOSIGNAL);
  });
}

bool receiveAll(int socket, void *data, std::size_t size) {
  return moveAll(size, [&](std::size_t offset, std::size_t count) {
    return ::recv(socket, static_cast<char *>(data) + offset, count, 0);
  });
}

} // namespace

bool Packet::send(int socket) const {
  std::size_t size = bytes.size();
  return sendAll(socket, &size, sizeof size) && sendAll(socket, bytes.data(), size);
}

std::optional<Packet> Packet::receive(int socket) {
  std::size_t size = 0;
  if (!receiveAll(socket, &size, sizeof size))
    return std::nullopt;
  Packet packet;
  packet.bytes.resize(size);
  if (!receiveAll(socket, packet.bytes.data(), size))
    return std::nullopt;
  return packet;
}

void Packet::requireBytes(std::size_t count) const {
  if (count > bytes.size() - position)
    fail("heddle-worker and the library are not of one version");
}

} // namespace heddle::tuner
