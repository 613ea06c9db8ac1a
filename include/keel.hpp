/* Keel for C++17: owning types and exceptions over keel.h.
 *
 *     keel::Model model("m.pt2");
 *     std::vector<float> pixels(64);
 *     std::vector<keel::Tensor> outputs = model.run({keel::View(pixels, {1, 64})});
 *     use(outputs[0].data<float>());
 *
 * The rules of keel.h hold here too, and a call that fails there throws keel::Error. For anything that this header
 * leaves out, `get()` gives the C object. An object that was moved from may only be assigned to or destroyed.
 * A callback that you give to Keel must not throw. */
#ifndef KEEL_HPP
#define KEEL_HPP

#include <algorithm>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <map>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "keel.h"

namespace keel {

/* ---- Errors ---- */

class Error : public std::runtime_error {
  public:
    Error(keel_status status, const std::string &message) : std::runtime_error(message), status_(status) {}
    keel_status status() const noexcept { return status_; }

  private:
    keel_status status_;
};

/* Calls a function of keel.h without its last argument, the keel_error, and throws if it fails. */
template <class Function, class... Arguments> void check(Function function, Arguments... arguments) {
    keel_error error;
    if (function(arguments..., &error) != KEEL_OK) throw Error(error.status, error.message);
}

/* ---- Tensors ---- */

/* The dtype of a C++ type. C++17 has no type for float16 or bfloat16. */
template <class T> constexpr keel_dtype dtype_of() {
    if constexpr (std::is_const_v<T>)
        return dtype_of<std::remove_const_t<T>>();
    else if constexpr (std::is_same_v<T, bool>)
        return KEEL_BOOL;
    else if constexpr (std::is_same_v<T, float>)
        return KEEL_FLOAT32;
    else if constexpr (std::is_same_v<T, double>)
        return KEEL_FLOAT64;
    else if constexpr (std::is_same_v<T, std::complex<float>>)
        return KEEL_COMPLEX64;
    else if constexpr (std::is_same_v<T, std::complex<double>>)
        return KEEL_COMPLEX128;
    else {
        static_assert(std::is_integral_v<T> && sizeof(T) <= 8, "Keel has no dtype for this type");
        if (sizeof(T) == 1) return std::is_signed_v<T> ? KEEL_INT8 : KEEL_UINT8;
        if (sizeof(T) == 2) return std::is_signed_v<T> ? KEEL_INT16 : KEEL_UINT16;
        if (sizeof(T) == 4) return std::is_signed_v<T> ? KEEL_INT32 : KEEL_UINT32;
        return std::is_signed_v<T> ? KEEL_INT64 : KEEL_UINT64;
    }
}

using Shape = std::vector<std::int64_t>;

/* An input. It borrows its elements, which must outlive it. A model that writes to const elements fails instead. */
class View {
  public:
    /* Any tensor, such as one with strides or in a GPU's memory. */
    View(const keel_tensor &tensor) noexcept : tensor_(tensor) {}

    /* Dense, row-major elements of any dtype. */
    View(void *data, keel_dtype dtype, const Shape &shape) {
        if (shape.size() > KEEL_MAX_RANK) throw Error(KEEL_ERROR_INPUT, "a shape has more than KEEL_MAX_RANK sizes");
        tensor_.data = data;
        tensor_.dtype = dtype;
        tensor_.rank = static_cast<std::int32_t>(shape.size());
        std::copy(shape.begin(), shape.end(), tensor_.shape);
    }

    View(const void *data, keel_dtype dtype, const Shape &shape) : View(const_cast<void *>(data), dtype, shape) {
        tensor_.flags = KEEL_TENSOR_READ_ONLY;
    }

    template <class T> View(T *const &data, const Shape &shape) : View(data, dtype_of<T>(), shape) {}

