/* Uses all of keel.hpp. tests/python/test_cpp.py runs it under AddressSanitizer, in tests/fixtures. */
#include <keel.hpp>

#include <array>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <fstream>

#define EXPECT(condition) expect(condition, __LINE__, #condition)
#define EXPECT_THROWS(status, words, ...) expect(throws(status, words, [&] { __VA_ARGS__; }), __LINE__, #__VA_ARGS__)

static_assert(keel::dtype_of<const float>() == KEEL_FLOAT32 && keel::dtype_of<bool>() == KEEL_BOOL);
static_assert(keel::dtype_of<long long>() == KEEL_INT64 && keel::dtype_of<std::uint8_t>() == KEEL_UINT8);
static_assert(keel::dtype_of<std::int16_t>() == KEEL_INT16 && keel::dtype_of<unsigned>() == KEEL_UINT32);
static_assert(keel::dtype_of<std::complex<double>>() == KEEL_COMPLEX128);
static_assert(!std::is_copy_constructible_v<keel::Tensor> && std::is_nothrow_move_constructible_v<keel::Tensor>);
static_assert(!std::is_copy_constructible_v<keel::Runner> && std::is_copy_constructible_v<keel::Model>);
static_assert(!std::is_constructible_v<keel::View, std::vector<float>, keel::Shape>, "it would dangle");

