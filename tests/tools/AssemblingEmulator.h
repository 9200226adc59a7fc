#pragma once

#include "runtime/emulator/Emulator.h"

#include <string>

inline std::string &textOf(CUlinkState link) { return *reinterpret_cast<std::string *>(link); }

/// The emulator with a linker, whose cubin is the PTX itself.
inline heddle::runtime::Driver assemblingEmulator() {
  heddle::runtime::Driver driver = heddle::runtime::emulatorDriver();
  driver.cuLinkCreate = [](unsigned, CUjit_option *, void **, CUlinkState *link) {
    *link = reinterpret_cast<CUlinkState>(new std::string);
    return CUDA_SUCCESS;
  };
  driver.cuLinkAddData = [](CUlinkState link, CUjitInputType, void *ptx, std::size_t, const char *,
                            unsigned, CUjit_option *, void **) {
    textOf(link) = static_cast<const char *>(ptx);
    return CUDA_SUCCESS;
  };
  driver.cuLinkComplete = [](CUlinkState link, void **cubin, std::size_t *size) {
    *cubin = textOf(link).data();
    *size = textOf(link).size();
    return CUDA_SUCCESS;
  };
  driver.cuLinkDestroy = [](CUlinkState link) {
    delete &textOf(link);
    return CUDA_SUCCESS;
  };
  return driver;
}