    /* A vector, an array or a span, which must have exactly as many elements as the shape. */
    template <class Container, class = decltype(std::data(std::declval<Container &>()))>
    View(Container &elements, const Shape &shape) : View(std::data(elements), shape) {
        double wanted = 1; /* an integer could overflow to the right number */
        for (std::int64_t size : shape) wanted *= static_cast<double>(size);
        if (wanted != static_cast<double>(std::size(elements))) {
            throw Error(KEEL_ERROR_INPUT,
                        "the shape does not fit " + std::to_string(std::size(elements)) + " elements");
        }
    }

    const keel_tensor &get() const noexcept { return tensor_; }

  private:
    keel_tensor tensor_{};
};

/* An output, dense and row-major. It owns its elements, and may outlive its model. It can be moved but not copied. */
class Tensor {
  public:
    /* Takes over a KEEL_TENSOR_OWNED tensor. */
    explicit Tensor(const keel_tensor &owned) noexcept : tensor_(owned) {}
    Tensor(Tensor &&other) noexcept : tensor_(std::exchange(other.tensor_, keel_tensor{})) {}
    Tensor &operator=(Tensor other) noexcept {
        std::swap(tensor_, other.tensor_);
        return *this;
    }
    ~Tensor() { keel_tensor_free(&tensor_); }

    keel_dtype dtype() const noexcept { return tensor_.dtype; }
    Shape shape() const { return Shape(tensor_.shape, tensor_.shape + tensor_.rank); }

    /* The number of elements. */
    std::size_t size() const noexcept {
        std::size_t count = 1;
        for (std::int32_t axis = 0; axis < tensor_.rank; axis++) count *= static_cast<std::size_t>(tensor_.shape[axis]);
        return count;
    }

    /* Throws KEEL_ERROR_USAGE unless T is the elements' type. For float16 and bfloat16, use `get().data`. */
    template <class T> T *data() { return const_cast<T *>(std::as_const(*this).data<T>()); }
    template <class T> const T *data() const {
        if (dtype_of<T>() == dtype()) return static_cast<const T *>(tensor_.data);
        throw Error(KEEL_ERROR_USAGE, std::string("the tensor holds ") + keel_dtype_name(dtype()) + ", not " +
                                          keel_dtype_name(dtype_of<T>()));
    }

    /* An output can be an input of another run. */
    operator View() { return View(tensor_.data, dtype(), shape()); }
    operator View() const { return View(static_cast<const void *>(tensor_.data), dtype(), shape()); }

    const keel_tensor &get() const noexcept { return tensor_; }

  private:
    keel_tensor tensor_;
};

namespace detail {

template <auto free_function> struct Free {
    template <class T> void operator()(T *object) const noexcept { free_function(object); }
};

/* Calls keel_method_run or keel_runner_run_method, whose arguments before the inputs are `leading`. */
template <class Function, class... Leading>
std::vector<Tensor> run(const std::vector<View> &views, std::size_t output_count, const keel_run_options &options,
                        Function function, Leading... leading) {
    std::vector<keel_tensor> inputs, outputs(output_count);
    for (const View &view : views) inputs.push_back(view.get());
    for (keel_tensor &output : outputs) output.flags = KEEL_TENSOR_OWNED;
    std::vector<Tensor> owners;
    owners.reserve(output_count); /* so that nothing can throw while an output has no owner */
    check(function, leading..., inputs.data(), inputs.size(), outputs.data(), outputs.size(), &options);
    for (const keel_tensor &output : outputs) owners.emplace_back(output);
    return owners;
}

} // namespace detail

/* What a TorchScript method returned, with all its tensors. */
using Result = std::unique_ptr<keel_value, detail::Free<keel_value_free>>;

/* ---- Models and runners ---- */

/* The structs of keel.h, with every option at its default. */
struct LoadOptions : keel_load_options {
    LoadOptions() noexcept : keel_load_options{} { size = sizeof(keel_load_options); }
};

struct RunOptions : keel_run_options {
    RunOptions() noexcept : keel_run_options{} { size = sizeof(keel_run_options); }
};

/* Any number of threads may use a model at once. Its copies share the weights. */
class Model {
  public:
    explicit Model(const std::string &path, const LoadOptions &options = {}) {
        keel_model *model;
        check(keel_model_load, path.c_str(), &options, &model);
        model_.reset(model, keel_model_free);
    }

