// Leaves expat's handlers by exceptions and by `longjmp`, as programs in C++ and Perl do, and prints what follows.
#include <csetjmp>
#include <cstdio>
#include <expat.h>
#include <fstream>
#include <stdexcept>

static std::jmp_buf outside;

static void throwing(void *, const char *name, const char **) {
    if (*name == 'b') throw std::runtime_error(name);
}
static void jumping(void *, const char *, const char **) { std::longjmp(outside, 1); }

static int nested(XML_Parser parent, const char *context, const char *, const char *, const char *) {
    struct child {
        XML_Parser parser;
        ~child() { XML_ParserFree(parser), std::puts("The child is freed."); }
    } own{XML_ExternalEntityParserCreate(parent, context, nullptr)};
    return XML_Parse(own.parser, "<b2/>", 5, 1);
}

static void parse(XML_Parser parser, const std::string &text) {
    XML_SetStartElementHandler(parser, throwing), XML_SetExternalEntityRefHandler(parser, nested);
    try {
        std::printf("It returns %d.\n", XML_Parse(parser, text.data(), text.size(), 1));
    } catch (const std::runtime_error &error) {
        std::printf("It throws %s on line %lu.\n", error.what(), XML_GetCurrentLineNumber(parser));
    }
}

static void jump_and_free(XML_Parser parser) {
    XML_SetStartElementHandler(parser, jumping);
    if (!setjmp(outside)) XML_Parse(parser, "<a/>", 4, 1), std::puts("It has not jumped.");
    XML_ParserFree(parser);
}

static long address_space() {
    long pages = 0;
    std::ifstream("/proc/self/statm") >> pages;
    return pages * 4096;
}

int main() {
    for (int round = 0; round < 2; round++) {
        XML_Parser parser = XML_ParserCreate(nullptr);
        for (auto text : {"<a>\n<b1/></a>", "<!DOCTYPE a [<!ENTITY e SYSTEM 'e'>]><a>&e;</a>", "<a/>"})
            parse(parser, text), XML_ParserReset(parser, nullptr);
        jump_and_free(parser);
    }
    // Each sandbox that was lost would keep 4 GiB of addresses.
    long before = address_space();
    for (int round = 0; round < 300; round++) jump_and_free(XML_ParserCreate(nullptr));
    std::printf("The jumps have lost %s.\n", address_space() - before < 100L << 32 ? "nothing" : "sandboxes");
    XML_Parser last = XML_ParserCreate(nullptr);
    parse(last, "<a><b3/></a>"), XML_ParserFree(last);
}
