#pragma once

#include "api/Json.h"
#include "heddle/heddle.h"

namespace heddle::api {

inline Json reportOf(const Gradient &gradient) {
  return Json::object({{"forward", gradient.forward.name()},
                       {"backward", gradient.backward.name()},
                       {"wrt", Json::arrayOf(gradient.wrt)},
                       {"saved", Json::arrayOf(gradient.saved)},
                       {"reusable", Json::arrayOf(gradient.reusable)},
                       {"source", gradient.source}});
}

} // namespace heddle::api
