#include "runtime/launch/Call.h"
#include "tests/runtime/Refuses.h"

namespace heddle::runtime {
namespace {

using plan::Expr;

/// kernel f(x: tf32[N + 2, K], q: u4[N, K], step: i32 = 2, a: f16) -> (y: f32[N // step, BINS])
const CallLayout &layout() {
  auto e = Expr::parse;
  static const CallLayout arranged(
      {"f",
       {{"x", DType::tf32, {e("N + 2"), e("K")}},
        {"q", DType::u4, {e("N"), e("K")}},
        {.name = "step", .type = DType::i32, .defaultValue = std::int64_t{2}},
        {"a", DType::f16},
        {"y", DType::f32, {e("N // step"), e("BINS")}, true}},
       {"N", "K", "BINS"},
       {{e("BINS <= 2 * K"), "too many bins"}}});
  return arranged;
}

constexpr unsigned long long address = 256;

Call started() {
  Call call(layout());
  call.setTensor(0, {address, DType::f32, {9, 5}});
  call.setValue("a", 1.0001);
  call.setValue("BINS", 3.0);
  return call;
}

TEST(Call, SettlesSizesScalarsAndStrides) {
  Call call = started();
  call.setTensor(1, {address, DType::u8, {7, 3}, {16, 1}});
  call.finish();
  EXPECT_EQ(call.shapeOf(1), Dims(7, 5));
  EXPECT_EQ(call.shapeOf(4), Dims(3, 3));
  EXPECT_EQ(call.bytesOf(1), 21);
  EXPECT_EQ(call.reals().at("a"), 1.0);
  plan::Bindings expected = {{"N", 7},         {"K", 5},           {"BINS", 3},
                             {"step", 2},      {"x.address", 256}, {"x.stride0", 5},
                             {"x.stride1", 1}, {"q.address", 256}, {"q.stride0", 16},
                             {"q.stride1", 1}, {"y.stride0", 3},   {"y.stride1", 1}};
  EXPECT_EQ(call.bindings(), expected);
}

TEST(Call, LeavesWhatIsUnknownToRunTime) {
  Call call(layout());
  call.setValue("K", std::int64_t{4});
  EXPECT_EQ(Call(call).finishPartly(), plan::Bindings({{"K", 4}}));
  call.setValue("BINS", std::int64_t{9});
  EXPECT_REFUSED(call.finishPartly(), "too many bins\nnote: in this call BINS is 9 as given");
}

TEST(Call, RefusalsNameTheArgument) {
  const std::tuple<std::size_t, TensorView, const char *> tensors[] = {
      {1, {address, DType::u4, {8, 5}}, "of 'q' is 8, but u4[N, K] makes it 7 (N is 7 from 'x')"},
      {1, {address, DType::u8, {7, 5}}, "'q' has 5 bytes in a row, but u4[N, K] needs 3"},
      {1, {address, DType::i8, {7, 5}}, "'q' has the type i8"},
      {1, {address, DType::u4, {35}}, "'q' has rank 1"},
      {1, {address, DType::u4, {7, 5}, {1, 7}}, "last stride of 'q'"},
      {1, {address, DType::u4, {7, 5}, {3}}, "'q' has 2 dimensions but 1 strides"},
      {0, {address, DType::f32, {1, 5}}, "N would be negative"},
      {0, {address, DType::f32, {9, 1LL << 31}}, "limit of 2^31"},
      {0, {address + 2, DType::f32, {9, 5}}, "address of 'x'"},
      {0, {address, DType::f32, {9, 5}, {INT64_MIN, 1}}, "too large"},
      {3, {address, DType::f16, {}}, "'a' is a scalar"},
      {4, {address, DType::f32, {3, 3}, {0, 1}}, "'y' overlaps itself"},
      {4, {address, DType::f32, {3, 3}, {2, 1}}, "'y' overlaps itself"},
  };
  for (const auto &[parameter, tensor, words] : tensors)
    EXPECT_REFUSED(Call call = started(); call.setTensor(parameter, tensor); call.finish(), words);

  const std::tuple<const char *, double, const char *> values[] = {
      {"K", 6, "K is 6 as given"},
      {"K", -1, "cannot be negative"},
      {"step", 0.5, "'step' is 0.5, but i32 holds only whole numbers"},
      {"step", 3e9, "does not fit i32"},
      {"step", -1, "would be -7"},
      {"x", 1, "'x' is a tensor"},
      {"bins", 1, "no size or scalar called 'bins'; it has N, K, BINS, step, a"},
  };
  for (const auto &[name, value, words] : values)
    EXPECT_REFUSED(Call call = started(); call.setValue(name, value); call.finish(), words);

  EXPECT_REFUSED(Call(layout()).finish(), "-D N");
  CallLayout fixed(layout().signature(), {{"N", 1}, {"K", 1}, {"BINS", 1}});
  EXPECT_REFUSED(Call(fixed).finish(), "the scalar 'a' has no value");
  EXPECT_REFUSED(Call(fixed).setValue("K", 2.0), "'K' was fixed");
}

} // namespace
} // namespace heddle::runtime
