/* Prints one line, which with -DSQLITE is the answer to a query, and with -DICU needs 31 MB of constants. */
#include <stdio.h>

#ifdef SQLITE
#include <sqlite3.h>

static int print(void *unused, int count, char **values, char **names) { return puts(values[0]) < 0; }

int main(void) {
    sqlite3 *database;
    return sqlite3_open(":memory:", &database) || sqlite3_exec(database, "SELECT 6 * 7", print, NULL, NULL);
}
#elif defined ICU
#include <unicode/ucnv.h>

int main(void) {
    char text[16];
    UErrorCode error = U_ZERO_ERROR;
    ucnv_convert("UTF-8", "Shift_JIS", text, sizeof text, "\x89\x96", 2, &error);
    return U_FAILURE(error) || puts(text) < 0;
}
#else
int main(void) { return puts("hello") < 0; }
#endif
