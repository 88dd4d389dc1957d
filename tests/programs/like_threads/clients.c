/* Real client libraries, which have no probes. Each job's call ends only once all have made theirs.
 *
 * The environment's BACK_END says where the server is. */
#include "jobs.h"
#include <curl/curl.h>
#include <hiredis/hiredis.h>
#include <postgresql/libpq-fe.h>

enum { JOBS = 20 };

static void pop_or_push(long number) {
    int port = atoi(getenv("BACK_END"));
    redisContext *redis = number % 2 ? redisConnect("127.0.0.1", port)
                                     : redisConnectWithTimeout("localhost", port, (struct timeval){60});
    CHECK(redis && !redis->err);
    for (int index = 0; index < (number == JOBS ? JOBS : 1); index++) {
        redisReply *reply = redisCommand(redis, number == JOBS ? "RPUSH queue item" : "BLPOP queue 0");
        CHECK(reply && (number == JOBS || !strcmp(reply->element[1]->str, "item")));
        freeReplyObject(reply);
    }
    redisFree(redis);
}

static void hiredis(void) { run_jobs(pop_or_push, JOBS + 1); }

static PGconn *holder;

static PGconn *connect_and_run(const char *query) {
    PGconn *connection = PQconnectdb(getenv("BACK_END"));
    PGresult *result = PQexec(connection, query);
    CHECK(PQresultStatus(result) == PGRES_TUPLES_OK && PQgetlength(result, 0, 1) == 500000);
    PQclear(result);
    return connection;
}

static void await_or_release_lock(long number) {
    PQfinish(number == JOBS ? holder : connect_and_run("SELECT pg_advisory_lock(1), repeat('x', 500000)"));
}

static void libpq(void) {
    holder = connect_and_run("SELECT pg_advisory_lock(1), repeat('x', 500000)");
    run_jobs(await_or_release_lock, JOBS + 1);
}

static size_t count_bytes(char *bytes, size_t size, size_t count, void *total) {
    *(size_t *)total += count;
    return count;
}

static void fetch(long number) {
    size_t total = 0;
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, getenv("BACK_END"));
    curl_easy_setopt(curl, CURLOPT_NOPROXY, "*");
    curl_easy_setopt(curl, CURLOPT_CAINFO, "certificate.pem");
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, count_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &total);
    CHECK(curl_easy_perform(curl) == CURLE_OK && total == 300000);
    curl_easy_cleanup(curl);
}

static void libcurl(void) {
    curl_global_init(CURL_GLOBAL_DEFAULT);
    run_jobs(fetch, JOBS);
}

int main(int argc, char **argv) {
    static const scenario all[] = {{"hiredis", hiredis}, {"libpq", libpq}, {"libcurl", libcurl}};
    return run_scenario(all, COUNT(all), argc, argv);
}
