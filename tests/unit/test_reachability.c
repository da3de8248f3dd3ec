// The scan's index and graph against naive models, on seeded random input.
#include "reader/heap/scan/graph.h"
#include "tests/unit/unit.h"

UNIT_TEST(an_address_is_found_in_the_block_that_has_it)
{
    enum { MOST = 300, PROBES = 8 };
    struct random random = {1};
    for (int round = 0; round < 200; round++) {
        struct heap_block blocks[MOST];
        struct block_index index;
        uint32_t count = (uint32_t)random_below(&random, MOST);
        for (uint64_t i = 0, at = 4096; i < count; i++) {
            uint64_t size = random_below(&random, (uint64_t)1 << random_below(&random, 23));
            at += random_below(&random, 4) ? 0
                                           : random_below(&random, (uint64_t)1 << random_below(&random, 30));
            blocks[i] = (struct heap_block){at, size, random_below(&random, MINIMUM(size, 16) + 1)};
            at += MAXIMUM(size, 1);
        }
        block_index_init(&index, blocks, count);
        for (uint32_t i = 0; i < count * PROBES; i++) {
            const struct heap_block *near = &blocks[i / PROBES];
            uint64_t address = near->start + (i % 2 ? near->size : 0) + random_below(&random, 40) - 20;
            uint32_t wanted = ID_NONE;
            for (uint32_t j = 0; j < count; j++) {
                if (address == blocks[j].start ||
                    address - blocks[j].start < (uint64_t)blocks[j].size - blocks[j].slack)
                    wanted = j;
            }
            assert_int_equal(block_index_find(&index, address), wanted);
        }
        assert_int_equal(block_index_find(&index, UINT64_MAX), ID_NONE);
        block_index_deinit(&index);
    }
}

enum { NODES = 24, FAR = 1000 };

struct model {
    unsigned distance[NODES][NODES];
    enum root_kind roots[NODES];
};

static void make_graph(struct model *model, struct graph *graph, struct random *random)
{
    uint64_t density = 1 + random_below(random, 4);
    for (uint32_t from = 0; from < NODES; from++) {
        for (uint32_t to = 0; to < NODES; to++)
            model->distance[from][to] = from == to ? 0 : FAR;
        for (uint64_t left = random_below(random, density + 1); left; left--) {
            uint32_t to = (uint32_t)random_below(random, NODES);
            graph_add_pointer(graph, from, to);
            model->distance[from][to] = from != to;
        }
        uint64_t draw = random_below(random, 30);
        model->roots[from] = draw == 0 ? ROOT_MEMORY : draw == 1 ? ROOT_STACK : ROOT_NONE;
        if (model->roots[from])
            graph_add_root(graph, from, model->roots[from], 0);
    }
    for (uint32_t via = 0; via < NODES; via++) {
        for (uint32_t pair = 0; pair < NODES * NODES; pair++) {
            unsigned *direct = &model->distance[pair / NODES][pair % NODES];
            *direct =
                MINIMUM(*direct, model->distance[pair / NODES][via] + model->distance[via][pair % NODES]);
        }
    }
}

static unsigned distance_from(const struct model *model, enum root_kind kind, uint32_t block)
{
    unsigned nearest = FAR;
    for (uint32_t root = 0; root < NODES; root++)
        nearest = model->roots[root] == kind ? MINIMUM(nearest, model->distance[root][block]) : nearest;
    return nearest;
}

// Of a ring that no other block leads to, exactly one stands for all.
static void check_lost(const struct model *model, const uint8_t *fates, uint32_t block)
{
    unsigned in_ring = 0, from_outside = 0, leaders = 0;
    for (uint32_t other = 0; other < NODES; other++) {
        bool leads_here = model->distance[other][block] < FAR,
             is_led_to = model->distance[block][other] < FAR;
        in_ring += leads_here && is_led_to;
        from_outside += leads_here && !is_led_to;
        leaders += leads_here && is_led_to && fates[other] == FATE_LOST_IN_CYCLE;
    }
    assert_true(fate_is_lost(fates[block]));
    assert_int_equal(fates[block] == FATE_UNREFERENCED, in_ring == 1 && !from_outside);
    assert_int_equal(leaders, in_ring > 1 && !from_outside);
}

UNIT_TEST(fates_and_chains_follow_from_the_pointers)
{
    struct random random = {2};
    for (int round = 0; round < 3000; round++) {
        struct model model;
        struct graph graph;
        uint8_t fates[NODES] = {0};
        struct holder holders[NODES] = {0};
        graph_init(&graph, NODES, fates, holders);
        make_graph(&model, &graph, &random);
        graph_decide(&graph, true);
        for (uint32_t block = 0; block < NODES; block++) {
            unsigned anchor = distance_from(&model, ROOT_MEMORY, block),
                     stack = distance_from(&model, ROOT_STACK, block);
            unsigned steps = 0;
            for (uint32_t at = block; !holders[at].kind && holders[at].where;
                 at = (uint32_t)holders[at].where - 1) {
                assert_int_equal(model.distance[holders[at].where - 1][at], 1);
                assert_true(++steps < NODES);
            }
            if (anchor < FAR || stack < FAR) {
                assert_int_equal(fates[block], anchor < FAR ? FATE_ANCHORED : FATE_STACK_ONLY);
                assert_int_equal(steps, anchor < FAR ? anchor : stack);
            } else {
                check_lost(&model, fates, block);
            }
        }
        graph_deinit(&graph);
    }
}

UNIT_TEST(a_long_scattered_list_is_followed_to_its_end)
{
    enum { COUNT = 100003, STRIDE = 30011, CUT = 70000 };
    AUTO_FREE uint8_t *fates = must_calloc(COUNT, 1);
    struct graph graph;
    graph_init(&graph, COUNT, fates, NULL);
    for (uint64_t step = 0; step + 1 < COUNT; step++) {
        if (step + 1 != CUT)
            graph_add_pointer(&graph, step * STRIDE % COUNT, (step + 1) * STRIDE % COUNT);
    }
    graph_add_root(&graph, 0, ROOT_MEMORY, 0);
    graph_decide(&graph, true);
    assert_non_null(graph.ahead);
    for (uint64_t step = 0; step < COUNT; step++)
        assert_int_equal(fates[step * STRIDE % COUNT], step < CUT    ? FATE_ANCHORED
                                                       : step == CUT ? FATE_UNREFERENCED
                                                                     : FATE_LOST_INDIRECTLY);
    graph_deinit(&graph);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_address_is_found_in_the_block_that_has_it),
        cmocka_unit_test(fates_and_chains_follow_from_the_pointers),
        cmocka_unit_test(a_long_scattered_list_is_followed_to_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
