// Checks the block index, the search for pointers and their graph against naive models on seeded random
// input, and a core's page size.
#include "reader/heap/holders/dominators.h"
#include "reader/heap/holders/lost_holders.h"
#include "reader/heap/scan/pointers.h"
#include "reader/trace/table_reader.h"
#include "tests/fuzz/small_core.h"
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

UNIT_TEST(the_quick_search_finds_a_pointer_at_any_byte)
{
    enum { BLOCKS = 40, BYTES = 1024, PIECE = 256, AT = 1 << 20 };
    static const uint64_t starts[] = {0x55fffffff800, 0x56ffffffff00, 0x7f1234560000, 0x100000000};
    static _Alignas(MACHINE_COMPARED_BYTES) uint8_t room[MACHINE_COMPARED_BYTES + BYTES];
    uint8_t *bytes = room + MACHINE_COMPARED_BYTES;
    struct random random = {3};
    size_t total = 0;
    for (int round = 0; round < 400; round++) {
        struct heap_block blocks[BLOCKS];
        struct block_index index;
        for (uint64_t i = 0; i < BLOCKS; i++)
            blocks[i] = (struct heap_block){starts[round % 4] + 400 * i, random_below(&random, 400)};
        block_index_init(&index, blocks, BLOCKS);
        for (size_t i = 0; i < BYTES; i++)
            bytes[i] = (uint8_t)random_below(&random, round % 3 ? 256 : 1);
        for (int i = 0; i < 40; i++) {
            uint64_t word =
                blocks[random_below(&random, BLOCKS)].start + random_below(&random, i % 2 ? 400 : 20);
            word |= random_below(&random, i % 3 ? 1 : 1 << 16) << 48;
            memcpy(bytes + random_below(&random, BYTES - 7), &word, sizeof word);
        }
        struct pointer_finder *finder = pointer_finder_new(&index);
        for (size_t start = 0, place = 0; start < BYTES; start += PIECE) {
            size_t count, next = 0;
            const struct pointer *found = pointer_finder_search(
                finder, &(struct piece){AT + start, AT + start + PIECE, (uint64_t *)(bytes + start)}, &count);
            for (uint64_t word; place + sizeof word <= start + PIECE; place++) {
                memcpy(&word, bytes + place, sizeof word);
                uint32_t target = pointer_target(&index, word, AT + place);
                // Only an aligned pointer may have a tag in the byte that its address ends in.
                if (target == ID_NONE || (place % WORD_SIZE && word >> 47 & 1))
                    continue;
                assert_true(next < count);
                assert_int_equal(found[next].place, AT + place);
                assert_int_equal(found[next++].target, target);
            }
            assert_int_equal(next, count);
            total += count;
        }
        pointer_finder_free(finder);
        block_index_deinit(&index);
    }
    assert_true(total > 4000);
}

static uint32_t of_any_length(struct random *random)
{
    uint32_t number = (uint32_t)random_below(random, (uint64_t)1 << random_below(random, 33));
    return random_below(random, 8) ? number : ~number;
}

static struct four any_four(struct random *random)
{
    struct four four;
    for (size_t i = 0; i < LENGTH(four.numbers); i++)
        four.numbers[i] = of_any_length(random);
    return four;
}

UNIT_TEST(a_packed_queue_returns_what_it_was_given)
{
    struct random sizes = {5}, pushed = {6}, taken = {6};
    struct packed_queue queue = {0};
    size_t waiting = 0;
    for (int round = 0; round < 30; round++) {
        for (uint64_t left = random_below(&sizes, 50000); left; left--, waiting++)
            packed_queue_push(&queue, any_four(&pushed));
        struct four found;
        for (uint64_t left = round % 5 == 4 ? waiting : random_below(&sizes, waiting); left;
             left--, waiting--) {
            struct four wanted = any_four(&taken);
            assert_true(packed_queue_take(&queue, &found));
            assert_memory_equal(&found, &wanted, sizeof found);
        }
        assert_true(waiting || !packed_queue_take(&queue, &found));
    }
    packed_queue_deinit(&queue);
}

typedef VECTOR(struct edge) edge_vector;

