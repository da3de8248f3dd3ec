// The program of the snapshots in this folder. It has typed and untyped blocks of every reachability. With an
// argument, it overwrites a chunk's header, so that its lost blocks are undecided.
#include "scrub.h"

struct Node {
    virtual ~Node() = default;
    Node *next = nullptr;
};

namespace ui
{
template <typename T> struct Widget : Node {
    T values[6] = {};
};
} // namespace ui

Node *volatile scene;
char *volatile text;

template <typename T> static Node *make_list(int count)
{
    Node *first = nullptr;
    while (count--) {
        Node *node = new T;
        node->next = first;
        first = node;
    }
    return first;
}

FRAME void build(bool corrupts)
{
    scene = make_list<ui::Widget<int>>(20);
    keep(make_list<Node>(10));
    Node *ring = make_list<ui::Widget<double>>(3);
    ring->next->next->next = ring;
    keep(ring);
    for (int i = 0; i < 4; i++)
        keep(calloc(1, 200));
    text = static_cast<char *>(calloc(1, 1000));
    keep(calloc(1, 2000));
    if (corrupts)
        memset(static_cast<char *>(keep(text)) + 1000, 0xff, 8);
}

int main(int argc, char **)
{
    Node *volatile local = make_list<Node>(5);
    build(argc > 1);
    scrub();
    begin();
    return finish() + !local;
}
