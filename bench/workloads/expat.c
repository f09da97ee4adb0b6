#include "workload.h"
#include <expat.h>

static void element(void *totals, const char *name, const char **attributes) {
    for (; *attributes; attributes++) ((int64_t *)totals)[0] += **attributes;
}

static void text(void *totals, const char *data, int size) { ((int64_t *)totals)[1] += size; }

int main(int argc, char **argv) {
    choose_input(argc, argv);
    char *words = prose(1 << 20), *document = buffer(4 << 20), *end = document + sprintf(document, "<list>");
    for (int i = 0; training && i < 5000; i++, words += 200)
        end += sprintf(end, "\n  <entry lang=\"en\">\n    <title>%.*s</title><link href='/%x'/>&#233;%.*s\n  </entry>",
                       next_random() % 30, words, next_random(), next_random() % 200, words);
    for (int i = 0; !training && i < 12000; i++, words += 80)
        end += sprintf(end, "<item id='%d' k%d=\"%.*s\"><p%d>%.*s &amp; more</p%d><!-- note --></item>\n", i, i % 17,
                       next_random() % 20, words, i % 5, next_random() % 80, words, i % 5);
    end += sprintf(end, "</list>");
    int64_t totals[2] = {0};
    double start = cpu_seconds();
    for (int round = 0; round < 10; round++) {
        XML_Parser parser = XML_ParserCreate(NULL);
        XML_SetUserData(parser, totals);
        XML_SetStartElementHandler(parser, element);
        XML_SetCharacterDataHandler(parser, text);
        CHECK(XML_Parse(parser, document, end - document, 1) == XML_STATUS_OK);
        XML_ParserFree(parser);
    }
    return finish(start, totals, sizeof totals);
}
