#include "runtime/io/Files.h"
#include "runtime/plan/Message.h"
#include "runtime/tensor/Sparse.h"
#include "runtime/tensor/TensorFile.h"
#include "tests/runtime/Refuses.h"
#include "tests/runtime/ScratchFolder.h"

#include <cmath>
#include <csignal>
#include <thread>

#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>

namespace heddle::runtime {
namespace {

using namespace std::string_literals;
using Values = std::vector<double>;

HostTensor make(DType type, const Shape &shape, const Values &values) {
  HostTensor tensor(type, shape);
  for (std::size_t i = 0; i < values.size(); ++i)
    tensor.set(i, values[i]);
  return tensor;
}

std::string textOf(const HostTensor &tensor) {
  return {reinterpret_cast<const char *>(tensor.bytes().data()), tensor.bytes().size()};
}

std::string littleEndian(std::uint64_t value, int bytes) {
  return {reinterpret_cast<const char *>(&value), static_cast<std::size_t>(bytes)};
}

std::string npy(const std::string &descr, const std::string &shape, const std::string &data,
                const std::string &order = "False", char version = 1) {
  std::string header =
      concat("{'descr': ", descr, ", 'fortran_order': ", order, ", 'shape': ", shape, ", }\n");
  return "\x93NUMPY"s + version + '\0' + littleEndian(header.size(), version == 1 ? 2 : 4) +
         header + data;
}

std::string safetensors(const std::string &header, const std::string &data) {
  return littleEndian(header.size(), 8) + header + data;
}

std::string entry(const char *type, const char *shape, const char *offsets) {
  return concat(R"({"dtype":")", type, R"(","shape":)", shape, R"(,"data_offsets":)", offsets, "}");
}

void writeTensor(const std::string &location, const HostTensor &tensor, bool isSparse = false) {
  TensorOutputs files;
  files.claim("W", location);
  isSparse ? files.putSparse("W", tensor) : files.put("W", tensor);
  files.commit();
}

TEST(HostTensor, PacksEachRowFromAByte) {
  EXPECT_EQ(textOf(make(DType::i4, {2, 3}, {1, -2, 3, -8, 7, 2})), "\xe1\x03\x78\x02");
  EXPECT_EQ(textOf(make(DType::b1, {2, 9}, {1, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1})), "\x09\x01\x02\0"s);
  HostTensor source = make(DType::i16, {2, 3}, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(HostTensor::copyOf({&source.bytes()[4], DType::i16, {3, 2}, {-1, 3}}),
            make(DType::i16, {3, 2}, {3, 6, 2, 5, 1, 4}));
  EXPECT_REFUSED(HostTensor(DType::f32, {1 << 30, 1 << 20}), "not enough memory");
  EXPECT_REFUSED(HostTensor(DType::f32, {1 << 30, 1 << 30, 1 << 30}), "too large");
}

TEST(HostTensor, RoundsRealsAndRefusesMisfits) {
  auto convert = [](double value, DType type) {
    return make(DType::f64, {2, 2}, {0, 0, value}).convertedTo(type, "x").getReal(2);
  };
  EXPECT_EQ(convert(257, DType::bf16), 256);
  EXPECT_EQ(convert(-8, DType::i4), -8);
  EXPECT_REFUSED(convert(300, DType::i8), "x[1, 0] is 300, which does not fit i8 (-128 to 127)");
  EXPECT_REFUSED(convert(0.25, DType::i32), "0.25");
  EXPECT_REFUSED(convert(NAN, DType::i32), "nan");
  EXPECT_REFUSED(convert(0x1p63, DType::i64), "does not fit");
  EXPECT_REFUSED(convert(2, DType::boolean), "does not fit");
}

TEST(HostTensor, RandomValuesFollowTheSeed) {
  HostTensor tensor = HostTensor::random(DType::f32, {4001}, 1);
  EXPECT_EQ(tensor, HostTensor::random(DType::f32, {4001}, 1));
  EXPECT_NE(tensor, HostTensor::random(DType::f32, {4001}, 2));
  double squares = 0;
  for (int i = 0; i < 4001; ++i)
    squares += tensor.getReal(i) * tensor.getReal(i);
  EXPECT_NEAR(squares / 4001, 1, 0.1);
}

TEST(Sparse, HasTheDocumentedLayout) {
  HostTensor dense = make(DType::i8, {1, 15}, {0, 1, 0, 2, 3, 4, 0, 0, 0, 0, 0, 5});
  std::string stored =
      "\1\2\3\4\0\5"s + std::string(122, '\0') + "\x4d\x4c" + std::string(30, 0x44);
  EXPECT_EQ(textOf(compressSparse(dense, "W")), stored);
  EXPECT_EQ(expandSparse(std::as_bytes(std::span(stored)), DType::i8, {1, 15}), dense);
  stored[128] = 0x47;
  EXPECT_REFUSED(expandSparse(std::as_bytes(std::span(stored)), DType::i8, {1, 15}), "damaged");
}

TEST(Sparse, PrunesAndComesBack) {
  HostTensor dense = make(DType::f16, {2, 7}, {1, -3, 2, 2, -0.0, 1, 1, 0, 0, 0, 0, 5, 4, NAN});
  EXPECT_REFUSED(compressSparse(dense, "W"), "'W' is not 2:4 sparse: row 0 has 4 non-zeros in "
                                             "columns 0 to 3");
  EXPECT_EQ(pruneSparse(dense), 3);
  EXPECT_EQ(dense, make(DType::f16, {2, 7}, {0, -3, 2, 0, -0.0, 1, 1, 0, 0, 0, 0, 5, 0, NAN}));

  for (DType type : {DType::f32, DType::bf16, DType::i8, DType::i4})
    for (std::int64_t columns : {0, 1, 6, 256, 257}) {
      HostTensor tensor = HostTensor::random(type, {2, 3, columns}, 0);
      pruneSparse(tensor);
      HostTensor compressed = compressSparse(tensor, "W");
      EXPECT_EQ(compressed.shape().back(), plan::rowBytesOf({"W", type, {columns}, false, true}));
      EXPECT_EQ(expandSparse(compressed.bytes(), type, tensor.shape()), tensor);
    }
}

class TensorFile : public testing::Test {
protected:
  HostTensor read(const std::string &content, const std::string &name = "") const {
    writeFile(folder / "t.safetensors", content);
    return readTensor(folder / "t.safetensors" + name);
  }

  ScratchFolder folder;
};

TEST_F(TensorFile, ReadsWhatOthersWrite) {
  const std::pair<std::string, HostTensor> cases[] = {
      {npy("'>i2'", "(2,)", "\1\2\xff\xfe"), make(DType::i16, {2}, {258, -2})},
      {npy("'>f4'", "()", "\x3f\xc0\0\0"s, "False", 3), make(DType::f32, {}, {1.5})},
      {npy("'|u1'", "(2L, 3L)", "\1\2\3\4\5\6", "True", 2),
       make(DType::u8, {2, 3}, {1, 3, 5, 2, 4, 6})},
      {npy("\"<u2\"", "(1,)", "\xff\xff"), make(DType::i32, {1}, {65535})},
      {npy("'<u8'", "(1,)", littleEndian(1ULL << 63, 8)), make(DType::f64, {1}, {0x1p63})},
      {npy("'|b1'", "(2,)", "\0\7"s), make(DType::boolean, {2}, {0, 1})},
      {npy("'<f8'", "(0, 5)", "", "True"), make(DType::f64, {0, 5}, {})},
      {npy("[('heddle-sparse-1 i8 3', '|u1')]", "(160,)",
           "\6\7" + std::string(126, '\0') + '\x49' + std::string(31, 0x44)),
       make(DType::i8, {3}, {0, 6, 7})},
      {safetensors(R"({"__metadata__":{"format":"pt"},"w":)" + entry("BF16", "[1]", "[0,2]") + "} ",
                   "\xc0\x3f"),
       make(DType::bf16, {1}, {1.5})},
  };
  for (const auto &[content, expected] : cases)
    EXPECT_EQ(read(content), expected) << content;
}

TEST_F(TensorFile, TheDeclaredTypeSettlesRawBytes) {
  auto readAs = [&](DType type, const std::string &content) {
    writeFile(folder / "t.npy", content);
    return readTensor(folder / "t.npy", type);
  };
  // The bytes that ml_dtypes writes for 1 and -2.
  std::string bf16 = npy("'<V2'", "(2,)", "\x80\x3f\0\xc0"s),
              e4m3 = npy("'<V1'", "(2,)", "\x38\xc0"), e5m2 = npy("'<f1'", "(2,)", "\x3c\xc0"),
              i4 = npy("'<V1'", "(2,)", "\x01\x0e");
  EXPECT_EQ(readAs(DType::bf16, bf16), make(DType::bf16, {2}, {1, -2}));
  EXPECT_EQ(readAs(DType::e4m3, e4m3), make(DType::e4m3, {2}, {1, -2}));
  EXPECT_EQ(readAs(DType::f32, e5m2), make(DType::e5m2, {2}, {1, -2}));
  EXPECT_EQ(readAs(DType::i4, i4), make(DType::i4, {2}, {1, -2}));
  EXPECT_EQ(readAs(DType::u4, i4), make(DType::u4, {2}, {1, 14}));
  EXPECT_EQ(readAs(DType::e5m2, npy("'|V1'", "()", "\xc0")), make(DType::e5m2, {}, {-2}));
  EXPECT_EQ(readAs(DType::i4, npy("'|V1'", "(2, 3)", "\1\2\3\4\5\xfe", "True")),
            make(DType::i4, {2, 3}, {1, 3, 5, 2, 4, -2}));
  EXPECT_REFUSED(readAs(DType::f16, bf16), "declared as bf16, not f16");
  EXPECT_REFUSED(readAs(DType::bf16, e4m3), "not bf16");
  EXPECT_REFUSED(readAs(DType::e5m2, e4m3), "not e5m2");
  EXPECT_REFUSED(readAs(DType::i4, e4m3), "number 0 is no i4");
}

TEST_F(TensorFile, AFileThatAppearsDuringTheWorkIsKept) {
  TensorOutputs files;
  for (const char *name : {"a.npy", "b.npy"}) {
    files.claim(name, folder / name);
    files.put(name, HostTensor());
  }
  writeFile(folder / "b.npy", "notes");
  EXPECT_REFUSED(files.commit(), "another kind");
  EXPECT_EQ(readFile(folder / "b.npy"), "notes");
  EXPECT_EQ(folder.fileCount(), 1);
}

TEST_F(TensorFile, AKilledWriterBlocksNobodyAndItsDraftGoes) {
  pid_t child = ::fork();
  if (child == 0) {
    NewFile file{Destination(folder / "y.npy")};
    file.write("half");
    ::_exit(0);
  }
  ::waitpid(child, nullptr, 0);
  ASSERT_EQ(folder.fileCount(), 1);
  writeTensor(folder / "y.npy", make(DType::i8, {}, {7}));
  EXPECT_EQ(readTensor(folder / "y.npy"), make(DType::i8, {}, {7}));
  EXPECT_EQ(folder.fileCount(), 1);
}

TEST_F(TensorFile, ParallelWritersKeepEachOthersTensors) {
  constexpr int writers = 8, rounds = 4;
  std::vector<std::jthread> threads(writers);
  for (int i = 0; i < writers; ++i)
    threads[i] = std::jthread([&, i] {
      for (int id = i * rounds; id < (i + 1) * rounds; ++id) {
        // Half of them name the two files in the other order.
        TensorOutputs files;
        files.claim(i % 2 ? "a" : "b", folder / concat("p.npz:t", id));
        files.claim(i % 2 ? "b" : "a", folder / concat("p.safetensors:t", id));
        for (const char *name : {"a", "b"})
          files.put(name, make(DType::i32, {}, {1.0 * id}));
        files.commit();
      }
    });
  threads.clear();
  for (int id = 0; id < writers * rounds; ++id)
    for (const char *file : {"p.npz:t", "p.safetensors:t"})
      EXPECT_EQ(readTensor(folder / concat(file, id)).getReal(0), id);
  EXPECT_EQ(folder.fileCount(), 2);
}

TEST_F(TensorFile, RefusesFilesThatLie) {
  auto one = [](const std::string &fields) {
    return safetensors("{\"w\":" + fields + "}", "1234");
  };
  const std::pair<std::string, const char *> cases[] = {
      {"", "empty"},
      {"1,2,3\n", "neither a .npy"},
      {"PK\3\4....", "zip archive"},
      {npy("'<f4'", "(1000000000000,)", "1234"),
       "needs 4000000000000 bytes of data, and there are 4"},
      {npy("'<f4'", "(4294967296, 4294967296)", ""), "too large"},
      {npy("'<f4'", "(0, 4294967296, 4294967296)", ""), "too large"},
      {npy("'<f4'", "(-1,)", ""), "expected a size"},
      {npy("'<f4'", "(1,1,1,1,1,1,1,1,1)", "1234"), "9 dimensions"},
      {npy("'<f2'", "(1,)", "1234"), "more data"},
      {npy("'|O'", "(1,)", ""), "pickled"},
      {npy("'|V2'", "(1,)", "12"), "bfloat16"},
      {npy("[('a', '<f4'), ('b', '<f4')]", "(0,)", ""), "records"},
      {npy("'<f4'", "()", "1234", "False", 4), "version 4"},
      {npy("[('heddle-sparse-2 i8 3', '|u1')]", "(0,)", ""), "newer Heddle"},
      {npy("[('heddle-sparse-1 i8 2000000000', '|u1')]", "(1,)", "1"), "not 1"},
      {"\x93NUMPY\2\0\xff\xff\xff\xff"s, "limit"},
      {littleEndian(1ULL << 60, 8), "limit"},
      {safetensors(std::string(100000, '['), ""), "nested"},
      {safetensors("[]", ""), "damaged"},
      {one(entry("F32", "[2]", "[0,4]")), "wrong for F32[2]"},
      {one(entry("F32", "[2]", "[0,8]")), "cut short"},
      {one(entry("F32", "[1.5]", "[0,4]")), "1.5"},
      {one(entry("F32", "[1]", "[4,0]")), "no range"},
      {one(entry("C64", "[0]", "[0,0]")), "'C64'"},
      {one(entry("U8", "[3]", "[0,3]") + ",\"v\":" + entry("U8", "[2]", "[2,4]")), "overlap"},
      {one(entry("U8", "[2]", "[0,2]") + ",\"v\":" + entry("U8", "[2]", "[2,4]")), "one of: v, w"},
  };
  for (const auto &[content, words] : cases)
    EXPECT_REFUSED(read(content), words);
  for (const std::string &whole : {npy("'<f4'", "()", "1234"), one(entry("F32", "[]", "[0,4]"))})
    for (std::size_t length = 0; length < whole.size(); ++length)
      EXPECT_REFUSED(read(whole.substr(0, length)), "cannot read '" + folder / "t.safetensors");
  EXPECT_REFUSED(read(one(entry("F32", "[]", "[0,4]")), ":x"), "no tensor 'x', only: w");
  EXPECT_REFUSED(readTensor(folder / ""), "directory");
}

TEST_F(TensorFile, EveryTypeComesBackAndNoTensorIsLost) {
  for (bool hasWritten : {false, true})
    for (int i = 0; i <= static_cast<int>(DType::b1); ++i) {
      auto type = static_cast<DType>(i);
      HostTensor tensor = HostTensor::random(type, {3, 5}, i);
      for (const std::string &name :
           {concat(i, ".npy"), concat("all.safetensors:a \"", i), concat("all.npz:é/", i)}) {
        if (hasWritten)
          EXPECT_EQ(readTensor(folder / name).convertedTo(type, "t"), tensor) << name;
        else
          writeTensor(folder / name, tensor);
      }
    }
  EXPECT_EQ(readTensor(folder / "4.npy").type(), DType::f32);

  HostTensor dense = make(DType::bf16, {2, 5}, {0, 1, 2, 0, 3});
  for (const char *name : {"sparse.npy", "sparse.npz", "sparse.safetensors"}) {
    writeTensor(folder / name, dense, /*isSparse=*/true);
    EXPECT_EQ(readTensor(folder / name), dense);
  }
  writeTensor(folder / "sparse.safetensors", dense);
  EXPECT_EQ(readTensor(folder / "sparse.safetensors:W"), dense);
}

TEST_F(TensorFile, ReadsFromAPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(::pipe(ends.data()), 0);
  writeFile(concat("/dev/fd/", ends[1]), npy("'|i1'", "(2,)", "\1\2"));
  ::close(ends[1]);
  EXPECT_EQ(readTensor(concat("/dev/fd/", ends[0])), make(DType::i8, {2}, {1, 2}));
  ::close(ends[0]);
}

TEST_F(TensorFile, AFailedWriteKeepsTheOldFile) {
  std::string old = npy("'|i1'", "()", "1");
  writeFile(folder / "y.npy", old);
  ::chmod((folder / "y.npy").c_str(), 0600);
  std::filesystem::create_symlink("y.npy", folder / "link.npy");

  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  rlimit small{1000, before.rlim_max};
  std::signal(SIGXFSZ, SIG_IGN);
  ::setrlimit(RLIMIT_FSIZE, &small);
  auto refused = refuses([&] { writeTensor(folder / "link.npy", HostTensor(DType::f32, {999})); },
                         "link.npy': File too large");
  ::setrlimit(RLIMIT_FSIZE, &before);
  EXPECT_TRUE(refused);
  EXPECT_EQ(readFile(folder / "y.npy"), old);
  EXPECT_EQ(folder.fileCount(), 2);

  writeFile(folder / "link.npy", "new");
  EXPECT_EQ(readFile(folder / "y.npy"), "new");
  EXPECT_EQ(std::filesystem::status(folder / "y.npy").permissions(), std::filesystem::perms{0600});
  EXPECT_REFUSED(writeFile(folder / "no/such", ""), "No such file");
  EXPECT_REFUSED(readFile(folder / "y.npy", 2), "limit of 2 bytes");
}

} // namespace
} // namespace heddle::runtime
