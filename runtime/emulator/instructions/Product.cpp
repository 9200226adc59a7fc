#include "runtime/emulator/instructions/Product.h"

#include <charconv>
#include <cmath>

namespace heddle::emulator {
namespace {

constexpr int largestN = 256;

std::optional<ProductShape> parseShape(std::string_view text) {
  ProductShape shape{};
  const char *at = text.data(), *end = at + text.size();
  for (auto [size, next] : {std::pair(&shape.m, 'n'), {&shape.n, 'k'}, {&shape.k, '\0'}}) {
    at = std::from_chars(at, end, *size).ptr;
    if (*size <= 0 || (at == end ? '\0' : *at) != next)
      return std::nullopt;
    at += at != end;
  }
  return shape;
}

/// The column of the dense A at which a stored element belongs.
int denseColumn(const ProductForm &form, const Warp &warp, int row, int stored) {
  int unitBits = form.a.bits >= 16 ? 16 : 8;
  int bit = stored * form.a.bits, unit = bit / unitBits, run = unit / 2;
  int lanesPerRowPair = form.storedK() * form.a.bits / unitBits / 8;
  bool isWide = unitBits == 16;
  int lane =
      row % 8 * 4 + form.selector * lanesPerRowPair + (isWide ? run / 4 : run / 8 * 2 + row / 8);
  Word nibble = warp[form.metadata][lane] >> 4 * (isWide ? row / 8 * 4 + run % 4 : run % 8) & 15;
  if (form.a.bits == 32 ? nibble != 0b0100 && nibble != 0b1110 : nibble % 4 == nibble / 4)
    fault(illegalUse, "lane ", lane, " holds the invalid sparse metadata ", Hex{nibble});
  int place = static_cast<int>(nibble >> unit % 2 * 2 & 3);
  return ((run * 4 + place) * unitBits + bit % unitBits) / form.a.bits;
}

/// The elements of the types with 8 bits or fewer are few enough to look up.
const std::array<float, 256> &valuesOf(const FloatFormat *format) {
  auto tabulate = [](const FloatFormat &of) {
    std::array<float, 256> values;
    for (size_t bits = 0; bits < values.size(); ++bits)
      values[bits] = static_cast<float>(of.decode(bits));
    return values;
  };
  static const auto e4m3 = tabulate(e4m3Format), e5m2 = tabulate(e5m2Format);
  return format == &e4m3Format ? e4m3 : e5m2;
}

template <typename Real>
void multiplyRow(const ProductForm &form, const Warp &warp, int row, const Real *a, const Real *b,
                 Real *__restrict sums) {
  int n = form.shape.n, count = form.storedK();
  std::fill_n(sums, n, 0);
  for (int k = 0; k < count; ++k) {
    Real factor = a[row * count + k];
    const Real *from = b + (form.isSparse ? denseColumn(form, warp, row, k) : k) * n;
    if (form.countsDifferences)
      for (int j = 0; j < n; ++j)
        sums[j] += factor != from[j];
    else
      for (int j = 0; j < n; j += 8)
        for (int i = j; i < j + 8; ++i)
          sums[i] += factor * from[i];
  }
}

template <typename Real>
Word accumulate(const ProductForm &form, Word addend, Real first, Real second) {
  Type type = form.result;
  if (type.format == &f16Format)
    return f16Format.encode(type.value(addend) + first) |
           f16Format.encode(type.value(addend >> 16) + second) << 16;
  if (type.isFloat())
    return type.format->encode(type.value(addend) + first);
  __int128 sum = type.integer(addend) + static_cast<int>(first);
  return form.saturates ? type.saturate(sum) : static_cast<Word>(sum);
}

} // namespace

ProductForm::ProductForm(Decoder &d)
    : isSparse(d.takeOneOf({"sp", "sp::ordered_metadata"}) >= 0), saturates(d.take("satfinite")) {
  d.expect("sync");
  d.expect("aligned");
  std::optional<ProductShape> parsed = parseShape(d.takePrefixed("m"));
  if (!parsed || parsed->n % 8 || parsed->n > largestN || parsed->k > 256)
    d.reject("the shape is missing or unknown");
  shape = *parsed;
  result = d.takeType();
  a = d.takeType();
  b = d.takeType();
  if (a.bits == 1) {
    countsDifferences = d.expectOneOf({"and", "xor"});
    d.expect("popc");
  }
  bool isResultKnown = result.bits == std::max(a.bits, 32) || result.format == &f16Format;
  if (a.bits != b.bits || (a.bits > 8 && a.format != b.format) || a.format == &f32Format ||
      a.isFloat() != result.isFloat() || !isResultKnown ||
      (isSparse && (a.bits < 8 || a.bits == 64)))
    d.reject("there is no product of these types");
  if (a.isFloat() && a.bits == 8)
    d.needs(89);
}

void ProductForm::takeMetadata(Decoder &d) {
  if (!isSparse)
    return;
  metadata = d.source();
  int64_t chosen = d.immediate();
  if (chosen < 0 || chosen * storedK() * a.bits >= (a.bits >= 16 ? 512 : 256))
    d.reject("the sparsity selector is out of range");
  selector = static_cast<int>(chosen);
}

template <typename Real>
void unpack(Type type, Word word, int bits, Real *to, int stride) {
  for (int shift = 0; shift < bits; shift += type.bits, to += stride) {
    if (type.format == &bf16Format)
      *to = std::bit_cast<float>(static_cast<uint32_t>(word >> shift << 16));
    else if (type.isFloat() && type.bits == 8)
      *to = valuesOf(type.format)[word >> shift & 0xff];
    else
      *to = static_cast<Real>(type.value(word >> shift));
  }
}

template <typename Real>
void gatherA(const ProductForm &form, const Warp &warp, const std::vector<Slot> &fragment,
             Real *a) {
  int bits = std::max(form.a.bits, 32), perRegister = bits / form.a.bits;
  for (int r = 0; r < static_cast<int>(fragment.size()); ++r)
    for (int lane = 0; lane < warpSize; ++lane)
      unpack(form.a, warp[fragment[r]][lane], bits,
             a + (lane / 4 + r % 2 * 8) * form.storedK() + (r / 2 * 4 + lane % 4) * perRegister, 1);
}

template <typename Real>
void multiply(const ProductForm &form, Warp &warp, const Real *a, const Real *b, Real scale,
              const std::vector<Slot> *addend, const std::vector<Slot> &result) {
  // Sums of the narrow integers stay below 2^24, so floats hold them exactly.
  std::array<Real, 16 * largestN> sums;
  int n = form.shape.n;
  for (int row = 0; row < form.rowsPerWarp(); ++row)
    multiplyRow(form, warp, row, a, b, &sums[row * n]);

  int perRegister = form.result.bits == 16 ? 2 : 1;
  for (size_t r = 0; r < result.size(); ++r) {
    int j = static_cast<int>(r) * perRegister;
    const Real *corner = &sums[j / 2 % 2 * 8 * n + j / 4 * 8 + j % 2];
    const Word *from = addend ? warp[(*addend)[r]] : nullptr;
    Word *to = warp[result[r]];
    for (int lane = 0; lane < warpSize; ++lane) {
      const Real *sum = corner + lane / 4 * n + lane % 4 * 2;
      Word old = from ? from[lane] : 0;
      if (form.result.format == &f32Format)
        to[lane] = std::bit_cast<uint32_t>(
            static_cast<float>(std::bit_cast<float>(static_cast<uint32_t>(old)) + scale * *sum));
      else
        to[lane] = accumulate(form, old, scale * *sum, scale * sum[perRegister - 1]);
    }
  }
}

template void unpack(Type, Word, int, float *, int);
template void unpack(Type, Word, int, double *, int);
template void gatherA(const ProductForm &, const Warp &, const std::vector<Slot> &, float *);
template void gatherA(const ProductForm &, const Warp &, const std::vector<Slot> &, double *);
template void multiply(const ProductForm &, Warp &, const float *, const float *, float,
                       const std::vector<Slot> *, const std::vector<Slot> &);
template void multiply(const ProductForm &, Warp &, const double *, const double *, double,
                       const std::vector<Slot> *, const std::vector<Slot> &);

} // namespace heddle::emulator
