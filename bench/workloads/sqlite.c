#include "workload.h"
#include <sqlite3.h>

static char rows[1 << 16];

static int keep(void *used, int count, char **values, char **names) {
    for (int i = 0; i < count; i++) *(size_t *)used += snprintf(rows + *(size_t *)used, 64, "%.60s|", values[i]);
    return 0;
}

int main(void) {
    sqlite3 *database;
    size_t used = 0;
    double start = cpu_seconds();
    CHECK(sqlite3_open(":memory:", &database) == SQLITE_OK);
    CHECK(sqlite3_exec(database,
        "PRAGMA temp_store = MEMORY;"
        "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer INTEGER, item TEXT, price REAL);"
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 30000)"
        "  INSERT INTO orders SELECT i, i * 7919 % 2003, printf('item %x', i * 104729 % 50021), i % 977 / 4.0 FROM n;"
        "CREATE INDEX by_customer ON orders(customer); CREATE INDEX by_item ON orders(item);"
        "SELECT customer, count(*), sum(price) FROM orders GROUP BY customer ORDER BY 3 DESC, 1 LIMIT 20;"
        "SELECT count(*) FROM orders a JOIN orders b ON a.customer = b.customer WHERE a.id % 5 = 0 AND a.price < b.price;"
        "UPDATE orders SET price = price * 2, item = upper(item) WHERE id % 3 = 0;"
        "SELECT count(*), max(item) FROM orders WHERE item LIKE '%a%1%';"
        "DELETE FROM orders WHERE customer % 4 = 0; SELECT count(*), avg(price) FROM orders;",
        keep, &used, NULL) == SQLITE_OK);
    return finish(start, rows, used);
}
