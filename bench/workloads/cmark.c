/* Allocation-heavy C: parses Markdown into a tree, and renders that in three formats. */
#include "workload.h"
#include <cmark.h>

int main(int argc, char **argv) {
    choose_input(argc, argv);
    static const char *timed[] = {"\n## %.*s\n\n", "%.*s ", "*a%.*sz* ", "\n- %.*s", "[%.*s](/page \"title\") ", "`%.*s`\n\n", "\n> %.*s &amp; "};
    static const char *trained[] = {"\n\n%.*s\n===\n", "%.*s.\n", "**b%.*sy** ", "\n1. %.*s\n", "![%.*s](i.png) ", "\n```\n%.*s\n```\n", "<b>%.*s</b> "};
    const int parts = training ? 7000 : 12000;
    char *words = prose(1 << 16), *text = buffer(128 * parts), *end = text, *html = NULL;
    for (int i = 0; i < parts; i++) {
        const char *format = (training ? trained : timed)[next_random() % 7];
        int length = 1 + next_random() % 60;
        end += sprintf(end, format, length, words + next_random() % 60000);
    }
    size_t total = 0;
    double start = cpu_seconds();
    for (int round = 0; round < 4; round++) {
        cmark_node *document = cmark_parse_document(text, end - text, round % 2 ? CMARK_OPT_SMART : CMARK_OPT_DEFAULT);
        char *other = round % 2 ? cmark_render_xml(document, 0) : cmark_render_commonmark(document, 0, 72);
        total += strlen(other);
        free(other), free(html);
        html = cmark_render_html(document, 0);
        cmark_node_free(document);
    }
    memcpy(html, &total, sizeof total);
    return finish(start, html, sizeof total + strlen(html + sizeof total));
}
