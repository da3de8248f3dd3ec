// The ready spec on the real library: clearing a pool destroys its children, at any depth.
// build: gcc -O2 -g -I/usr/include/apr-1.0 -lapr-1
// record: --pool apr
// report: --source=apr
// expect: leak_in_root 10600
// expect: clean_by_clear 0
// expect: clean_in_descendants 0
// expect: clean_by_destroy 0
#include "target.h"

#include <apr_general.h>
#include <apr_strings.h>

static apr_pool_t *child_of(apr_pool_t *parent)
{
    apr_pool_t *pool;
    CHECK(apr_pool_create(&pool, parent) == APR_SUCCESS);
    return pool;
}

FRAME void leak_in_root(apr_pool_t *pool)
{
    keep(apr_pcalloc(pool, 100));
    keep(apr_pstrdup(pool, "hello"));
}

FRAME void clean_by_clear(apr_pool_t *pool)
{
    keep(apr_palloc(pool, 20000));
}

FRAME void clean_in_descendants(apr_pool_t *pool)
{
    for (int depth = 0; depth < 12; depth++) {
        pool = child_of(pool);
        keep(apr_palloc(pool, 50));
    }
}

FRAME void clean_by_destroy(apr_pool_t *pool)
{
    keep(apr_palloc(pool, 70));
    apr_pool_destroy(pool);
}

int main(void)
{
    CHECK(apr_initialize() == APR_SUCCESS);
    apr_pool_t *root = child_of(NULL), *request = child_of(root);
    begin();
    for (int i = 0; i < 100; i++) {
        leak_in_root(root);
        clean_by_clear(request);
        clean_in_descendants(request);
        clean_by_destroy(child_of(root));
        apr_pool_clear(request);
    }
    return finish();
}
