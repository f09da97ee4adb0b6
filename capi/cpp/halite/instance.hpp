// Modules, configurations and instances.
#pragma once

#include "calls.hpp"
#include <chrono>
#include <functional>
#include <iterator>
#include <new>

namespace halite {

// A library that the verifier has accepted. Copies share it.
class module {
  public:
    static result<module> try_open(const std::string &path) {
        halite_module *opened;
        HALITE_TRY(result<void>(halite_module_open(path.c_str(), &opened)));
        return module(opened);
    }
    static result<module> try_load(const void *bytes, std::size_t size) {
        halite_module *loaded;
        HALITE_TRY(result<void>(halite_module_new(static_cast<const std::uint8_t *>(bytes), size, &loaded)));
        return module(loaded);
    }
    explicit module(const std::string &path) : module(try_open(path).value()) {}
    module(const void *bytes, std::size_t size) :module(try_load(bytes, size).value()) {}
    // For the C interface.
    const halite_module *get() const { return shared_.get(); }

  private:
    explicit module(halite_module *owned) : shared_(owned, halite_module_free) {}
    std::shared_ptr<halite_module> shared_;
};

// What a guest is granted, and its limits. By default it has no descriptor, file or environment.
class config {
  public:
    config() : owned_(halite_config_new(), halite_config_free) {}
    config &limit(halite_limit which, std::uint64_t amount) { return halite_config_limit(get(), which, amount), *this; }
    config &timeout(std::chrono::nanoseconds time) { return limit(HALITE_LIMIT_NANOSECONDS, time.count()); }
    config &max_memory(std::uint64_t bytes) { return limit(HALITE_LIMIT_MEMORY, bytes); }
    config &dir(const std::string &path, bool is_writable) {
        return halite_config_dir(get(), path.c_str(), is_writable), *this;
    }
    config &inherit_stdio() { return halite_config_inherit_stdio(get()), *this; }
    // For the C interface, which has the other settings.
    halite_config *get() const { return owned_.get(); }

  private:
    std::unique_ptr<halite_config, void (*)(halite_config *)> owned_;
};

// The name and digest of a set of generated bindings.
struct bindings {
    const char *name, *digest;
};

// A library in a sandbox of its own. Generated bindings derive from it, and add the library's functions.
class instance {
  public:
    // Fails if the module was not built for these bindings.
    static result<instance> try_open(const bindings &wanted, const module &code, const config &settings = {}) {
        halite_instance *owned;
        HALITE_TRY(result<void>(halite_module_check_bindings(code.get(), wanted.name, wanted.digest)));
        HALITE_TRY(result<void>(halite_instance_new(code.get(), settings.get(), &owned)));
        return instance(owned, wanted);
    }

    // Allocates `count` zeroed elements.
    template <class T> result<buffer<T>> try_alloc(std::size_t count = 1) {
        return detail::allocate<T>(*all_, nullptr, count);
    }
    template <class T> buffer<T> alloc(std::size_t count = 1) { return try_alloc<T>(count).value(); }

    // Allocates a copy of a vector, string or array of numbers. Characters become bytes.
    template <class Range> auto try_alloc_copy(const Range &range) {
        using Given = std::decay_t<decltype(*std::data(range))>;
        static_assert(std::is_arithmetic_v<Given>, "only numbers can be copied in bulk");
        using Element = std::conditional_t<std::is_same_v<Given, char>, std::uint8_t, Given>;
        return detail::allocate<Element>(*all_, std::data(range), std::size(range));
    }
    template <class Range> auto alloc_copy(const Range &range) { return try_alloc_copy(range).value(); }

    // Allocates a copy of `text` with a zero byte after it.
    result<buffer<std::uint8_t>> try_alloc_string(std::string text) { return try_alloc_copy(text += '\0'); }
    buffer<std::uint8_t> alloc_string(std::string text) { return try_alloc_string(std::move(text)).value(); }

    // Makes a lambda callable by the guest. An exception from it poisons the instance and reaches the host's call.
    template <class Function> auto try_callback(Function function) {
        return deduce(static_cast<decltype(std::function(function)) *>(nullptr), std::move(function));
    }
    template <class Function> auto callback(Function function) { return try_callback(std::move(function)).value(); }

    // Once the running callback returns, the call that led to it fails with this message, and the instance stays
    // usable. The guest's frames are dropped as by longjmp, so use this only where the library allows one.
    void raise(std::string message) { all_->raised = std::move(message); }

    // Returns to the state after the constructors, and lifts any poison. Pointers and callbacks become void.
    result<void> try_reset() {
        if (all_->current != all_->owned) return error(HALITE_ERROR_KIND_OTHER, "a callback cannot reset its caller");
        all_->renew();
        return halite_instance_reset(all_->owned);
    }
    void reset() { try_reset().value(); }

    // For the C interface.
    const halite_instance *get() const { return all_->current; }

  protected:
    // `number` is the export's place among those of the bindings.
    template <class R, class... Params>
    result<R> call_export(const bindings &own, std::size_t number, const char *name, const Params &...params) {
        if (number >= all_->exports.size() || !all_->exports[number]) HALITE_TRY(look_up(own, number, name));
        return detail::call<R>(*all_, all_->exports[number], params...);
    }

    template <class R> result<R> locate(const bindings &own, std::size_t number, const char *name) {
        result<R> address = call_export<R>(own, number, name);
        if (address && !address.value()) return error(HALITE_ERROR_KIND_OTHER, "the module lacks this variable");
        return address;
    }

  private:
    struct everything : detail::state {
        halite_instance *owned;
        std::string digest;
        std::vector<std::uint64_t> exports;

        void renew() {
            if (own) own->owner = nullptr;
            own = std::make_shared<detail::origin>(detail::origin{this, nullptr});
        }
        ~everything() { own->owner = nullptr, halite_instance_free(owned); }
    };

    instance(halite_instance *owned, const bindings &checked) : all_(std::make_unique<everything>()) {
        all_->current = all_->owned = owned, all_->cage = halite_instance_cage(owned), all_->digest = checked.digest;
        all_->renew();
    }

    result<void> look_up(const bindings &own, std::size_t number, const char *name) {
        if (all_->digest != own.digest)
            return error(HALITE_ERROR_KIND_OTHER, "the instance was opened for other bindings");
        all_->exports.resize(std::max(all_->exports.size(), number + 1));
        return halite_instance_export(all_->current, name, &all_->exports[number]);
    }

    template <class R, class... Params, class Function> auto deduce(std::function<R(Params...)> *, Function function) {
        return halite::callback<R(std::decay_t<Params>...)>::make(*all_, std::move(function));
    }

    std::unique_ptr<everything> all_;
};

} // namespace halite
