#include "sample.h"
#include <libxml/parser.h>
#include <libxml/xpath.h>

int main(void) {
    char *source;
    size_t size;
    FILE *stream = open_memstream(&source, &size);
    fputs("<shop>", stream);
    for (int item = 0; item < 3000; item++) fprintf(stream, "<item price='%d.5'>caf\xc3\xa9 %d</item>", item % 89, item);
    fputs("</shop>", stream);
    fclose(stream);

    xmlDoc *document = xmlReadMemory(source, size, "shop.xml", NULL, 0);
    CHECK(document);
    const char *query = "concat(sum(//item[@price > 40]/@price), ' ', //item[last() - 1])";
    printf("query: %s\n", xmlXPathEval(BAD_CAST query, xmlXPathNewContext(document))->stringval);
    xmlChar *dump;
    int length;
    xmlDocDumpFormatMemoryEnc(document, &dump, &length, "UTF-16", 1);
    report("dump", dump, length);
    CHECK(!xmlReadMemory(source, size / 2, "half.xml", NULL, XML_PARSE_NOERROR));
    printf("half: %s", xmlGetLastError()->message);
}
