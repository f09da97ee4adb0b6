/* Draws a film for `dav1d.c`, as `film [train] -o FILE`: textured discs that move over a background that pans and zooms. */
#include "../workload.h"
#include <math.h>

enum { FRAMES = 24, DISCS = 12, GRID = 64 };
static float grid[GRID][GRID];

/* Random values, interpolated and summed at four scales. The result is between 0 and 240. */
static float texture(float x, float y) {
    float sum = 0;
    for (int scale = 64; scale > 1; scale /= 3) {
        float u = x / scale + 4096, v = y / scale + 4096, across = u - (int)u, down = v - (int)v;
        float *above = grid[(int)v % GRID], *below = grid[((int)v + 1) % GRID];
        int left = (int)u % GRID, right = (left + 1) % GRID;
        sum += sqrtf(scale) * ((above[left] * (1 - across) + above[right] * across) * (1 - down) +
                               (below[left] * (1 - across) + below[right] * across) * down);
    }
    return 14 * sum;
}

int main(int argc, char **argv) {
    CHECK(argc >= 3);
    choose_input(argc - 2, argv);
    const int width = training ? 480 : 640, height = training ? 272 : 360;
    FILE *file = fopen(argv[argc - 1], "w");
    CHECK(file);
    for (int at = 0; at < GRID * GRID; at++) grid[at / GRID][at % GRID] = next_random() % 1000 / 1000.0;
    struct { float x, y, radius, right, down; } discs[DISCS];
    for (int i = 0; i < DISCS; i++) {
        discs[i].x = next_random() % width, discs[i].y = next_random() % height, discs[i].radius = 15 + next_random() % 50;
        discs[i].right = next_random() % 100 / 9.0 - 5, discs[i].down = next_random() % 100 / 13.0 - 4;
    }
    fprintf(file, "YUV4MPEG2 W%d H%d F30:1 Ip C420jpeg\n", width, height);
    for (int frame = 0; frame < FRAMES; frame++) {
        fputs("FRAME\n", file);
        for (int plane = 0; plane < 3; plane++)
            for (int step = plane ? 2 : 1, y = 0; y < height; y += step)
                for (int x = 0; x < width; x += step) {
                    float zoom = 1 + frame / 400.0, u = x * zoom + 1.3 * frame, v = y * zoom;
                    for (int i = 0; i < DISCS; i++) {
                        float dx = x - discs[i].x - frame * discs[i].right, dy = y - discs[i].y - frame * discs[i].down;
                        if (dx * dx + dy * dy < discs[i].radius * discs[i].radius) u = dx + 300 * i, v = dy + 500;
                    }
                    fputc(plane ? 68 + texture(u / 3 + 700 * plane, v / 3) / 2 : texture(u, v) + next_random() % 4, file);
                }
    }
    return fclose(file) != 0;
}
