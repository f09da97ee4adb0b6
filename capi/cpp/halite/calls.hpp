// Calls in both directions, in the System V convention.
//
// A value takes a register for each eight bytes if enough are left, and otherwise goes on the stack as a whole. A
// result in memory is written through a pointer that comes before the arguments.
#pragma once

#include "memory.hpp"
#include <tuple>

// Once a call is in one function, the compiler knows the place of each argument.
#define HALITE_INLINE [[gnu::always_inline]] inline

namespace halite {

// The signature of a function pointer that bindings can hold but not call.
struct unknown;

namespace detail {

// The registers that carry arguments or a result, while they are filled or read.
struct registers {
    halite_registers all;
    std::size_t integer_count = 0, float_count = 0;

    // GCC would clear the whole with a string instruction, which takes as long as a third of a call.
    registers() { std::memset(all.integers, 0, sizeof all.integers), std::memset(all.floats, 0, sizeof all.floats); }
    explicit registers(const halite_registers &given) : all(given) {}

    template <class T> HALITE_INLINE bool have_room() const {
        std::size_t floats = 0, count = layout_of<T>::registers.size();
#pragma GCC unroll 2
        for (bool is_float : layout_of<T>::registers) floats += is_float;
        return count && (floats == count || integer_count + count - floats <= 6) &&
               (!floats || float_count + floats <= 8);
    }
    std::uint64_t &next(bool is_float) { return is_float ? all.floats[float_count++] : all.integers[integer_count++]; }
    template <class T> HALITE_INLINE void put(const std::uint64_t *words) {
#pragma GCC unroll 2
        for (bool is_float : layout_of<T>::registers) next(is_float) = *words++;
    }
    template <class T> HALITE_INLINE void take(std::uint64_t *words) {
#pragma GCC unroll 2
        for (bool is_float : layout_of<T>::registers) *words++ = next(is_float);
    }
};

template <class T> using words = std::array<std::uint64_t, (layout_of<T>::size + 7) / 8>;
template <class T> inline constexpr bool is_in_memory = layout_of<T>::registers.empty();
template <> inline constexpr bool is_in_memory<void> = false;

// The bytes of `given` for the guest of `owner`. A callee may expect a narrow integer to be extended.
template <class T> HALITE_INLINE result<void> to_words(const T &given, words<T> &to, const state &owner) {
    if constexpr (std::is_integral_v<T>) return to[0] = std::uint64_t(given), result<void>();
    auto admit = [&](auto, const shared_origin &from) {
        return !from || owner_of(from) == &owner ? result<void>() : foreign();
    };
    return encode(given, to.data(), admit);
}

template <class T> result<buffer<T>> allocate(state &owner, const void *content, std::size_t count) {
    static_assert(layout_of<T>::align <= 16, "a buffer is aligned to 16 bytes");
    halite_buffer *owned;
    HALITE_TRY(result<void>(halite_buffer_new(owner.cage, content, size_of<T>(count), &owned)));
    return buffer<T>(owned, owner, count);
}

// A call, while its arguments are added.
struct outgoing {
    state &owner;
    detail::registers registers;
    std::vector<std::uint64_t> stack;

    explicit outgoing(state &target) : owner(target) {}

    template <class T> HALITE_INLINE result<void> add(const T &given) {
        words<T> bytes{};
        HALITE_TRY(to_words(given, bytes, owner));
        if (registers.have_room<T>()) return registers.put<T>(bytes.data()), result<void>();
        if (layout_of<T>::align > 8 && stack.size() % 2) stack.push_back(0);
        stack.insert(stack.end(), bytes.begin(), bytes.end());
        return {};
    }

    template <class... Params> HALITE_INLINE result<void> make(std::uint64_t function, const Params &...params) {
        result<void> status;
        if (!((status = add(params)) && ...)) return status;
        // A thread's id may be given to one of the guest's own later, so it is not left behind.
        struct restore {
            std::atomic<std::thread::id> &caller;
            std::thread::id outer;
            ~restore() { caller.store(outer, std::memory_order_relaxed); }
        } restore{owner.caller, owner.caller.load(std::memory_order_relaxed)};
        owner.caller.store(std::this_thread::get_id(), std::memory_order_relaxed);
        auto &[all, integer_count, float_count] = registers;
        return halite_call_registers(owner.current, function, &all, float_count, stack.data(), stack.size());
    }
};

template <class R, class... Params>
HALITE_INLINE result<R> call(state &owner, std::uint64_t function, const Params &...params) {
    outgoing call{owner};
    if constexpr (std::is_void_v<R>) {
        return call.make(function, params...);
    } else {
        words<R> bytes{};
        if constexpr (is_in_memory<R>) {
            auto memory = allocate<std::uint64_t>(owner, nullptr, bytes.size());
            HALITE_TRY(memory);
            HALITE_TRY(call.make(function, ptr<void>(memory.value()), params...));
            HALITE_TRY(memory.value().where().read(bytes.data(), sizeof bytes));
        } else {
            HALITE_TRY(call.make(function, params...));
            call.registers.integer_count = call.registers.float_count = 0;
            call.registers.take<R>(bytes.data());
        }
        return decode<R>(bytes.data(), owner.own);
    }
}

} // namespace detail

// One of a call's variable arguments, in the type that C promotes it to.
template <class T> auto promote(const T &given) {
    if constexpr (std::is_same_v<T, float>) return double(given);
    else if constexpr (std::is_null_pointer_v<T>) return ptr<void>();
    else if constexpr (std::is_base_of_v<detail::pointer, T>) return ptr<void>(given.where());
    else if constexpr (std::is_arithmetic_v<T> && sizeof(T) <= 8) return +given;
    else
        static_assert(!sizeof(T),
                      "a variable argument is a number or a pointer into the guest; read a field with get()");
}

// The variable arguments that a callback has received, to be read in order.
class rest {
  public:
    rest(const halite_registers &all, detail::place stack) : registers_{all}, stack_(std::move(stack)) {}

