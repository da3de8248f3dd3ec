// The HTML page of the whole folder. A child process writes it, so that scrapes go on meanwhile and its
// memory is bounded and given back.
#pragma once

#include "reader/serve/http.h"

// Starts zeroed.
struct page {
    pid_t child;
    int file; // the child's output
    struct MHD_Response *response; // NULL if the last try failed
    struct error failure;
    uint64_t fresh_until_us;
};

void page_answer(struct page *page, struct http *http, struct http_request *request, int folder);

// Takes the result of a child that has ended, and frees a page that is out of date.
void page_tend(struct page *page);
void page_deinit(struct page *page);
