#pragma once

#include <array>
#include <cstdint>

/// The generator behind `random`: Philox4x32-10, from Salmon et al., "Parallel random numbers: as
/// easy as 1, 2, 3" (2011).
namespace heddle::frontend::philox {

constexpr int rounds = 10;
constexpr std::array<std::uint32_t, 2> multipliers{0xD2511F53, 0xCD9E8D57};
/// What each round adds to the two words of the key.
constexpr std::array<std::uint32_t, 2> increments{0x9E3779B9, 0xBB67AE85};

inline double uniform(std::uint64_t seed, std::uint64_t counter) {
  using Word = std::uint32_t;
  std::array key{Word(seed), Word(seed >> 32)};
  std::array<Word, 4> words{Word(counter >> 2), Word(counter >> 34), 0, 0};
  for (int round = 0; round < rounds; ++round) {
    std::uint64_t a = std::uint64_t{multipliers[0]} * words[0];
    std::uint64_t b = std::uint64_t{multipliers[1]} * words[2];
    words = {Word(b >> 32) ^ words[1] ^ key[0], Word(b), Word(a >> 32) ^ words[3] ^ key[1],
             Word(a)};
    key = {key[0] + increments[0], key[1] + increments[1]};
  }
  return ((words[counter % 4] >> 9) + 0.5) * 0x1p-23;
}

} // namespace heddle::frontend::philox
