/* HarfBuzz, which Debian has only as a shared library, shapes lines in three scripts. */
#include "workload.h"
#include <hb.h>

EMBED(font, "/usr/share/fonts/truetype/dejavu/DejaVuSans.ttf");
EMBED(training_font, "/usr/share/fonts/truetype/dejavu/DejaVuSans-Bold.ttf");

int main(int argc, char **argv) {
    choose_input(argc, argv);
    /* The first letters of Latin, Cyrillic and Arabic. */
    static const uint32_t alphabets[] = {'a', 0x430, 0x627};
    const char *file = training ? training_font : font, *end = training ? training_font_end : font_end;
    char *text = prose(training ? 300000 : 550000);
    uint64_t hash = 0;
    double start = cpu_seconds();
    hb_font_t *shaper = hb_font_create(hb_face_create(hb_blob_create(file, end - file, HB_MEMORY_MODE_READONLY, NULL, NULL), 0));
    hb_buffer_t *run = hb_buffer_create();
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        uint32_t alphabet = alphabets[next_random() % 3];
        hb_buffer_clear_contents(run);
        hb_buffer_set_content_type(run, HB_BUFFER_CONTENT_TYPE_UNICODE);
        for (int at = 0; line[at]; at++) {
            hb_buffer_add(run, line[at] == ' ' ? ' ' : alphabet + line[at] - 'a', at);
            if (next_random() % 40 == 0) hb_buffer_add(run, alphabet == 0x627 ? 0x64e : 0x301, at);
        }
        hb_buffer_set_language(run, hb_language_from_string("en", -1));
        hb_buffer_guess_segment_properties(run);
        hb_shape(shaper, run, NULL, 0);
        unsigned count;
        hb_glyph_info_t *glyphs = hb_buffer_get_glyph_infos(run, &count);
        hb_glyph_position_t *places = hb_buffer_get_glyph_positions(run, NULL);
        for (unsigned at = 0; at < count; at++) hash = hash * 31 + glyphs[at].codepoint + places[at].x_advance + places[at].y_offset;
    }
    return finish(start, &hash, sizeof hash);
}
