#include "sample.h"
#include <sqlite3.h>

static int print_row(void *unused, int count, char **values, char **names) {
    for (int column = 0; column < count; column++) printf("%s=%s ", names[column], values[column]);
    return puts("") < 0;
}

static void session(const char *sql) {
    sqlite3 *database;
    CHECK(sqlite3_open("data/test.db", &database) == SQLITE_OK);
    if (sqlite3_exec(database, sql, print_row, NULL, NULL) != SQLITE_OK) printf("error: %s\n", sqlite3_errmsg(database));
    CHECK(sqlite3_close(database) == SQLITE_OK);
}

int main(void) {
    session("CREATE TABLE t(id INTEGER PRIMARY KEY, name TEXT UNIQUE, weight REAL);"
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 5000)"
            "  INSERT INTO t SELECT i, printf('%x', i * 2654435761 % 1000003), sqrt(i) FROM n;"
            "CREATE INDEX by_weight ON t(weight);"
            "BEGIN; DELETE FROM t; ROLLBACK;");
    session("SELECT count(*) AS rows, sum(weight) AS total FROM t;"
            "SELECT substr(name, 1, 1) AS initial, count(*) AS n, avg(weight) AS mean FROM t GROUP BY 1 ORDER BY 2, 1;"
            "SELECT json_group_array(r) AS ranks FROM (SELECT rank() OVER (ORDER BY name) AS r FROM t WHERE id % 999 = 0);"
            "DELETE FROM t WHERE id % 2; VACUUM; PRAGMA integrity_check;");
    session("INSERT INTO t SELECT id + 9999, name, 0 FROM t");
    CHECK(remove("data/test.db") == 0);
}
