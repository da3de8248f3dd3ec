// Each container and smart pointer of the standard library leads to a member of the program's own type.
// build: g++ -O1 -g
// build: clang++ -O1 -gdwarf-4
// path: in_vector;[*];text 100
// path: in_deque;[*];text 300
// path: queue;[*] 10
// path: in_list;[*];text 100
// path: in_forward_list;[*];text 100
// path: in_map;[*];text 100
// path: in_hash;[*];text 100
// path: made_shared;[*];text 100
// path: shared;[*];text 100
// path: derived;[*];extra;text 100
// path: tree;item;text 255
// path: cache;by_age + by_key;text 100
// most-lines: 60
#include "target.h"
#include <deque>
#include <forward_list>
#include <list>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

struct Item {
    long number = 0;
    std::unique_ptr<char[]> text{new char[1000]()};
};

struct Base {
    virtual ~Base() = default;
};

template <typename Number> struct Derived : Base {
    Number number = 0;
    Item extra;
    virtual Number get()
    {
        return number;
    }
};

struct Tree {
    Tree *parent;
    Item item;
    std::vector<std::unique_ptr<Tree>> children;
    Tree(Tree *parent, int depth) : parent(parent)
    {
        for (int i = 0; i < 2 && depth; i++)
            children.emplace_back(new Tree(this, depth - 1));
    }
};

struct Cache {
    std::list<Item> by_age;
    std::map<int, std::list<Item>::iterator> by_key;
} cache;

std::vector<Item> in_vector;
std::deque<Item> in_deque;
std::deque<std::string> queue;
std::list<Item> in_list;
std::forward_list<Item> in_forward_list;
std::map<int, Item> in_map;
std::unordered_map<int, Item> in_hash;
std::vector<std::shared_ptr<Item>> made_shared, shared;
std::vector<std::weak_ptr<Item>> observers;
std::vector<std::unique_ptr<Base>> derived;
std::unique_ptr<Tree> tree;

int main()
{
    begin();
    // The texts that are freed here go to the other containers, while the deque still has their addresses.
    queue.resize(300, std::string(999, 'q'));
    queue.erase(queue.begin(), queue.begin() + 150);
    queue.resize(10);
    in_deque.resize(300);
    for (int i = 0; i < 100; i++) {
        in_vector.emplace_back();
        in_list.emplace_back();
        in_forward_list.emplace_front();
        in_map[i].number = in_hash[i].number = i;
        made_shared.push_back(std::make_shared<Item>());
        shared.emplace_back(new Item);
        observers.push_back(made_shared.back());
        derived.emplace_back(new Derived<unsigned long>);
        cache.by_key[i] = cache.by_age.emplace(cache.by_age.end());
    }
    tree.reset(new Tree(nullptr, 7));
    _exit(finish());
}
