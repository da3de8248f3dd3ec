// A service's state hangs off one function-static object. The question is which member holds what.
// build: g++ -O2 -g
// build: g++ -O2 -g -Wl,--no-as-needed -ljemalloc
// modes: attach run
// expect: sessions_ 40960000..43800000
// expect: history 40960000..41100000
// expect: routes_ 5120000..5800000
// expect: backlog_ 2048000..2150000
// most-lines: 300
// secret: token-7f3a
#include "target.h"
#include <deque>
#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

struct Session {
    long user;
    std::vector<char> history;
};

struct Job {
    char input[2048];
};

class Service
{
  public:
    static Service &instance()
    {
        static Service service;
        return service;
    }
    void open(int n)
    {
        sessions_["token-7f3a-with-a-long-tail-" + std::to_string(n)].reset(
            new Session{n, std::vector<char>(4096)});
    }
    void route(int n)
    {
        routes_[n] = std::string(1023, 'r');
    }
    void queue()
    {
        backlog_.push_back(std::make_unique<Job>());
    }

  private:
    std::unordered_map<std::string, std::shared_ptr<Session>> sessions_;
    std::map<int, std::string> routes_;
    std::deque<std::unique_ptr<Job>> backlog_;
};

int main()
{
    begin();
    for (int i = 0; i < 10000; i++)
        Service::instance().open(i);
    for (int i = 0; i < 5000; i++)
        Service::instance().route(i);
    for (int i = 0; i < 1000; i++)
        Service::instance().queue();
    _exit(finish());
}
