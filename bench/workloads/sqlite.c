#include "workload.h"
#include <sqlite3.h>

static const char script[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL);"
    "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)"
    "  INSERT INTO orders SELECT i, i * 7919 % 2003, printf('item %x', i * 104729 % 50021), i % 977 / 4.0 FROM n;"
    "CREATE INDEX by_customer ON orders(customer); CREATE INDEX by_item ON orders(item);"
    "SELECT customer, count(*), sum(price) FROM orders GROUP BY customer ORDER BY 3 DESC, 1 LIMIT 20;"
    "SELECT count(*) FROM orders a JOIN orders b ON a.customer = b.customer WHERE a.id % 5 = 0 AND a.price < b.price;"
    "UPDATE orders SET price = price * 2, item = upper(item) WHERE id % 3 = 0;"
    "SELECT count(*), max(item) FROM orders WHERE item LIKE '%a%1%';"
    "DELETE FROM orders WHERE customer % 4 = 0; SELECT count(*), avg(price) FROM orders;";

static const char training_script[] =
    "PRAGMA temp_store = MEMORY;"
    "CREATE TABLE stations(id INTEGER PRIMARY KEY, name TEXT UNIQUE, height INTEGER);"
    "CREATE TABLE readings(station INTEGER, day INTEGER, degrees REAL, note TEXT); CREATE INDEX by_day ON readings(day);"
    "WITH RECURSIVE n(i) AS (VALUES (0) UNION ALL SELECT i + 1 FROM n LIMIT 500)"
    "  INSERT INTO stations SELECT i, 'st-' || hex(i * 31), i * i % 3000 FROM n;"
    "INSERT INTO readings SELECT a.id, b.id, (a.height + b.id * 17) % 400 / 10.0, substr(b.name, 3)"
    "  FROM stations a, stations b WHERE b.id < 40;"
    "SELECT name, min(degrees), avg(degrees) FROM readings JOIN stations ON id = station GROUP BY name ORDER BY 3, 1 LIMIT 9;"
    "SELECT count(DISTINCT note) FROM readings WHERE day BETWEEN 5 AND 30 AND note GLOB '*3[0-4]*';"
    "UPDATE readings SET day = day + 100 WHERE degrees > 30;"
    "DELETE FROM readings WHERE station IN (SELECT id FROM stations WHERE height < 500); SELECT total(degrees) FROM readings;";

static char rows[1 << 16];

static int keep(void *used, int count, char **values, char **names) {
    for (int i = 0; i < count; i++) *(size_t *)used += snprintf(rows + *(size_t *)used, 64, "%.60s|", values[i]);
    return 0;
}

int main(int argc, char **argv) {
    choose_input(argc, argv);
    sqlite3 *database;
    size_t used = 0;
    double start = cpu_seconds();
    CHECK(sqlite3_open(":memory:", &database) == SQLITE_OK);
    CHECK(sqlite3_exec(database, training ? training_script : script, keep, &used, NULL) == SQLITE_OK);
    return finish(start, rows, used);
}