static void assert_lists_equal(const struct edge_lists *lists, const edge_vector *model, uint32_t nodes)
{
    for (uint32_t node = 0; node < nodes; node++) {
        struct edge_cursor cursor = edges_of(lists, node);
        struct edge found;
        vector_for_each(wanted, &model[node]) {
            assert_true(edges_next(&cursor, &found));
            assert_memory_equal(&found, wanted, sizeof found);
        }
        assert_false(edges_next(&cursor, &found));
    }
}

static bool is_multiple(const void *factor, uint32_t node)
{
    return node % *(const uint32_t *)factor == 0;
}

UNIT_TEST(packed_lists_keep_their_edges_in_order)
{
    enum { MOST = 100, LONG_RUN = 10000 };
    struct random random = {7};
    size_t wide = 0;
    for (int round = 0; round < 100; round++) {
        edge_vector model[MOST] = {0};
        struct packed_queue queue = {0};
        AUTO(edge_lists) lists;
        uint32_t nodes = (uint32_t)random_below(&random, MOST);
        bool is_queued = round % 2;
        for (uint32_t run = 0; run < nodes; run++) {
            uint32_t from = (uint32_t)random_below(&random, nodes);
            for (uint64_t left = random_below(&random, run % 40 ? 4 : LONG_RUN); left; left--) {
                struct four four = any_four(&random);
                struct edge edge = {four.numbers[0], is_queued ? 0 : four.numbers[1], four.numbers[2],
                                    .weakness = four.numbers[3]};
                vector_push(&model[from], edge);
                if (is_queued)
                    edge_queue_push(&queue, from, edge);
            }
        }
        if (is_queued) {
            edge_lists_init_from(&lists, nodes, &queue);
        } else {
            edge_lists_init(&lists, nodes);
            for (uint32_t node = 0; node < nodes; node++) {
                vector_for_each(edge, &model[node])
                    edge_lists_add(&lists, node, *edge);
            }
            edge_lists_end(&lists, nodes);
        }
        assert_lists_equal(&lists, model, nodes);
        wide += lists.wide_starts.count > 0;
        edge_lists_keep(&lists, is_multiple, &(uint32_t){2});
        for (uint32_t node = 1; node < nodes; node += 2)
            model[node].count = 0;
        assert_lists_equal(&lists, model, nodes);
        for (uint32_t node = 0; node < nodes; node++)
            vector_deinit(&model[node]);
    }
    assert_true(wide > 10);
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
            graph_add_pointer(graph, from, (struct edge){to});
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

// In a cycle that no other block reaches, exactly one block represents the cycle.
static void check_lost(const struct model *model, const uint8_t *reachabilities, uint32_t block)
{
    unsigned in_ring = 0, from_outside = 0, leaders = 0;
    for (uint32_t other = 0; other < NODES; other++) {
        bool leads_here = model->distance[other][block] < FAR,
             is_led_to = model->distance[block][other] < FAR;
        in_ring += leads_here && is_led_to;
        from_outside += leads_here && !is_led_to;
        leaders += leads_here && is_led_to && reachabilities[other] == REACH_LOST_IN_CYCLE;
    }
    assert_true(reachability_is_lost(reachabilities[block]));
    assert_int_equal(reachabilities[block] == REACH_UNREFERENCED, in_ring == 1 && !from_outside);
    assert_int_equal(leaders, in_ring > 1 && !from_outside);
}

UNIT_TEST(reachability_and_chains_follow_from_the_pointers)
{
    struct random random = {2};
    for (int round = 0; round < 3000; round++) {
        struct model model;
        struct graph graph;
        uint8_t reachabilities[NODES] = {0};
        struct holder holders[NODES] = {0};
        graph_init(&graph, NODES, reachabilities, holders);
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
                assert_int_equal(reachabilities[block], anchor < FAR ? REACH_ANCHORED : REACH_STACK_ONLY);
                assert_int_equal(steps, anchor < FAR ? anchor : stack);
            } else {
                check_lost(&model, reachabilities, block);
            }
        }
        graph_deinit(&graph);
    }
}

enum { BUCKETS = 6 };

