/// write-header MANIFEST HEADER

#include "runtime/io/Files.h"
#include "runtime/plan/CHeader.h"
#include "runtime/plan/Manifest.h"

int main(int count, char **paths) {
  using namespace heddle;
  if (count != 3)
    return 2;
  plan::Plan plan = plan::readManifest(runtime::readFile(paths[1]));
  runtime::writeFile(
      paths[2], plan::writeCHeader({{plan, "", "8 bytes."}}, {{"/* file", "*/ #error\n?\?/"}}));
}
