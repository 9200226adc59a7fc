find_package(CLI11 REQUIRED)
find_package(Threads REQUIRED)

add_executable(heddle-cli Main.cpp CommandLine.cpp Flags.cpp ProgressBar.cpp)
set_target_properties(heddle-cli PROPERTIES OUTPUT_NAME heddle)
target_link_libraries(heddle-cli PRIVATE HeddleSettings Heddle CLI11::CLI11 Threads::Threads)
# CLI11 is slow to optimise, and runs once.
set_source_files_properties(CommandLine.cpp PROPERTIES COMPILE_OPTIONS -O0)
