/* libxslt, which Debian has only as a shared library, with libxml2's parser, trees and XPath. */
#include "workload.h"
#include <libxslt/transform.h>
#include <libxslt/xsltutils.h>

EMBED(sheet, "xslt.xsl");
EMBED(training_sheet, "xslt-train.xsl");

int main(int argc, char **argv) {
    choose_input(argc, argv);
    const int books = training ? 4000 : 6500;
    char *words = prose(1 << 16), *text = buffer(256 * books), *end = text + sprintf(text, "<shelf>");
    for (int i = 0; i < books; i++) {
        int year = 1900 + next_random() % 120, author = next_random() % 300, length = 5 + next_random() % 30;
        const char *title = words + next_random() % 60000;
        end += sprintf(end, "<book year='%d' author='a%d'><title>%.*s</title><price>%d.5</price><p>%.40s<em>%.9s</em></p></book>",
                       year, author, length, title, length + year % 40, title + 100, title + 200);
    }
    strcpy(end, "</shelf>");
    xmlChar *result;
    int size;
    double start = cpu_seconds();
    xsltStylesheetPtr style = xsltParseStylesheetDoc(xmlReadDoc(BAD_CAST(training ? training_sheet : sheet), NULL, NULL, 0));
    xmlDocPtr document = xmlReadDoc(BAD_CAST text, NULL, NULL, 0);
    CHECK(style && document);
    xmlDocPtr output = xsltApplyStylesheet(style, document, NULL);
    CHECK(output && xsltSaveResultToString(&result, &size, output, style) == 0);
    xmlFreeDoc(output), xmlFreeDoc(document);
    return finish(start, result, size);
}
