# Writes OUTPUT, a source file whose `buildId` is a hash of the files in the list SOURCES.

foreach(source IN LISTS SOURCES)
  file(SHA256 ${source} hash)
  string(APPEND hashes ${hash})
endforeach()
string(SHA256 hash "${hashes}")
string(SUBSTRING ${hash} 0 16 hash)
file(WRITE ${OUTPUT} "#include <string_view>
namespace heddle::compiler {
std::string_view buildId() { return \"${hash}\"; }
}
")
