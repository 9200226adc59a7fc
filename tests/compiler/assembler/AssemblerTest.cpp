#include "compiler/assembler/Assembler.h"
#include "runtime/io/Files.h"
#include "tests/runtime/Refuses.h"
#include "tests/runtime/ScratchFolder.h"

#include <sys/stat.h>

namespace heddle::compiler {
namespace {

constexpr std::string_view ptx = R"(.version 8.0
.target sm_80
.address_size 64
.visible .entry indexed(.param .u64 at) {
  .local .align 4 .b8 table[400];
  .reg .b64 %a, %b;
  .reg .b32 %r;
  ld.param.u64 %a, [at];
  mov.u64 %b, table;
  add.u64 %b, %b, %a;
  ld.local.u32 %r, [%b];
  st.global.u32 [%a], %r;
  ret;
}
)";

TEST(Assembler, GivesACubinAndItsResources) {
  std::optional<Assembler> assembler = Assembler::find();
  ASSERT_TRUE(assembler) << "./dev installs ptxas";
  EXPECT_GE(std::stoi(assembler->version()), 12);
  Assembly assembly = assembler->assemble(ptx, "sm_80");
  EXPECT_TRUE(assembly.cubin.starts_with("\177ELF"));
  EXPECT_EQ(assembly.cubin, assembler->assemble(ptx, "sm_80").cubin);
  ASSERT_TRUE(assembly.find("indexed"));
  EXPECT_GT(assembly.find("indexed")->registers, 0);
  EXPECT_EQ(assembly.find("indexed")->stackBytes, 400);

  EXPECT_REFUSED(assembler->assemble(std::string(ptx) + "nonsense", "sm_80"), "nonsense");
  EXPECT_REFUSED(assembler->assemble(ptx, "sm_80; echo"), "'sm_80; echo'");
  EXPECT_REFUSED(assembler->assemble(".version 99.0\n.target sm_80\n", "sm_80"),
                 "too old for PTX 99.0");
}

TEST(Assembler, TellsEntriesApartInTheLog) {
  auto entries = parseAssemblerLog(R"(
ptxas info    : (C7510) Potential Performance Loss: serialized in function 'k_2'
ptxas info    : Compiling entry function 'k' for 'sm_90a'
    0 bytes stack frame, 0 bytes spill stores, 0 bytes spill loads
ptxas info    : Used 40 registers, used 1 barriers
ptxas info    : Compiling entry function 'k_2' for 'sm_90a'
    24 bytes stack frame, 20 bytes spill stores, 36 bytes spill loads
ptxas info    : Used 168 registers, used 16 barriers, 24 bytes cumulative stack size
)");
  ASSERT_EQ(entries.size(), 2U);
  auto numbers = [](const EntryResources &e) {
    return std::vector{e.registers, e.stackBytes, e.spillStoreBytes, e.spillLoadBytes,
                       static_cast<int>(e.performanceNotes.size())};
  };
  EXPECT_EQ(numbers(entries[0]), std::vector({40, 0, 0, 0, 0}));
  EXPECT_EQ(numbers(entries[1]), std::vector({168, 24, 20, 36, 1}));
}

TEST(Assembler, OutlivesABrokenProgram) {
  ScratchFolder folder;
  auto fake = [&](const std::string &script) {
    runtime::writeFile(folder / "pt xas", "#!/bin/sh\n" + script);
    ::chmod((folder / "pt xas").c_str(), 0700);
    return Assembler(folder / "pt xas");
  };
  EXPECT_THROW(fake("sleep 600").assemble(ptx, "sm_80", std::chrono::milliseconds(50)),
               AssemblerTimeout);
  EXPECT_REFUSED(fake("kill -9 $$").assemble(ptx, "sm_80"), "killed by signal 9");
  EXPECT_REFUSED(fake("true").assemble(ptx, "sm_80"), "wrote no cubin");
  EXPECT_REFUSED(Assembler(folder / "absent").version(), "cannot run");

  std::string path = std::getenv("PATH");
  runtime::writeFile(folder / "ptxas", "#!/bin/sh\necho 'release 12.2, V12.2.140'");
  ::chmod((folder / "ptxas").c_str(), 0700);
  ::setenv("PATH", (folder / "").c_str(), 1);
  EXPECT_TRUE(
      Assembler::find([](const Assembler &one) { return one.release() == std::pair(12, 2); }));
  EXPECT_FALSE(Assembler::find([](const Assembler &) { return false; }));
  ::setenv("PATH", path.c_str(), 1);

  ::setenv("HEDDLE_PTXAS", "none", 1);
  EXPECT_FALSE(Assembler::find());
  ::setenv("HEDDLE_PTXAS", (folder / "absent").c_str(), 1);
  EXPECT_REFUSED(Assembler::find(), "HEDDLE_PTXAS is");
  ::unsetenv("HEDDLE_PTXAS");
}

} // namespace
} // namespace heddle::compiler