// Each block has a bit of its own as its size, so that a sum of sizes tells its blocks.
static struct traced_block describe(const void *context, uint32_t block)
{
    return (struct traced_block){((const uint32_t *)context)[block], (uint64_t)1 << block};
}

// Gives each block a bit for each bucket that the record says leads to it.
static void read_holders(const buffer *record, unsigned holders[NODES])
{
    AUTO_FREE VECTOR(unsigned) sets = {0};
    struct cursor cursor = cursor_over(record->items, record->count);
    struct table_reader table = table_read(&cursor);
    vector_push(&sets, 0);
    for (uint64_t row[SET_COLUMNS]; table_next_row(&table, row, SET_COLUMNS);) {
        unsigned set =
            sets.items[sets.count - row[SET_BASE]] | sets.items[row[SET_OTHER]] | 1U << row[SET_BUCKET] >> 1;
        vector_push(&sets, set);
    }
    table = table_read(&cursor);
    for (uint64_t row[HELD_COLUMNS]; table_next_row(&table, row, HELD_COLUMNS);) {
        for (uint32_t block = 0; block < NODES; block++)
            holders[block] |= row[HELD_BYTES] >> block & 1 ? sets.items[row[HELD_SET]] : 0;
    }
    assert_false(cursor.failed);
}

UNIT_TEST(the_trace_tells_which_buckets_lead_to_each_lost_block)
{
    struct random random = {4};
    for (int round = 0; round < 2000; round++) {
        struct model model;
        struct graph graph;
        uint8_t reachabilities[NODES] = {0};
        uint32_t buckets[NODES];
        unsigned holders[NODES] = {0};
        AUTO_FREE buffer record = {0};
        graph_init(&graph, NODES, reachabilities, NULL);
        make_graph(&model, &graph, &random);
        graph_decide(&graph, true);
        for (uint32_t block = 0; block < NODES; block++)
            buckets[block] = (uint32_t)random_below(&random, BUCKETS);
        lost_holders_put(&record, &graph, describe, buckets);
        read_holders(&record, holders);
        for (uint32_t block = 0; block < NODES; block++) {
            unsigned own = 1U << buckets[block], wanted = own;
            for (uint32_t other = 0; other < NODES && reachability_is_lost(reachabilities[block]); other++)
                wanted |= model.distance[other][block] < FAR ? 1U << buckets[other] : 0;
            assert_int_equal(holders[block] | own, wanted);
        }
        graph_deinit(&graph);
    }
}

UNIT_TEST(a_long_scattered_list_is_followed_to_its_end)
{
    enum { COUNT = 100003, STRIDE = 30011, CUT = 70000 };
    AUTO_FREE uint8_t *reachabilities = must_calloc(COUNT, 1);
    struct graph graph;
    graph_init(&graph, COUNT, reachabilities, NULL);
    for (uint32_t block = 0; block < COUNT; block++) {
        uint32_t next = (block + STRIDE) % COUNT;
        if (next && next != (uint64_t)CUT * STRIDE % COUNT)
            graph_add_pointer(&graph, block, (struct edge){next});
    }
    graph_add_root(&graph, 0, ROOT_MEMORY, 0);
    graph_decide(&graph, true);
    assert_non_null(graph.ahead);
    for (uint64_t step = 0; step < COUNT; step++)
        assert_int_equal(reachabilities[step * STRIDE % COUNT], step < CUT    ? REACH_ANCHORED
                                                                : step == CUT ? REACH_UNREFERENCED
                                                                              : REACH_LOST_INDIRECTLY);
    graph_deinit(&graph);
}

// Returns the page size that the space of a one-segment core gets, or 0 if the core is refused.
static uint64_t page_size_of_core(uint64_t stated, uint64_t segment_size)
{
    static struct small_core bytes;
    struct core core;
    struct error error;
    small_core_init(&bytes);
    bytes.page_size.content.a_un.a_val = stated;
    bytes.header.e_phnum = 2;
    bytes.segments[1].p_filesz = bytes.segments[1].p_memsz = segment_size;
    AUTO_CLOSE int file = memfd_create("core", 0);
    assert_true(write_fully(file, &bytes, sizeof bytes));
    uint64_t page_size = core_init(&core, file, -1, &error) ? core.space.page_size : 0;
    if (page_size)
        assert_int_equal(space_word(&core.space, CONSTANTS + 8), CONSTANTS + 24);
    core_deinit(&core);
    return page_size;
}

