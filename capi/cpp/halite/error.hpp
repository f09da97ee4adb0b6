// Errors, as exceptions and as values.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <halite.h>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <utility>

namespace halite {

class error : public std::runtime_error {
  public:
    error(halite_error_kind kind, const std::string &message) : std::runtime_error(message), kind_(kind) {}
    // Takes over an error of the C interface.
    explicit error(halite_error *owned) : error(halite_error_get_kind(owned), halite_error_message(owned)) {
        halite_error_free(owned);
    }
    halite_error_kind kind() const { return kind_; }

    [[noreturn]] void raise() const {
#if __cpp_exceptions
        throw *this;
#else
        std::fprintf(stderr, "halite: %s\n", what());
        std::abort();
#endif
    }

  private:
    halite_error_kind kind_;
};

template <class T> class result;

// Success, or an error.
template <> class [[nodiscard]] result<void> {
  public:
    result() = default;
    result(const halite::error &failure) : failure_(std::make_unique<halite::error>(failure)) {}
    // Takes over what a function of the C interface has returned.
    result(halite_error *owned) : failure_(owned ? std::make_unique<halite::error>(owned) : nullptr) {}
    explicit operator bool() const { return !failure_; }
    // There must be one.
    const halite::error &error() const { return *failure_; }
    // Throws the error, if there is one.
    void value() const {
        if (failure_) failure_->raise();
    }

  private:
    std::unique_ptr<halite::error> failure_;
};

// A value, or an error.
template <class T> class [[nodiscard]] result {
  public:
    result(T value) : value_(std::move(value)) {}
    result(const halite::error &failure) : status_(failure) {}
    explicit operator bool() const { return bool(status_); }
    // There must be one.
    const halite::error &error() const { return status_.error(); }
    // The value. If there is none, this throws the error.
    T &value() & { return status_.value(), *value_; }
    T value() && { return std::move(value()); }

  private:
    std::optional<T> value_;
    result<void> status_;
};

} // namespace halite

// Returns the error of a halite::result from the enclosing function.
#define HALITE_TRY(outcome)                                                                                            \
    if (auto &&halite_outcome = outcome; !halite_outcome) return halite_outcome.error()
