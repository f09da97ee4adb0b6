// Rare ways of using a library, each of which prints what it finds.
#include <bzlib.h>
#include <expat.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#ifdef zlib
static gzFile file;

static void *read_for_ever(void *unused) {
    char bytes[9];
    pthread_cancel(pthread_self());
    gzread(file, bytes, sizeof bytes);
    return unused;
}

int main(void) {
    int ends[2];
    pthread_t thread;
    void *result;
    if (pipe(ends)) return 1;
    file = gzdopen(ends[0], "r");
    pthread_create(&thread, NULL, read_for_ever, NULL), pthread_join(thread, &result);
    printf("cancelled %d, closed %d\n", result == PTHREAD_CANCELED, gzclose(file));
}
#endif

#ifdef bzip2
int main(void) { printf("opened %d %d\n", !!BZ2_bzopen("", "w"), !!BZ2_bzopen(NULL, "w")); }
#endif

#ifdef expat
static void start(void *parser, const char *name, const char **attributes) {
    int offset, size;
    const char *first = XML_GetInputContext(parser, &offset, &size);
    XML_GetInputContext(parser, &offset, &size);
    printf("%s at %.2s, ", name, first + offset);
}

int main(void) {
    XML_Parser parser = XML_ParserCreate(NULL);
    XML_UseParserAsHandlerArg(parser), XML_SetStartElementHandler(parser, start);
    memcpy(XML_GetBuffer(parser, 11), "<a><b/></a>", 11);
    XML_ParseBuffer(parser, 3, 0);

    // A child parser cannot be reset, and so keeps its handlers.
    XML_Parser child = XML_ExternalEntityParserCreate(parser, "", NULL);
    printf("reset %d, ", XML_ParserReset(child, NULL));
    XML_Parse(child, "<c/>", 4, 1), XML_ParserFree(child);

    printf("parsed %d\n", XML_ParseBuffer(parser, 8, 1));
    XML_ParserFree(parser);
}
#endif
