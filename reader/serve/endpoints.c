#include "reader/serve/endpoints.h"

#include "reader/serve/heap_samples.h"
#include "reader/serve/opener.h"
#include "share/util/text.h"

#include <time.h>

enum { FRESH_US = 1000000, UNASKED_UPDATE_US = 5000000, LONGEST_DELTA_S = 3600 };

#define UNREADABLE "cannot read the folder; check that it is still there, and its mode"

// Returns at once unless the totals are at least that old.
static void update(struct endpoints *endpoints, uint64_t age_us)
{
    struct timespec now;
    if (endpoints->updated_us && monotonic_us() < endpoints->updated_us + age_us)
        return;
    clock_gettime(CLOCK_REALTIME, &now);
    endpoints->updated_wall_us = (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
    endpoints->is_listed = running_totals_update(&endpoints->totals);
    endpoints->updated_us = monotonic_us();
    for (size_t i = 0; i < CACHED_ANSWERS; i++)
        http_response_free(&endpoints->answers[i]);
}

struct body {
    FILE *out;
    char *bytes;
    size_t size;
};

static void body_open(struct body *body)
{
    body->out = open_memstream(&body->bytes, &body->size);
}

static struct MHD_Response *body_to_response(struct body *body, const char *type)
{
    fclose(body->out);
    return http_response_new(type, body->bytes, body->size);
}

static void answer_metrics(struct endpoints *endpoints, struct http_request *request)
{
    struct MHD_Response **answer = &endpoints->answers[ANSWER_METRICS];
    struct body body;
    uint64_t folder_bytes;
    if (!*answer && opener_folder_size(&folder_bytes)) {
        top_sites_choose(&endpoints->top_sites, &endpoints->totals, monotonic_us());
        body_open(&body);
        metrics_write(body.out, &endpoints->totals, &endpoints->top_sites, &endpoints->health, folder_bytes);
        *answer = body_to_response(&body, METRICS_TYPE);
    }
    if (*answer)
        http_answer(request, *answer);
    else
        http_answer_error(request, MHD_HTTP_INTERNAL_SERVER_ERROR, UNREADABLE);
}

// Frees the samples.
static struct MHD_Response *profile_response(const struct endpoints *endpoints, enum cached_answer kind,
                                             pprof_samples samples, uint64_t duration_us)
{
    const struct running_totals *totals = &endpoints->totals;
    struct body body;
    body_open(&body);
    pprof_write(body.out,
                &(struct pprof_header){&totals->table.definitions, endpoints->updated_wall_us, duration_us,
                                       totals->sample_interval,
                                       kind == ANSWER_HEAP ? PPROF_INUSE_SPACE : PPROF_ALLOC_SPACE},
                &samples);
    vector_deinit(&samples);
    struct MHD_Response *response = body_to_response(&body, "application/octet-stream");
    AUTO_FREE char *disposition =
        must_asprintf("attachment; filename=\"%s%s\"", kind == ANSWER_HEAP ? "heap" : "allocs",
                      duration_us ? "-delta" : "");
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_DISPOSITION, disposition);
    return response;
}

// Both ends of a difference are read at their own moment.
static void answer_delta(struct endpoints *endpoints, struct http_request *request, enum cached_answer kind,
                         uint64_t seconds)
{
    update(endpoints, 0);
    if (!request->kept) {
        request->kept = heap_baseline_new(&endpoints->totals);
        request->began_us = endpoints->updated_us;
        http_wait(&endpoints->http, request, request->began_us + seconds * 1000000);
        return;
    }
    struct MHD_Response *response =
        profile_response(endpoints, kind, heap_samples_since(&endpoints->totals, request->kept),
                         endpoints->updated_us - request->began_us);
    http_answer(request, response);
    http_response_free(&response);
}

// Go's gc=1 is ignored, since the program must not be disturbed.
static void answer_profile(struct endpoints *endpoints, struct http_request *request, enum cached_answer kind)
{
    const char *seconds_text = http_parameter(request, "seconds"), *debug = http_parameter(request, "debug");
    struct MHD_Response **answer = &endpoints->answers[kind];
    uint64_t seconds = 0;
    if (debug && !text_equal(debug, "0")) {
        http_answer_error(
            request, MHD_HTTP_BAD_REQUEST,
            "there is no text form; leave out \"debug\", and read the profile with go tool pprof -traces");
    } else if (seconds_text && (!parse_count(seconds_text, LONGEST_DELTA_S, &seconds) || !seconds)) {
        http_answer_error(request, MHD_HTTP_BAD_REQUEST, "\"seconds\" must be a whole number from 1 to 3600");
    } else if (seconds) {
        answer_delta(endpoints, request, kind, seconds);
    } else {
        *answer = *answer ?: profile_response(endpoints, kind, heap_samples_now(&endpoints->totals), 0);
        http_answer(request, *answer);
    }
}

static void answer_request(void *context, struct http_request *request)
{
    static const char *const paths[CACHED_ANSWERS] = {"/metrics", "/debug/pprof/heap", "/debug/pprof/allocs"};
    struct endpoints *endpoints = context;
    enum cached_answer kind = 0;
    while (kind < CACHED_ANSWERS && !text_equal(request->path, paths[kind]))
        kind++;
    if (kind < CACHED_ANSWERS)
        update(endpoints, FRESH_US);
    if (text_equal(request->path, "/"))
        page_answer(&endpoints->page, &endpoints->http, request, endpoints->totals.folder);
    else if (kind == CACHED_ANSWERS)
        http_answer_error(request, MHD_HTTP_NOT_FOUND,
                          "there is no such page; try /, /metrics, /debug/pprof/heap or /debug/pprof/allocs");
    else if (!endpoints->is_listed)
        http_answer_error(request, MHD_HTTP_INTERNAL_SERVER_ERROR, UNREADABLE);
    else if (kind == ANSWER_METRICS)
        answer_metrics(endpoints, request);
    else
        answer_profile(endpoints, request, kind);
}

bool endpoints_init(struct endpoints *endpoints, int listener, int folder, struct error *error)
{
    *endpoints = (struct endpoints){0};
    running_totals_init(&endpoints->totals, folder);
    return http_init(&endpoints->http, listener, answer_request, endpoints, error);
}

void endpoints_deinit(struct endpoints *endpoints)
{
    http_deinit(&endpoints->http);
    page_deinit(&endpoints->page);
    for (size_t i = 0; i < CACHED_ANSWERS; i++)
        http_response_free(&endpoints->answers[i]);
    top_sites_deinit(&endpoints->top_sites);
    running_totals_deinit(&endpoints->totals);
}

uint64_t endpoints_tend(struct endpoints *endpoints)
{
    update(endpoints, UNASKED_UPDATE_US);
    page_tend(&endpoints->page);
    return endpoints->updated_us + UNASKED_UPDATE_US;
}
