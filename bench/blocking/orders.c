/* Serves the SQLite file in DATABASE, with SQLite's default flags and a connection for each context.
 *
 * "P ID" looks an order up, "A ID ROWS" sums that many from there, and "I ID" commits a new row to the disk. */
#include <concord.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char KINDS[] = "PAI";
static const char *const QUERIES[] = {
    "SELECT customer, amount FROM orders WHERE id = ?1",
    "SELECT count(*), sum(amount), max(customer) FROM orders WHERE id >= ?1 AND id < ?1 + ?2 AND region <> 3",
    "INSERT INTO visits(customer) VALUES (?1)",
};
static const char CONTENTS[] =
    "PRAGMA journal_mode = WAL;"
    "CREATE TABLE visits(id INTEGER PRIMARY KEY, customer INTEGER);"
    "CREATE TABLE orders(id INTEGER PRIMARY KEY, customer TEXT, region INTEGER, amount INTEGER);"
    "WITH RECURSIVE ids(id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id < 199999)"
    "INSERT INTO orders SELECT id, format('customer-%d', id), id % 10, id * 7919 % 1000 FROM ids";

static void check(sqlite3 *database, int status) {
    if (status != SQLITE_OK) {
        fprintf(stderr, "%s\n", sqlite3_errmsg(database));
        exit(1);
    }
}

static sqlite3 *open_database(void) {
    sqlite3 *database;
    int status = sqlite3_open(getenv("DATABASE"), &database);
    check(database, status);
    check(database, sqlite3_busy_timeout(database, 5000));
    return database;
}

/* This connection stays open, so that the others never have to recover the log. */
static int fill(void **app) {
    sqlite3 *database = open_database();
    check(database, sqlite3_exec(database, CONTENTS, NULL, NULL, NULL));
    return 0;
}

static void *prepare(void *app) {
    sqlite3 *database = open_database();
    sqlite3_stmt **statements = calloc(strlen(KINDS), sizeof *statements);
    for (size_t kind = 0; KINDS[kind]; kind++)
        check(database, sqlite3_prepare_v2(database, QUERIES[kind], -1, &statements[kind], NULL));
    return statements;
}

static void query(void *app, void *statements, const uint8_t *request, size_t len, concord_response *response) {
    char text[64] = "", *rest = text + 1;
    memcpy(text, request, len < sizeof text ? len : sizeof text - 1);
    const char *kind = memchr(KINDS, text[0], strlen(KINDS));
    if (!kind) {
        concord_fail(response, "a request starts with P, A or I");
        return;
    }
    sqlite3_stmt *statement = ((sqlite3_stmt **)statements)[kind - KINDS];
    for (int parameter = 1; parameter <= sqlite3_bind_parameter_count(statement); parameter++)
        sqlite3_bind_int64(statement, parameter, strtol(rest, &rest, 10));
    int status = sqlite3_step(statement);
    if (status == SQLITE_ROW) {
        const unsigned char *first = sqlite3_column_text(statement, 0);
        concord_respond(response, first, sqlite3_column_bytes(statement, 0));
    } else if (status != SQLITE_DONE) {
        concord_fail(response, sqlite3_errstr(status));
    }
    sqlite3_reset(statement);
}

int main(int argc, char **argv) {
    return concord_main(&(concord_app){.setup = fill, .setup_worker = prepare, .handle = query}, argc, argv);
}
