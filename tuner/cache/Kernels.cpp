#include "tuner/cache/Kernels.h"

#include "runtime/plan/Manifest.h"

#include <algorithm>

namespace heddle::tuner {
namespace {

/// 64-bit FNV-1a. It finds rows and damage; a key is always compared in full.
std::int64_t hashOf(std::initializer_list<std::string_view> parts) {
  std::uint64_t hash = 0xcbf29ce484222325;
  for (std::string_view part : parts)
    for (unsigned char byte : part)
      hash = (hash ^ byte) * 0x100000001b3;
  return static_cast<std::int64_t>(hash);
}

struct StoredKernel {
  std::int64_t id, lastUsed, checksum;
  std::string configuration, plan, image;

  bool isIntact() const { return checksum == hashOf({configuration, plan, image}); }
};

std::vector<StoredKernel> selectByKey(Database &database, const std::string &key) {
  Rows rows = database.query("SELECT id, last_used, checksum, configuration, plan, image"
                             " FROM kernels WHERE key_hash = ? AND key = ? ORDER BY id DESC",
                             hashOf({key}), key);
  std::vector<StoredKernel> kernels;
  while (rows.next())
    kernels.push_back({rows.integer(0), rows.integer(1), rows.integer(2), rows.text(3),
                       rows.text(4), rows.text(5)});
  return kernels;
}

/// A condition on something that the call leaves open counts as broken.
bool serves(const plan::Plan &plan, const plan::Bindings &call) {
  auto holds = [&](const plan::Expr &condition) {
    return condition.substitute(call).constant().value_or(0) != 0;
  };
  for (const auto &[name, value] : plan.fixed)
    if (!holds(plan::equal(plan::Expr::variable(name), value)))
      return false;
  for (const plan::Variant &variant : plan.variants)
    if (std::ranges::all_of(variant.guards, holds))
      return std::ranges::all_of(variant.preferences, holds);
  return false;
}

} // namespace

std::optional<KernelRow> selectKernel(Database &database, const compiler::Request &request,
                                      const Toolchain &toolchain) {
  plan::Bindings call = request.fixed;
  call.insert(request.example.begin(), request.example.end());
  for (StoredKernel &stored : selectByKey(database, kernelKeyOf(request, toolchain))) {
    if (!stored.isIntact())
      continue;
    plan::Plan plan = plan::readManifest(stored.plan);
    if (!serves(plan, call))
      continue;
    // Its diagnostics quote the source, whose comments and spacing may have changed.
    plan.signature = request.program.signature;
    return KernelRow{stored.id,
                     stored.lastUsed,
                     {std::move(plan), std::move(stored.image), std::move(stored.configuration)}};
  }
  return std::nullopt;
}

void insertKernel(Database &database, const compiler::Request &request, const Toolchain &toolchain,
                  const Binary &binary, std::int64_t now) {
  std::string key = kernelKeyOf(request, toolchain), plan = plan::writeManifest(binary.plan);
  for (const StoredKernel &stored : selectByKey(database, key))
    if (stored.plan == plan || !stored.isIntact())
      database.change("DELETE FROM kernels WHERE id = ?", stored.id);
  database.change("INSERT INTO kernels VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", hashOf({key}),
                  hashOf({binary.configuration, plan, binary.image}),
                  key.size() + plan.size() + binary.image.size(), now, toolchain.compiler,
                  toolchain.assembler, key, binary.configuration, plan, Blob{binary.image});
}

std::int64_t evictKernels(Database &database, std::int64_t limitBytes) {
  return database.change(
      "DELETE FROM kernels WHERE id IN (SELECT id FROM"
      " (SELECT id, sum(bytes) OVER (ORDER BY last_used DESC, id DESC) AS total FROM kernels)"
      " WHERE total > ?)",
      limitBytes);
}

} // namespace heddle::tuner
