/* Prints one line, which with -DSQLITE is the answer to a query. */
#include <stdio.h>

#ifdef SQLITE
#include <sqlite3.h>

static int print(void *unused, int count, char **values, char **names) { return puts(values[0]) < 0; }

int main(void) {
    sqlite3 *database;
    return sqlite3_open(":memory:", &database) || sqlite3_exec(database, "SELECT 6 * 7", print, NULL, NULL);
}
#else
int main(void) { return puts("hello") < 0; }
#endif
