/* An operating system for SQLite with no files, which is enough for a database in memory. */
#include <sqlite3.h>

static int randomness(sqlite3_vfs *system, int size, char *bytes) { return 0; }

int sqlite3_os_init(void) {
    static sqlite3_vfs system = {
        .iVersion = 1, .szOsFile = sizeof(sqlite3_file), .mxPathname = 256, .zName = "none", .xRandomness = randomness};
    return sqlite3_vfs_register(&system, 1);
}

int sqlite3_os_end(void) { return SQLITE_OK; }