    /* From the bytes of a file, which are copied. */
    static Model from_memory(const void *bytes, std::size_t size, const LoadOptions &options = {}) {
        keel_model *model;
        check(keel_model_load_memory, bytes, size, &options, &model);
        return Model(model);
    }

    /* A method, with its inputs and outputs, for as long as the model lives. With no name it is the default one. */
    const keel_method &method(const char *name = nullptr) const {
        const keel_method *found;
        check(keel_model_find_method, get(), name, &found);
        return *found;
    }

    /* A method that uses state needs a Runner. */
    std::vector<Tensor> run(const std::vector<View> &inputs, const RunOptions &options = {}) const {
        return run_method(nullptr, inputs, options);
    }

    std::vector<Tensor> run_method(const char *name, const std::vector<View> &inputs,
                                   const RunOptions &options = {}) const {
        const keel_method &found = method(name);
        return detail::run(inputs, found.output_count, options, keel_method_run, &found);
    }

    /* For a TorchScript method that takes or gives more than tensors. */
    Result call(const char *name, const std::vector<keel_value> &arguments, const RunOptions &options = {}) const {
        keel_value *result;
        check(keel_method_call, &method(name), arguments.data(), arguments.size(), &result, &options);
        return Result(result);
    }

    keel_model *get() const noexcept { return model_.get(); }

  private:
    explicit Model(keel_model *owned) : model_(owned, keel_model_free) {}

    std::shared_ptr<keel_model> model_;
};

/* One caller's copy of a model's state, such as a KV cache. It belongs to one thread at a time, and keeps its model
 * alive. It can be moved, and `clone` copies it. */
class Runner {
  public:
    explicit Runner(const Model &model) : Runner(model, keel_runner_create, model.get()) {}
    Runner clone() const { return Runner(model_, keel_runner_clone, get()); }

    /* These three are as in Model. */
    std::vector<Tensor> run(const std::vector<View> &inputs, const RunOptions &options = {}) {
        return run_method(nullptr, inputs, options);
    }

    std::vector<Tensor> run_method(const char *name, const std::vector<View> &inputs, const RunOptions &options = {}) {
        const keel_method &found = model_.method(name);
        return detail::run(inputs, found.output_count, options, keel_runner_run_method, get(), &found);
    }

    Result call(const char *name, const std::vector<keel_value> &arguments, const RunOptions &options = {}) {
        keel_value *result;
        check(keel_runner_call, get(), &model_.method(name), arguments.data(), arguments.size(), &result, &options);
        return Result(result);
    }

    void reset() noexcept { keel_runner_reset(get()); }
    void seed(std::uint64_t value) noexcept { keel_runner_seed(get(), value); }

    /* A copy of each tensor of the state, by its name. */
    std::map<std::string, Tensor> state() {
        std::map<std::string, Tensor> copies;
        for (std::size_t i = 0; const keel_port *port = keel_model_state(model_.get(), i); i++) {
            keel_tensor copy{};
            check(keel_runner_get_state, get(), port->name, &copy);
            copies.emplace(port->name, Tensor(copy));
        }
        return copies;
    }

    /* Takes a map from names to Tensors or Views. It sets all of those, or none if it throws. */
    template <class Map = std::map<std::string, View>> void set_state(const Map &state) {
        std::vector<const char *> names;
        std::vector<keel_tensor> values;
        for (const auto &[name, value] : state) {
            const View view = value;
            names.push_back(name.c_str());
            values.push_back(view.get());
        }
        check(keel_runner_set_state, get(), names.data(), values.data(), values.size());
    }

    keel_runner *get() const noexcept { return runner_.get(); }

  private:
    template <class Function, class Source> Runner(const Model &model, Function make, Source *source) : model_(model) {
        keel_runner *runner;
        check(make, source, &runner);
        runner_.reset(runner);
    }

    Model model_;
    std::unique_ptr<keel_runner, detail::Free<keel_runner_free>> runner_;
};

} // namespace keel

#endif