namespace {

constexpr int WIDTH = 8;
using Row = std::array<float, WIDTH>;
const Row ramp = {1, 2, 3, 4, -5, 6, -7, 8};

void expect(bool holds, int line, const char *text) {
    if (holds) return;
    std::fprintf(stderr, "line %d: %s\n", line, text);
    std::exit(EXIT_FAILURE);
}

template <class Body> bool throws(keel_status status, const std::string &words, Body body) {
    try {
        body();
    } catch (const keel::Error &error) {
        std::fprintf(stderr, "threw: %s\n", error.what());
        return error.status() == status && std::string(error.what()).find(words) != std::string::npos;
    }
    return false;
}

/* The first output of step.pt2, by the formula in api/make.py. */
Row step(const Row &x) {
    auto linear = [](const Row &in) {
        Row out{};
        for (int row = 0; row < WIDTH; row++) {
            for (int column = 0; column < WIDTH; column++)
                out[row] += in[column] * ((3 * row + 5 * column) % 7 - 3) / 4;
        }
        return out;
    };
    Row hidden = linear(x);
    for (float &value : hidden) value = std::max(value, 0.0f);
    Row y = linear(hidden);
    for (float &value : y) value = std::tanh(value);
    return y;
}

bool holds(const keel::Tensor &tensor, const Row &row) {
    return tensor.shape() == keel::Shape{1, WIDTH} && tensor.size() == WIDTH &&
           std::equal(row.begin(), row.end(), tensor.data<float>(),
                      [](float a, float b) { return std::abs(a - b) < 1e-5; });
}

void outputs_outlive_their_model_and_can_be_inputs() {
    std::vector<keel::Tensor> outputs = keel::Model("api/step.pt2").run({keel::View(ramp, {1, WIDTH})});
    EXPECT(outputs.size() == 3 && holds(outputs[0], step(ramp)) && holds(outputs[2], ramp));
    keel::Model model("api/step.pt2");
    keel::Tensor y = std::move(outputs[0]);
    y = std::move(model.run_method("forward", {y})[0]);
    EXPECT(holds(y, step(step(ramp))));
}

void every_kind_of_view_reads_the_same() {
    std::ifstream file("api/step.pt2", std::ios::binary);
    const std::string bytes(std::istreambuf_iterator<char>(file), {});
    const keel::Model model = keel::Model::from_memory(bytes.data(), bytes.size());
    float array[WIDTH];
    std::reverse_copy(ramp.begin(), ramp.end(), array);
    EXPECT(model.run({{array, {1, WIDTH}}})[2].data<float>()[0] == ramp.back());

    const std::int64_t backwards[] = {0, -1};
    keel_tensor strided = keel::View(&array[WIDTH - 1], {1, WIDTH}).get();
    strided.strides = backwards;
    for (keel::View view : {keel::View(strided), {ramp.data(), {1, WIDTH}}, {&ramp, KEEL_FLOAT32, {1, WIDTH}}}) {
        EXPECT(holds(model.run({view})[0], step(ramp)));
    }
}

void failures_throw() {
    EXPECT_THROWS(KEEL_ERROR_FILE, "absent.pt2", keel::Model("absent.pt2", {}));
    EXPECT_THROWS(KEEL_ERROR_FORMAT, "", keel::Model::from_memory("text", 4));
    EXPECT_THROWS(KEEL_ERROR_INPUT, "8 elements", keel::View(ramp, {2, WIDTH}));
    EXPECT_THROWS(KEEL_ERROR_INPUT, "8 elements", keel::View(ramp, {(1LL << 61) + 1, WIDTH}));
    EXPECT_THROWS(KEEL_ERROR_INPUT, "RANK", keel::View(ramp.data(), keel::Shape(KEEL_MAX_RANK + 1, 1)));

    keel::Model model("api/step.pt2");
    const keel::View x(ramp, {1, WIDTH});
    EXPECT_THROWS(KEEL_ERROR_INPUT, "", model.run({}));
    EXPECT_THROWS(KEEL_ERROR_INPUT, "", model.run({{ramp, {2, 4}}}));
    EXPECT_THROWS(KEEL_ERROR_INPUT, "decode", model.run_method("decode", {x}));
    EXPECT_THROWS(KEEL_ERROR_USAGE, "float32, not int32", model.run({x})[0].data<int>());

    keel::RunOptions cancelling;
    cancelling.interrupt = [](void *) { return 1; };
    EXPECT_THROWS(KEEL_ERROR_CANCELLED, "", model.run({x}, cancelling));
    keel::LoadOptions cramped;
    cramped.memory_limit = 1;
    EXPECT_THROWS(KEEL_ERROR_MEMORY, "", keel::Model("api/step.pt2", cramped));
    EXPECT(holds(model.run({x})[0], step(ramp)));
}

/* counter.pt2 adds 1 to its count, adds that to `total`, and gives the count plus 10. */
void a_runner_has_state_of_its_own() {
    keel::Runner runner(keel::Model("api/counter.pt2"));
    const std::int64_t index[] = {0};
    float total[] = {0};
    auto next = [&](keel::Runner &r) { return r.run({{index, {1}}, {total, {1}}})[0].data<float>()[0]; };
    const std::vector<keel::Tensor> first = runner.run({{index, {1}}, {total, {1}}});
    EXPECT(next(runner) == 13 && first[0].data<float>()[0] == 12 && total[0] == 2 + 3);
    EXPECT_THROWS(KEEL_ERROR_INPUT, "read-only", runner.run({{index, {1}}, {std::as_const(total), {1}}}));

    const std::map<std::string, keel::Tensor> saved = runner.state();
    keel::Runner branch = runner.clone();
    runner.seed(0);
    runner.reset();
    EXPECT(next(runner) == 12 && next(branch) == 14);
    runner.set_state(saved);
    EXPECT(next(runner) == 14);
    const float count[] = {100};
    runner.set_state({{"count", {count, {1}}}});
    branch = std::move(runner);
    EXPECT(next(branch) == 111);
}

/* ledger.pt's weigh(x, shift) gives x * [2, 3] + shift, and len(x). */
void a_script_takes_values() {
    keel::Model model("script/ledger.pt");
    const float ones[] = {1, 1};
    const keel::View view(ones, {2});
    keel_value x{}, shift{};
    x.kind = KEEL_VALUE_TENSOR, x.tensor = &view.get();
    shift.kind = KEEL_VALUE_FLOAT, shift.real = 0.5;
    EXPECT(model.method("weigh").parameter_count == 2);
    for (const keel::Result &result :
         {model.call("weigh", {x, shift}), keel::Runner(model).call("weigh", {x, shift})}) {
        EXPECT(result->count == 2 && result->items[1].integer == 2);
        EXPECT(static_cast<const float *>(result->items[0].tensor->data)[1] == 3.5f);
    }
}

} // namespace

int main() {
    outputs_outlive_their_model_and_can_be_inputs();
    every_kind_of_view_reads_the_same();
    failures_throw();
    a_runner_has_state_of_its_own();
    a_script_takes_values();
}
