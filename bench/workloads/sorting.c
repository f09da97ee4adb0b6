/* SQLite on text: sorting, indexes, string functions and window functions, with rows that the driver binds. */
#include "workload.h"
#include <sqlite3.h>

EMBED(script, "sorting.sql");
EMBED(training_script, "sorting-train.sql");

static int keep(void *rows, int count, char **values, char **names) {
    for (int i = 0; i < count; i++) sqlite3_str_appendf(rows, "%s|", values[i]);
    return 0;
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    char *text = prose(training ? 400000 : 600000);
    sqlite3 *database;
    sqlite3_stmt *insert;
    double start = cpu_seconds();
    CHECK(sqlite3_open(":memory:", &database) == SQLITE_OK);
    const char *create = "PRAGMA temp_store = MEMORY; CREATE TABLE lines(author INTEGER, body TEXT); BEGIN";
    CHECK(sqlite3_exec(database, create, NULL, NULL, NULL) == SQLITE_OK);
    CHECK(sqlite3_prepare_v2(database, "INSERT INTO lines VALUES (?, ?)", -1, &insert, NULL) == SQLITE_OK);
    for (char *line = strtok(text, "\n"); line; line = strtok(NULL, "\n")) {
        sqlite3_bind_int(insert, 1, next_random() % 700);
        sqlite3_bind_text(insert, 2, line, -1, SQLITE_TRANSIENT);
        CHECK(sqlite3_step(insert) == SQLITE_DONE && sqlite3_reset(insert) == SQLITE_OK);
    }
    sqlite3_str *rows = sqlite3_str_new(database);
    CHECK(sqlite3_exec(database, training ? training_script : script, keep, rows, NULL) == SQLITE_OK);
    return finish(start, sqlite3_str_value(rows), sqlite3_str_length(rows));
}