    // The next argument, as va_arg would give it.
    template <class T> result<T> try_take() {
        if constexpr (std::is_same_v<T, rest>) {
            return *this;
        } else {
            detail::words<T> bytes{};
            if (registers_.have_room<T>()) {
                registers_.take<T>(bytes.data());
            } else {
                if (detail::layout_of<T>::align > 8 && stack_.address % 16) stack_ = stack_ + 8;
                HALITE_TRY(stack_.read(bytes.data(), sizeof bytes));
                stack_ = stack_ + sizeof bytes;
            }
            return detail::decode<T>(bytes.data(), stack_.from);
        }
    }
    template <class T> T take() { return try_take<T>().value(); }

  private:
    detail::registers registers_;
    detail::place stack_;
};

template <> class func<unknown> : public detail::pointer {
  public:
    using pointer::pointer;
    func(std::nullptr_t = nullptr) {}
};

// A pointer to a function in a guest, or to a callback.
template <class R, class... Params> class func<R(Params...)> : public detail::pointer {
  public:
    using pointer::pointer;
    func(std::nullptr_t = nullptr) {}
    template <class Signature> func<Signature> cast() const { return func<Signature>(at_); }

    result<R> operator()(std::nothrow_t, const Params &...params) const {
        detail::state *owner = detail::owner_of(at_.from);
        return owner ? detail::call<R>(*owner, address(), params...) : detail::foreign();
    }
    R operator()(const Params &...params) const { return (*this)(std::nothrow, params...).value(); }
};

// A host function that the guest can call. It is a pointer to that, and revokes it when it ends.
template <class R, class... Params> class callback<R(Params...)> : public func<R(Params...)> {
  public:
    template <class Function> static result<callback> make(detail::state &owner, Function function) {
        auto from = std::make_shared<detail::origin>(detail::origin{&owner, owner.own});
        auto finalize = [](void *data) { delete static_cast<closure<Function> *>(data); };
        auto *data = new closure<Function>{std::move(function), owner};
        halite_callback *owned;
        HALITE_TRY(result<void>(halite_callback_new_registers(owner.current, enter<Function>, data, finalize, &owned)));
        return callback(owned, std::move(from));
    }
    callback(callback &&other) noexcept : func<R(Params...)>(other), owned_(std::exchange(other.owned_, nullptr)) {}
    callback &operator=(callback other) noexcept {
        return std::swap(this->at_, other.at_), std::swap(owned_, other.owned_), *this;
    }
    ~callback() {
        if (owned_) this->at_.from->owner = nullptr;
        halite_callback_free(owned_);
    }

  private:
    template <class Function> struct closure {
        Function function;
        detail::state &owner;
    };

    callback(halite_callback *owned, detail::shared_origin from)
        : func<R(Params...)>(detail::place{std::move(from), halite_callback_address(owned)}), owned_(owned) {}

    // The C interface carries an exception past the guest, and throws it again from the host's call.
    template <class Function>
    static halite_error *enter(void *data, const halite_instance *caller, const std::uint64_t *stack,
                               halite_registers *all) {
        auto &[function, owner] = *static_cast<closure<Function> *>(data);
        if (owner.caller.load(std::memory_order_relaxed) != std::this_thread::get_id())
            return halite_error_new("a C++ callback was called on one of the guest's own threads");
        struct restore {
            detail::state &owner;
            const halite_instance *outer;
            std::optional<std::string> raised;
            ~restore() { owner.current = outer, owner.raised = std::move(raised); }
        } restore{owner, std::exchange(owner.current, caller), std::exchange(owner.raised, std::nullopt)};

        result<void> status;
#if __cpp_exceptions
        try {
            status = run(function, owner, *stack, *all);
        } catch (const error &failure) {
            // The guest has left a nested call by longjmp, and goes on from there.
            if (failure.kind() != HALITE_ERROR_KIND_UNWOUND) throw;
        }
#else
        status = run(function, owner, *stack, *all);
#endif
        if (owner.raised) return halite_throw(caller, halite_error_new(owner.raised->c_str()));
        return status ? nullptr : halite_error_new(status.error().what());
    }

    template <class Function>
    static result<void> run(Function &function, detail::state &owner, std::uint64_t stack, halite_registers &all) {
        rest received(all, {owner.own, stack});
        ptr<void> memory = detail::is_in_memory<R> ? received.take<ptr<void>>() : nullptr;
        // Braces evaluate in order.
        std::tuple<result<Params>...> taken{received.try_take<Params>()...};
        all = {};
        auto finish = [&](auto &...each) -> result<void> {
            const error *failure = nullptr;
            if (!((each || !(failure = &each.error())) && ...)) return *failure;
            if constexpr (std::is_void_v<R>) return function(std::move(each).value()...), result<void>();
            else return deliver<R>(function(std::move(each).value()...), owner, memory, all);
        };
        return std::apply(finish, taken);
    }

    template <class T>
    static result<void> deliver(const T &given, detail::state &owner, const ptr<void> &memory, halite_registers &all) {
        detail::words<T> bytes{};
        detail::registers returned;
        HALITE_TRY(detail::to_words(given, bytes, owner));
        returned.put<T>(bytes.data());
        all = returned.all;
        if (!detail::is_in_memory<T>) return {};
        all.integers[0] = memory.address();
        return memory.where().write(bytes.data(), size_of<T>);
    }

    halite_callback *owned_;
};

} // namespace halite
