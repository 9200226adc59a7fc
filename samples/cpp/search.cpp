// Searches a FASTA file of proteins for those most like each query, by Smith-Waterman with
// BLOSUM62. It prints the ten best of each: the query, the subject, the subject's length and the
// score.
//
//     heddle-sample-search QUERIES.fasta DATABASE.fasta [SAMPLES_FOLDER]

#include <heddle/heddle.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstring>
#include <fstream>
#include <numeric>
#include <sstream>

namespace {

using heddle::DType;

struct Scores {
  std::string letters;
  std::vector<std::int8_t> table;
};

struct Sequence {
  std::string name;
  /// Positions in `Scores::letters`.
  std::vector<std::uint8_t> letters;
};

/// Lines may end as on Unix, Windows or the old Mac OS.
std::vector<std::string> readLines(const std::string &path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<std::string> lines;
  for (std::string line; std::getline(file, line);) {
    std::istringstream parts(line.empty() ? "\r" : line);
    for (std::string part; std::getline(parts, part, '\r');)
      lines.push_back(part);
  }
  if (!file.eof())
    throw std::runtime_error("cannot read " + path + ": " + std::strerror(errno));
  return lines;
}

Scores readScores(const std::string &path) {
  Scores scores;
  for (const std::string &line : readLines(path)) {
    std::istringstream row(line);
    char letter = 0;
    if (!(row >> letter) || letter == '#' || line.starts_with(' '))
      continue;
    scores.letters += letter;
    for (int score = 0; row >> score;)
      scores.table.push_back(static_cast<std::int8_t>(score));
  }
  if (scores.table.size() != scores.letters.size() * scores.letters.size() ||
      scores.letters.find('X') == std::string::npos)
    throw std::runtime_error(path + " is no square table of scores with a row for X");
  return scores;
}

/// Case, spaces, position numbers and alignment gaps mean nothing. Rare amino acids count as X.
void appendLetters(std::string_view line, const std::string &alphabet, Sequence &sequence) {
  for (unsigned char letter : line) {
    std::size_t found = alphabet.find(static_cast<char>(std::toupper(letter)));
    if (found != std::string::npos || std::isalpha(letter))
      sequence.letters.push_back(found == std::string::npos ? alphabet.find('X') : found);
    else if (!std::isspace(letter) && !std::isdigit(letter) && letter != '-' && letter != '.')
      throw std::runtime_error((std::isprint(letter) ? std::string{'\'', char(letter), '\''}
                                                     : "the byte " + std::to_string(letter)) +
                               " is no amino acid");
  }
}

void readLine(std::string_view line, const std::string &alphabet, std::vector<Sequence> &read) {
  // Files that were joined have a byte-order mark at the start of each.
  if (line.starts_with("\xEF\xBB\xBF"))
    line.remove_prefix(3);
  if (line.starts_with("\x1F\x8B"))
    throw std::runtime_error("the file is compressed; unpack it with gunzip");
  if (line.starts_with("\xFF\xFE") || line.starts_with("\xFE\xFF") ||
      line.find('\0') != std::string::npos)
    throw std::runtime_error("the file is UTF-16 or binary; save it as plain UTF-8 text");
  line.remove_prefix(std::min(line.find_first_not_of(" \t"), line.size()));
  if (line.empty() || line.starts_with(';') || line.starts_with('#'))
    return;
  if (line.starts_with('>'))
    std::istringstream(std::string(line.substr(1))) >> read.emplace_back().name;
  else if (read.empty())
    throw std::runtime_error("a FASTA file starts with a line such as '>name'");
  else
    appendLetters(line, alphabet, read.back());
}

std::vector<Sequence> readFasta(const std::string &path, const std::string &alphabet) {
  std::vector<Sequence> read;
  int number = 0;
  for (const std::string &line : readLines(path))
    try {
      ++number;
      readLine(line, alphabet, read);
    } catch (const std::runtime_error &error) {
      throw std::runtime_error(path + ":" + std::to_string(number) + ": " + error.what());
    }
  if (read.empty())
    throw std::runtime_error(path + " holds no sequence");
  return read;
}

/// Sequences on the device, each padded to the longest.
struct Batch {
  std::int64_t count, width;
  heddle::Buffer letters, lengths;
};

/// `database` has the longest first. A batch ends where padding would double its size.
std::vector<Batch> upload(std::span<const Sequence> database, heddle::Device device) {
  constexpr std::size_t shortest = 1024;
  std::vector<Batch> batches;
  while (!database.empty()) {
    std::size_t width = database.front().letters.size();
    std::vector<std::uint8_t> letters;
    std::vector<std::int32_t> lengths;
    for (const Sequence &sequence : database) {
      if (width > shortest && 2 * sequence.letters.size() < width)
        break;
      letters.insert(letters.end(), sequence.letters.begin(), sequence.letters.end());
      lengths.push_back(static_cast<std::int32_t>(sequence.letters.size()));
      letters.resize(lengths.size() * width);
    }
    batches.push_back({std::ssize(lengths), static_cast<std::int64_t>(width),
                       heddle::Buffer(letters, device), heddle::Buffer(lengths, device)});
    database = database.subspan(lengths.size());
  }
  return batches;
}

void printBest(const Sequence &query, std::span<const Sequence> database,
               const std::vector<std::int32_t> &best) {
  constexpr std::size_t mostHits = 10;
  std::vector<std::size_t> order(database.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t n) { return std::pair(-best[n], n); });
  order.resize(std::min(order.size(), mostHits));
  for (std::size_t n : order)
    std::printf("%s\t%s\t%zu\t%d\n", query.name.c_str(), database[n].name.c_str(),
                database[n].letters.size(), best[n]);
}

