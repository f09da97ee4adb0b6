// Pointers into a guest, and typed access through them. Every access is a checked copy.
#pragma once

#include "error.hpp"
#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <string_view>
#include <thread>
#include <type_traits>
#include <vector>

namespace halite {

template <class T> class ptr;
template <class T> class ref;
template <class T> class value;
template <class T> class buffer;
template <class Signature> class func;
template <class Signature> class callback;

// The type of an array in the guest. One of unknown length has no elements.
template <class T, std::size_t Count> struct array;

// The size and alignment of a type, and for each register that passes it, whether that is a vector register.
template <std::size_t Size, std::size_t Align, bool... IsFloat> struct layout {
    static constexpr std::size_t size = Size, align = Align;
    static constexpr std::array<bool, sizeof...(IsFloat)> registers{IsFloat...};
};

namespace detail {

struct origin;
using shared_origin = std::shared_ptr<origin>;

// What pointers need of their instance.
struct state {
    // The instance itself, or its stand-in while a callback runs.
    const halite_instance *current;
    const halite_cage *cage;
    // That of everything that the guest hands over, until the next reset.
    shared_origin own;
    // The thread that is calling the guest, which alone may run its callbacks.
    std::atomic<std::thread::id> caller;
    // What the running callback has raised.
    std::optional<std::string> raised;
};

// Where a pointer came from: an instance between two resets, or a buffer or callback within that.
struct origin {
    state *owner;
    shared_origin parent;
};

inline state *owner_of(const shared_origin &from) {
    return !from || (from->parent && !from->parent->owner) ? nullptr : from->owner;
}

inline error foreign() {
    return {HALITE_ERROR_KIND_BAD_VALUE,
            "the pointer is null, has outlived its buffer or a reset, or belongs to another instance"};
}

// The bytes of a struct that the host holds, and the origins of the pointers among them.
struct copy {
    unsigned char *bytes;
    std::size_t size;
    // That of the guest that the bytes came from, if they did.
    shared_origin source;
    std::vector<std::pair<std::uint64_t, shared_origin>> stored;
};

// An address in a guest, or an offset into a copy.
struct place {
    shared_origin from;
    std::uint64_t address = 0;
    copy *local = nullptr;

    // Overflow gives a place that is never accessible.
    place operator+(std::uint64_t offset) const {
        return {from, address + offset < address ? UINT64_MAX : address + offset, local};
    }

    result<void> read(void *to, std::size_t size) const {
        if (local)
            return holds(size) ? (std::memcpy(to, local->bytes + address, size), result<void>()) : outside();
        state *owner = owner_of(from);
        return owner ? result<void>(halite_read(owner->cage, address, to, size)) : foreign();
    }

    result<void> write(const void *bytes, std::size_t size) const {
        if (local)
            return holds(size) ? (std::memcpy(local->bytes + address, bytes, size), result<void>()) : outside();
        state *owner = owner_of(from);
        return owner ? result<void>(halite_write(owner->cage, address, bytes, size)) : foreign();
    }

    // The origin of a pointer that is read from here.
    shared_origin origin_of_content() const {
        if (!local) return owner_of(from) ? owner_of(from)->own : from;
        for (auto entry = local->stored.rbegin(); entry != local->stored.rend(); ++entry)
            if (entry->first == address) return entry->second;
        return local->source;
    }

    // Checks that a pointer from `other` may be stored here. A copy remembers it, to be checked when it is passed.
    result<void> admit(const shared_origin &other) const {
        if (!local)
            return !other || (owner_of(other) && owner_of(other) == owner_of(from)) ? result<void>() : foreign();
        for (auto &entry : local->stored)
            if (entry.first == address) return entry.second = other, result<void>();
        return local->stored.emplace_back(address, other), result<void>();
    }

