// C++ objects of known types, some held and some lost, and text that must not get into a trace.
#include "scrub.h"
#include <stdexcept>

struct Shape {
    virtual ~Shape() = default;
    Shape *next = nullptr;
};

struct Named {
    virtual ~Named() = default;
};

namespace ui
{
template <typename T> struct Widget : Shape, Named {
    T values[4] = {};
};
} // namespace ui

namespace
{
struct Hidden : Shape {
    char secret[64] = "";
};
} // namespace

Shape *volatile scene;
Named *volatile by_second_base;
std::exception *volatile from_library;

FRAME void build()
{
    for (int i = 0; i < 100; i++) {
        Shape *shape = i ? new Shape : new ui::Widget<int>;
        shape->next = scene;
        scene = shape;
    }
    for (int i = 0; i < 30; i++)
        snprintf(static_cast<Hidden *>(keep(new Hidden))->secret, sizeof(Hidden::secret), "pass%s",
                 getenv("SECRET"));
    by_second_base = new ui::Widget<double>;
    from_library = new std::bad_alloc; // NOLINT(bugprone-throw-keyword-missing)
}

int main()
{
    build();
    scrub();
    begin();
    return finish();
}
