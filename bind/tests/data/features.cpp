// Each kind of declaration in features.h, from C++.
#include "features.hpp"
#include <cassert>
using namespace features;
using halite::ptr;

template <class Result> static bool is_foreign(const Result &result) {
    return !result && result.error().kind() == HALITE_ERROR_KIND_BAD_VALUE;
}

static halite::value<point> make_point(float x, float y) {
    halite::value<point> made;
    made->x() = x, made->y() = y;
    return made;
}

static void functions_and_variables(library &lib) {
    static_assert(ANSWER == 42 && HALF == 0.5f && LARGEST == UINT64_MAX && BLUE == 6 && NEGATIVE == -1);
    assert(GREETING == std::string("hello, \"you\"\n"));
    assert(lib.add(2, 3) == 5 && lib.twice(4) == 8 && lib.renamed() == 11 && lib.is_negative(-1));
    assert(lib.seventeen(1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2) == 2016);
    assert(*lib.counter() == 5 && (*lib.banner()).string(99) == "features");
    assert(!lib.absent_function(std::nothrow) && !lib.absent_variable(std::nothrow));
    auto text = lib.alloc<uint8_t>(99), pattern = lib.alloc_string("%d %.1f %.3s %p");
    lib.format(text, text.size(), pattern, char(-1), 2.5f, pattern, nullptr);
    assert(text.string(99) == "-1 2.5 %d  (nil)" && !text.try_string(3));
}

static void structs(library &lib, library &other) {
    auto a = make_point(1, 2), b = make_point(3, 6);
    assert(lib.middle(a, b)->y() == 4 && lib.find_middle()(a, b)->x() == 2);
    halite::value<mixed> some;
    some->weight() = 1.5, some->count() = 7;
    some = lib.scale(some, 2);
    assert(some->weight() == 3 && some->count() == 8);
    halite::value<pair> both;
    both->a() = 2, both->b() = 3;
    assert(lib.crowd(1, 1, 1, 1, 1, both, 4) == 43205);

    auto name = lib.alloc_string("name");
    halite::value<large> given;
    given->words()[4] = 5, given->name() = name, given->corners()[1] = b;
    auto got = lib.reverse(6, given, 7);
    assert(got->words()[0] == 5 && got->words()[2] == 7 && got->corners()[0]->y() == 6 && got->name()[0] == 'a');
    assert(is_foreign(other.reverse(std::nothrow, 0, given, 0)) && is_foreign(got->words()[99].try_get()));

    auto overlapping = lib.alloc<tagged>();
    overlapping->integer() = 0x20001;
    assert(overlapping->high() == 2);
    auto bits = lib.alloc<flags>();
    lib.set_flags(bits);
    assert(bits->negative() == -7 && bits->yes() && bits->wide() == 1ull << 59 && !bits->small().try_set(8));
    bits->wide() = 100, bits->negative() = -16;
    assert(lib.sum_flags(bits) == 90);
}

static void callbacks(library &lib) {
    std::vector<int> seen;
    auto values = lib.alloc_copy(std::vector{1, 2, 3});
    auto visitor = lib.callback([&](ptr<void>, int value) { return seen.push_back(value), lib.add(value, 10); });
    assert(lib.visit(values, 3, visitor, values) == 36 && seen == values.read(3));
    assert(lib.through(lib.callback([](halite::value<point> a, halite::value<mixed> b, halite::value<large> c) {
        c->words()[0] = c->words()[0] + b->count(), c->corners()[1] = a;
        return c;
    })) == 11);
    double sum = 0;
    lib.report(lib.callback([&](ptr<uint8_t>, halite::rest rest) {
        sum = rest.take<int>() + rest.take<double>();
        for (int count = 0; count < 5; count++) sum += rest.take<int>();
    }));
    assert(sum == 28.5);

    auto failed = lib.fail_deep(std::nothrow, 9, lib.callback([&] { lib.raise("raised"); }));
    assert(!failed && failed.error().what() == std::string("raised") && lib.add(1, 2) == 3);
#if __cpp_exceptions
    try {
        lib.fail_deep(9, lib.callback([] { throw 7; }));
        assert(false);
    } catch (int thrown) {
        assert(thrown == 7 && lib.add(std::nothrow, 1, 2).error().kind() == HALITE_ERROR_KIND_POISONED);
    }
#endif
}

static void mistakes(library &lib, library &other) {
    ptr<flags> dangling = lib.alloc<flags>();
    auto live = lib.alloc<flags>();
    assert(is_foreign(lib.sum_flags(std::nothrow, dangling)) && is_foreign(dangling->small().try_get()));
    assert(is_foreign(other.sum_flags(std::nothrow, live)));
    assert(is_foreign(other.alloc<ptr<flags>>()[0].try_set(live)));
    assert(is_foreign(other.fail_deep(std::nothrow, 0, lib.callback([] {}))));
    auto returned = lib.counter();
    lib.reset();
    assert(is_foreign(lib.sum_flags(std::nothrow, live)) && is_foreign((*returned).try_get()) && lib.add(1, 2) == 3);
}

int main() {
    halite::module code("features.sbx");
    library lib(code), other(code);
    functions_and_variables(lib);
    structs(lib, other);
    callbacks(other);
    other.reset();
    mistakes(lib, other);
    assert(!halite::instance::try_open({"features", "0"}, code));
    ptr<int32_t> orphan = library(code).counter();
    assert(is_foreign((*orphan).try_get()));

    uint64_t address;
    assert(halite::result<void>(halite_module_function(code.get(), "is_negative", "i:i", &address)));
    assert(!halite::result<void>(halite_module_function(code.get(), "add", "id:i", &address)));
    static_assert(HALITE_VERSION_MAJOR + HALITE_VERSION_MINOR > 0);
}