  private:
    bool holds(std::size_t size) const {
        return address <= local->size && size <= local->size - address;
    }
    static error outside() { return {HALITE_ERROR_KIND_BAD_VALUE, "the element lies outside the struct"}; }
};

// What a pointer and a function pointer have in common.
class pointer {
  public:
    pointer() = default;
    // Moving copies too, so that a buffer keeps its origin when a pointer is made from it.
    pointer(const pointer &) = default;
    pointer &operator=(const pointer &) = default;
    explicit pointer(place at) : at_(std::move(at)) {}
    std::uint64_t address() const { return at_.address; }
    explicit operator bool() const { return at_.address != 0; }
    friend bool operator==(const pointer &a, const pointer &b) { return a.address() == b.address(); }
    friend bool operator!=(const pointer &a, const pointer &b) { return !(a == b); }
    const place &where() const { return at_; }

  protected:
    place at_;
};

// How a type lies in the guest, and the type of the host's copy of it. This one is for a struct.
template <class T, class = void> struct traits {
    using host = value<T>;
};
template <class T> struct traits<T, std::enable_if_t<std::is_arithmetic_v<T>>> {
    using host = T;
    using layout = halite::layout<sizeof(T), alignof(T), std::is_floating_point_v<T>>;
};
template <class T> struct traits<ptr<T>> {
    using host = ptr<T>;
    using layout = halite::layout<8, 8, false>;
};
template <class T> struct traits<func<T>> {
    using host = func<T>;
    using layout = halite::layout<8, 8, false>;
};
template <class T> using host_t = typename traits<T>::host;

template <class T, class = void> struct layout_of : T::layout {};
template <class T> struct layout_of<T, std::void_t<typename traits<T>::layout>> : traits<T>::layout {};
template <class T> struct layout_of<value<T>> : T::layout {};
template <class T, std::size_t Count>
struct layout_of<array<T, Count>> : layout<layout_of<T>::size * Count, layout_of<T>::align> {};

// The size of `count` elements, or one that no guest holds.
template <class T> std::uint64_t size_of(std::uint64_t count) {
    std::uint64_t size;
    return __builtin_mul_overflow(count, layout_of<T>::size, &size) ? UINT64_MAX : size;
}

} // namespace detail

// The size of a T in the guest.
template <class T> inline constexpr std::size_t size_of = detail::layout_of<T>::size;

// The base of each generated struct, which has a function for each field.
struct record {
    detail::place halite_place;
};

namespace detail {

template <class T> struct arrow {
    T fields;
    explicit arrow(const place &at) : fields{{at}} {}
    const T *operator->() const { return &fields; }
};

} // namespace detail

// A pointer to a T in a guest.
template <class T> class ptr : public detail::pointer {
    template <class U> using if_void = std::enable_if_t<std::is_void_v<T> && !std::is_void_v<U>>;

  public:
    using pointer::pointer;
    ptr(std::nullptr_t = nullptr) {}
    template <class U, class = if_void<U>> ptr(const ptr<U> &other) : pointer(other) {}
    template <class U, class = if_void<U>> ptr(const ref<ptr<U>> &other) : pointer(other.get()) {}

    template <class U> ptr<U> cast() const { return ptr<U>(at_); }
    ptr operator+(std::size_t count) const { return ptr(at_ + detail::size_of<T>(count)); }
    ref<T> operator*() const { return {at_, 0}; }
    ref<T> operator[](std::size_t index) const { return {at_, detail::size_of<T>(index)}; }
    detail::arrow<T> operator->() const { return detail::arrow<T>(at_); }

    // Copies `count` numbers out.
    template <class U = T> result<std::vector<U>> try_read(std::size_t count) const {
        static_assert(std::is_arithmetic_v<U> && std::is_same_v<U, T>, "read other elements one at a time");
        // The count may be the guest's, so the vector grows only as the memory turns out to be there.
        std::vector<U> elements;
        while (elements.size() < count) {
            std::size_t done = elements.size();
            elements.resize(std::min(count, 4 * done + (std::size_t(1) << 20)));
            HALITE_TRY((at_ + done * sizeof(U)).read(&elements[done], (elements.size() - done) * sizeof(U)));
        }
        return elements;
    }
    template <class U = T> std::vector<U> read(std::size_t count) const { return try_read<U>(count).value(); }

    // Copies `count` numbers in.
    result<void> try_write(const T *elements, std::size_t count) const {
        static_assert(std::is_arithmetic_v<T>, "write other elements one at a time");
        return at_.write(elements, detail::size_of<T>(count));
    }
    void write(const T *elements, std::size_t count) const { try_write(elements, count).value(); }

    // Copies out a zero-terminated string of at most `limit` bytes.
    result<std::string> try_string(std::size_t limit) const {
        static_assert(size_of<T> == 1, "only bytes make a string");
        std::string text;
        while (text.size() <= limit) {
            // Aligned pieces never reach into a page that the string does not touch.
            char piece[64];
            detail::place next = at_ + text.size();
            std::size_t size = next.local ? 1 : sizeof piece - next.address % sizeof piece;
            HALITE_TRY(next.read(piece, size));
            std::size_t length = std::min(size, std::string_view(piece, size).find('\0'));
            text.append(piece, length);
            if (length < size && text.size() <= limit) return text;
        }
        return error(HALITE_ERROR_KIND_BAD_VALUE, "the string is longer than its limit");
    }
    std::string string(std::size_t limit) const { return try_string(limit).value(); }
};

// A copy of a struct, as it is passed by value. It starts as zeros, and `->` reaches its fields.
template <class T> class value {
  public:
    value() = default;
    value(const value &other)
        : bytes_(other.bytes_), copy_{bytes_.data(), size_of<T>, other.copy_.source, other.copy_.stored} {}
    value(value &&other) noexcept
        : bytes_(other.bytes_),
          copy_{bytes_.data(), size_of<T>, std::move(other.copy_.source), std::move(other.copy_.stored)} {}
    value &operator=(value other) noexcept {
        bytes_ = other.bytes_, copy_.source.swap(other.copy_.source), copy_.stored.swap(other.copy_.stored);
        return *this;
    }
    detail::arrow<T> operator->() { return detail::arrow<T>({{}, 0, &copy_}); }
    detail::copy &content() { return copy_; }
    const detail::copy &content() const { return copy_; }

  private:
    std::array<unsigned char, size_of<T>> bytes_{};
    detail::copy copy_{bytes_.data(), size_of<T>, {}, {}};
};

namespace detail {

// The host's copy of a T, from its bytes. Pointers in it come `from` there.
template <class T> T decode(const void *bytes, const shared_origin &from) {
    T decoded{};
    if constexpr (std::is_same_v<T, bool>) {
        decoded = *static_cast<const unsigned char *>(bytes) != 0;
    } else if constexpr (std::is_arithmetic_v<T>) {
        std::memcpy(&decoded, bytes, sizeof decoded);
    } else if constexpr (std::is_base_of_v<pointer, T>) {
        std::uint64_t address = decode<std::uint64_t>(bytes, from);
        decoded = T(place{address ? from : nullptr, address});
    } else {
        std::memcpy(decoded.content().bytes, bytes, layout_of<T>::size);
        decoded.content().source = from;
    }
    return decoded;
}

// Writes the bytes of `given`, and passes the offset and origin of each pointer in it to `admit`.
template <class T, class Admit> result<void> encode(const T &given, void *bytes, Admit admit) {
    if constexpr (std::is_arithmetic_v<T>) {
        std::memcpy(bytes, &given, sizeof given);
        return {};
    } else if constexpr (std::is_base_of_v<pointer, T>) {
        if (given.where().local) return error(HALITE_ERROR_KIND_BAD_VALUE, "a guest cannot point into the host's copy");
        HALITE_TRY(encode(given.address(), bytes, admit));
        return admit(0, given.where().from);
    } else {
        std::memcpy(bytes, given.content().bytes, layout_of<T>::size);
        if (given.content().source) HALITE_TRY(admit(UINT32_MAX, given.content().source));
        for (auto &[offset, from] : given.content().stored) HALITE_TRY(admit(offset, from));
        return {};
    }
}

} // namespace detail

// A T in a guest or in a copy: a field, or what a pointer points to. Converting it reads, and assigning to it writes.
template <class T> class ref {
    using host = detail::host_t<T>;

  public:
    ref(const detail::place &start, std::uint64_t offset) : at_(start + offset) {}
    ref(const ref &) = default;

    result<host> try_get() const {
        unsigned char bytes[size_of<T> + 1];
        HALITE_TRY(at_.read(bytes, size_of<T>));
        return detail::decode<host>(bytes, std::is_arithmetic_v<T> ? nullptr : at_.origin_of_content());
    }
    host get() const { return try_get().value(); }
    operator host() const { return get(); }

    result<void> try_set(const host &given) const {
        unsigned char bytes[size_of<T> + 1];
        HALITE_TRY(detail::encode(given, bytes, [&](auto offset, auto &from) { return (at_ + offset).admit(from); }));
        return at_.write(bytes, size_of<T>);
    }
    const ref &operator=(const host &given) const { return try_set(given).value(), *this; }
    const ref &operator=(const ref &other) const { return *this = other.get(); }
    // A temporary would be freed or revoked at once.
    template <class U> void operator=(buffer<U> &&) const = delete;
    template <class U> void operator=(callback<U> &&) const = delete;

    ptr<T> operator&() const { return ptr<T>(at_); }
    // The fields of a struct, or of what a pointer points to.
    auto operator->() const {
        if constexpr (std::is_base_of_v<detail::pointer, T>) return get();
        else return ptr<T>(at_);
    }
    // What a pointer points to.
    auto operator[](std::size_t index) const { return get()[index]; }
    // Calls a function pointer.
    template <class... Arguments> auto operator()(Arguments &&...arguments) const {
        return get()(std::forward<Arguments>(arguments)...);
    }

  private:
    detail::place at_;
};

// An array, which stands for a pointer to its first element as it does in C.
template <class T, std::size_t Count> class ref<array<T, Count>> : public ptr<T> {
  public:
    ref(const detail::place &start, std::uint64_t offset) : ptr<T>(start + offset) {}
    void operator=(const ref &) = delete;
    static constexpr std::size_t size() { return Count; }
};

// A bit-field. Assigning a value that does not fit is an error.
template <class T> class bits {
    __extension__ using window = unsigned __int128;

  public:
    bits(const detail::place &start, std::size_t bit, unsigned width)
        : at_(start + bit / 8), shift_(bit % 8), width_(width) {}
    bits(const bits &) = default;

    result<T> try_get() const {
        window bytes = 0;
        HALITE_TRY(at_.read(&bytes, size()));
        return extract(bytes);
    }
    T get() const { return try_get().value(); }
    operator T() const { return get(); }

    result<void> try_set(T given) const {
        window bytes = 0, mask = ((window(1) << width_) - 1) << shift_;
        HALITE_TRY(at_.read(&bytes, size()));
        bytes = (bytes & ~mask) | (window(given) << shift_ & mask);
        if (extract(bytes) != given) return error(HALITE_ERROR_KIND_OTHER, "the value does not fit the bit-field");
        return at_.write(&bytes, size());
    }
    const bits &operator=(T given) const { return try_set(given).value(), *this; }
    const bits &operator=(const bits &other) const { return *this = other.get(); }

  private:
    std::size_t size() const { return (shift_ + width_ + 7) / 8; }
    T extract(window bytes) const {
        auto top = std::uint64_t(bytes >> shift_) << (64 - width_);
        return std::is_signed_v<T> ? T(std::int64_t(top) >> (64 - width_)) : T(top >> (64 - width_));
    }

    detail::place at_;
    unsigned shift_, width_;
};

// Elements that the host has allocated in a guest. It is a pointer to the first, and frees them when it ends.
template <class T> class buffer : public ptr<T> {
  public:
    buffer(halite_buffer *owned, detail::state &owner, std::size_t count)
        : ptr<T>(detail::place{std::make_shared<detail::origin>(detail::origin{&owner, owner.own}),
                               halite_buffer_address(owned)}),
          owned_(owned), count_(count) {}
    buffer(buffer &&other) noexcept
        : ptr<T>(other), owned_(std::exchange(other.owned_, nullptr)), count_(other.count_) {}
    buffer &operator=(buffer other) noexcept {
        std::swap(this->at_, other.at_), std::swap(owned_, other.owned_), std::swap(count_, other.count_);
        return *this;
    }
    ~buffer() {
        if (owned_) this->at_.from->owner = nullptr;
        halite_buffer_free(owned_);
    }
    std::size_t size() const { return count_; }

  private:
    halite_buffer *owned_;
    std::size_t count_;
};

} // namespace halite
