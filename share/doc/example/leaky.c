// This small server is the example in memattach(7). It leaks the session of every request that times out.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

struct session {
    char *user;
    char history[4000];
};

static struct session *open_session(unsigned number)
{
    char user[32];
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        abort();
    snprintf(user, sizeof user, "user-%u", number);
    session->user = strdup(user);
    return session;
}

static void close_session(struct session *session)
{
    free(session->user);
    free(session);
}

static void serve_request(unsigned number)
{
    struct session *session = open_session(number);
    int timed_out = number % 4 == 0;
    if (timed_out)
        return; // NOLINT(clang-analyzer-unix.Malloc): the leak
    close_session(session);
}

// With --audit, the server also keeps a receipt of each request, and never drops one.
struct receipt {
    struct receipt *next;
    char *text;
};

struct {
    unsigned long served;
    struct receipt *receipts;
} shop;

static void keep_receipt(unsigned number)
{
    struct receipt *receipt = malloc(sizeof *receipt);
    char *text = calloc(1, 1000);
    if (!receipt || !text)
        abort();
    snprintf(text, 1000, "order %u", number);
    *receipt = (struct receipt){shop.receipts, text};
    shop.receipts = receipt;
}

int main(int argc, char **argv)
{
    enum { REQUESTS = 300000 };
    int audits = argc > 1 && strcmp(argv[1], "--audit") == 0;
    // Yama lets a process that is not an ancestor attach only if the program allows it.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    puts("serving");
    fflush(stdout);
    for (unsigned number = 0; number < REQUESTS; number++) {
        serve_request(number);
        shop.served++;
        if (audits)
            keep_receipt(number);
        usleep(100);
    }
    return 0;
}
