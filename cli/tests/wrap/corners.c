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

    // The wrong function refuses to close a file, and the right one then flushes it.
    char text[9] = "";
    gzputs(file = gzopen("refused.gz", "w"), "kept");
    printf("refused %d, ", gzclose_r(file));
    printf("closed %d, ", gzclose_w(file));
    gzread(file = gzopen("refused.gz", "r"), text, 8), gzclose_r(file), puts(text);
}
#endif

#ifdef bzip2
int main(void) {
    printf("opened %d %d\n", !!BZ2_bzopen("", "w"), !!BZ2_bzopen(NULL, "w"));

    // The wrong function refuses to close a file, and the right one then flushes it.
    int error;
    FILE *file = tmpfile();
    BZFILE *writer = BZ2_bzWriteOpen(&error, file, 1, 0, 0);
    BZ2_bzReadClose(&error, writer), printf("refused %d, ", error);
    BZ2_bzWrite(&error, writer, "kept in part", 12);
    BZ2_bzWriteClose(&error, writer, 0, NULL, NULL), printf("closed %d, ", error);

    // A buffer that is too small is filled.
    char packed[99], text[5] = "";
    rewind(file);
    unsigned size = fread(packed, 1, sizeof packed, file), room = 4;
    printf("full %d, ", BZ2_bzBuffToBuffDecompress(text, &room, packed, size, 0, 0)), puts(text);
}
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
