// A long list whose nodes have a payload behind a void pointer. The path must not grow with the list.
// build: gcc -O2 -g
// modes: attach
// expect: finished 72000000..80100000
// expect: payload 64000000..68100000
// expect: settings 100000..100100
// most-lines: 100
#include "target.h"

struct request {
    struct request *next;
    void *payload;
};

struct {
    char *settings;
    struct request *finished;
} server;

int main(void)
{
    begin();
    server.settings = keep(calloc(1, 100000));
    for (int i = 0; i < 500000; i++) {
        struct request *request = keep(calloc(1, sizeof *request));
        *request = (struct request){server.finished, keep(calloc(1, 128))};
        server.finished = request;
    }
    return finish();
}