void run(const std::string &queryPath, const std::string &databasePath, const std::string &folder) {
  Scores scores = readScores(folder + "/blosum62.txt");
  std::vector<Sequence> queries = readFasta(queryPath, scores.letters);
  std::vector<Sequence> database = readFasta(databasePath, scores.letters);
  std::ranges::sort(database, {}, [](const Sequence &each) {
    return std::pair(-std::ssize(each.letters), std::string_view(each.name));
  });

  heddle::Device device = heddle::hasGpu() ? heddle::Device::gpu : heddle::Device::emulator;
  if (device == heddle::Device::emulator)
    std::fprintf(stderr, "There is no GPU, so this runs on the emulator, which is slow.\n");
  auto align = heddle::Kernel::fromFile(folder + "/smith_waterman.hd", {.device = device});
  std::vector<Batch> batches = upload(database, device);
  heddle::Buffer table(scores.table, device);
  std::int64_t alphabet = std::ssize(scores.letters);

  for (const Sequence &query : queries) {
    heddle::Buffer letters(query.letters, device);
    std::vector<std::int32_t> best;
    for (const Batch &batch : batches) {
      using View = heddle::TensorView;
      heddle::Buffer result(batch.lengths.size(), device);
      align({View{letters.data(), DType::u8, {std::ssize(query.letters)}},
             View{batch.letters.data(), DType::u8, {batch.count, batch.width}},
             View{batch.lengths.data(), DType::i32, {batch.count}},
             View{table.data(), DType::i8, {alphabet, alphabet}}},
            {View{result.data(), DType::i32, {batch.count}}});
      std::ranges::copy(result.read<std::int32_t>(), std::back_inserter(best));
    }
    printBest(query, database, best);
  }
}

} // namespace

int main(int argc, char **argv) {
  if (argc < 3 || argc > 4) {
    std::fprintf(stderr, "usage: %s QUERIES.fasta DATABASE.fasta [SAMPLES_FOLDER]\n", argv[0]);
    return 2;
  }
  try {
    run(argv[1], argv[2], argc > 3 ? argv[3] : "samples");
  } catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
