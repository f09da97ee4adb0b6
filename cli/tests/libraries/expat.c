#include "sample.h"
#include <expat.h>

static void start(void *log, const char *name, const char **attributes) {
    fputs(name, log);
    while (*attributes) fputs(*attributes++, log);
}

static void text(void *log, const char *characters, int length) { fwrite(characters, 1, length, log); }

int main(void) {
    char *events, piece[200] = "<?xml version='1.0' encoding='ISO-8859-1'?><!DOCTYPE a [<!ENTITY e 'salt'>]><a xmlns='u'>";
    size_t size;
    FILE *log = open_memstream(&events, &size);
    XML_Parser parser = XML_ParserCreateNS(NULL, '|');
    XML_SetUserData(parser, log);
    XML_SetStartElementHandler(parser, start);
    XML_SetCharacterDataHandler(parser, text);
    for (int item = 0; item < 5000; item++) {
        CHECK(XML_Parse(parser, piece, strlen(piece), 0) == XML_STATUS_OK);
        sprintf(piece, "<b%d n='%d&amp;'>&e; \xe9&#x%x;<![CDATA[<>]]></b%d>\n", item % 97, item, 0x100 + item, item % 97);
    }
    CHECK(XML_Parse(parser, "</wrong>", 8, 1) == XML_STATUS_ERROR);
    fclose(log);
    report("events", events, size);
    printf("line %lu: %s\n", XML_GetCurrentLineNumber(parser), XML_ErrorString(XML_GetErrorCode(parser)));
}