UNIT_TEST(a_core_is_read_with_its_own_page_size)
{
    assert_int_equal(page_size_of_core(4 << 10, 12 << 10), 4 << 10);
    assert_int_equal(page_size_of_core(16 << 10, 16 << 10), 16 << 10);
    assert_int_equal(page_size_of_core(16 << 10, 12 << 10), 0);
}

enum { MOST_NODES = 24, MOST_EDGES_EACH = 4 };

// Returns a bit for each node that the root reaches without passing `removed`.
static uint32_t reached_without(const struct holder_graph *graph, uint32_t removed)
{
    uint32_t reached = 1U << ROOT_NODE;
    for (uint32_t before = 0; before != reached;) {
        before = reached;
        for (uint32_t node = 0; node < graph->count; node++) {
            for_each_held(edge, graph, node)
                reached |= before >> node & 1 && edge->target != removed ? 1U << edge->target : 0;
        }
    }
    return reached;
}

static void assert_the_needed_nodes_suffice(const struct holder_graph *graph, const struct dominators *all)
{
    AUTO_FREE uint64_t *needed = dominators_needed(graph);
    AUTO(dominators) some;
    dominators_init(&some, graph, needed);
    for (uint32_t i = 0; i < all->count; i++) {
        for_each_held(edge, graph, all->order[i])
            assert_int_equal(all->of_node[edge->target],
                             node_set_has(needed, edge->target) ? some.of_node[edge->target] : all->order[i]);
    }
}

UNIT_TEST(a_node_dominates_what_is_lost_without_it)
{
    struct random random = {1};
    for (int round = 0; round < 3000; round++) {
        uint32_t held[MOST_NODES] = {0};
        struct holder_graph graph = {2 + (uint32_t)random_below(&random, MOST_NODES - 1)};
        edge_lists_init(&graph.edges, graph.count);
        for (uint32_t node = 0; node < graph.count; node++) {
            for (uint64_t left = random_below(&random, MOST_EDGES_EACH + 1); left; left--)
                edge_lists_add(&graph.edges, node,
                               (struct edge){1 + (uint32_t)random_below(&random, graph.count - 1)});
        }
        edge_lists_end(&graph.edges, graph.count);
        AUTO(dominators) dominators;
        uint64_t all = UINT64_MAX;
        dominators_init(&dominators, &graph, &all);
        assert_the_needed_nodes_suffice(&graph, &dominators);
        uint32_t reached = reached_without(&graph, ID_NONE);
        assert_int_equal(dominators.count, __builtin_popcount(reached));
        for (uint32_t i = dominators.count; --i > 0;) {
            uint32_t node = dominators.order[i], following = 0;
            held[node] |= 1U << node;
            held[dominators.of_node[node]] |= held[node];
            assert_int_equal(held[node], reached & ~reached_without(&graph, node));
            for (int j = 0; j < __builtin_popcount(held[node]); j++)
                following |= 1U << dominators.order[i + (uint32_t)j];
            assert_int_equal(following, held[node]);
        }
        edge_lists_deinit(&graph.edges);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_core_is_read_with_its_own_page_size),
        cmocka_unit_test(an_address_is_found_in_the_block_that_has_it),
        cmocka_unit_test(a_packed_queue_returns_what_it_was_given),
        cmocka_unit_test(packed_lists_keep_their_edges_in_order),
        cmocka_unit_test(reachability_and_chains_follow_from_the_pointers),
        cmocka_unit_test(the_quick_search_finds_a_pointer_at_any_byte),
        cmocka_unit_test(the_trace_tells_which_buckets_lead_to_each_lost_block),
        cmocka_unit_test(a_node_dominates_what_is_lost_without_it),
        cmocka_unit_test(a_long_scattered_list_is_followed_to_its_end),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
