// An HTTP server with a pool of threads, caches and sessions. It listens on the unix socket that is its
// argument. LEAK names the leak to plant, if any.
#include <condition_variable>
#include <cstdio>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <sys/socket.h>
#include <sys/un.h>
#include <thread>
#include <unistd.h>
#include <unordered_map>
#include <vector>

struct Session {
    std::string token = std::string(800, 't');
    long visits = 0;
};

struct Watcher {
    std::shared_ptr<Watcher> peer;
    char state[2400];
};

struct Sale {
    long number;
    double prices[15];
};

static std::string leak;
static std::mutex state_lock, queue_lock;
static std::condition_variable has_work;
static std::deque<std::function<void()>> work;
static std::list<std::pair<long, std::vector<std::string>>> by_age;
static std::unordered_map<long, decltype(by_age)::iterator> recommendations;
static std::map<long, std::shared_ptr<Session>> sessions;
static std::deque<std::string> log_lines;
static std::unordered_map<long, std::string> receipts;
static std::vector<Sale> sales;
static char *volatile last_note;

static const std::vector<std::string> &recommend(long customer)
{
    auto found = recommendations.find(customer);
    if (found != recommendations.end()) {
        by_age.splice(by_age.begin(), by_age, found->second);
        return found->second->second;
    }
    by_age.emplace_front(customer, std::vector<std::string>());
    for (long step = 0; step < 12; step++)
        by_age.front().second.push_back("sku-" + std::to_string(customer * step % 5000) + " is bought too");
    recommendations[customer] = by_age.begin();
    if (by_age.size() > 4000) {
        recommendations.erase(by_age.back().first);
        by_age.pop_back();
    }
    return by_age.front().second;
}

// Sessions expire in sweeps, and the log is written in batches.
static void keep_books(long number, long customer)
{
    sessions[number] = std::make_shared<Session>();
    if (number % 250 == 0)
        sessions.erase(sessions.begin(), sessions.lower_bound(number - 1000));
    log_lines.push_back("served order " + std::to_string(number) + " of " + std::to_string(customer));
    if (log_lines.size() > 700)
        log_lines.clear();
}

static void plant(long number, const std::string &page)
{
    if (leak == "map") {
        receipts.emplace(number, page + page + page + page + page + page); // leak: map
    } else if (leak == "cycle") {
        std::shared_ptr<Watcher> both[2];
        for (auto &watcher : both)
            watcher = std::make_shared<Watcher>(); // leak: cycle
        both[0]->peer = both[1];
        both[1]->peer = both[0];
    } else if (leak == "vector") {
        for (int line = 0; line < 40; line++)
            sales.push_back(Sale{number}); // leak: vector
    } else if (leak == "slow" && number % 20 == 0) {
        last_note = strndup(page.c_str(), 200); // leak: slow
    }
}

static void serve(int connection)
{
    char request[1024] = "";
    long number = 0;
    if (read(connection, request, sizeof request - 1) > 0 &&
        sscanf(request, "GET /orders/%ld", &number) == 1) {
        long customer = number * 7919 % 100003;
        std::ostringstream page;
        for (long step = 0; step < 12 + number % 9; step++)
            page << "<p>sku-" << (number + step) % 5000 << " wrap it wrap it wrap it wrap it for "
                 << customer;
        std::lock_guard<std::mutex> guard(state_lock);
        page << recommend(customer).front();
        keep_books(number, customer);
        plant(number, page.str());
        dprintf(connection, "HTTP/1.0 200 OK\r\n\r\n%s", page.str().c_str());
    }
    close(connection);
}

static void run_jobs()
{
    for (;;) {
        std::unique_lock<std::mutex> guard(queue_lock);
        has_work.wait(guard, [] { return !work.empty(); });
        auto job = std::move(work.front());
        work.pop_front();
        guard.unlock();
        job();
    }
}

int main(int argc, char **argv)
{
    sockaddr_un address = {AF_UNIX};
    int listener = socket(AF_UNIX, SOCK_STREAM, 0);
    leak = getenv("LEAK") ? getenv("LEAK") : "";
    snprintf(address.sun_path, sizeof address.sun_path, "%s", argv[argc - 1]);
    if (bind(listener, reinterpret_cast<sockaddr *>(&address), sizeof address) != 0 ||
        listen(listener, 64) != 0)
        return 1;
    for (int thread = 0; thread < 4; thread++)
        std::thread(run_jobs).detach();
    puts("ready");
    fflush(stdout);
    for (int connection; (connection = accept(listener, nullptr, nullptr)) >= 0; has_work.notify_one()) {
        std::lock_guard<std::mutex> guard(queue_lock);
        work.emplace_back([connection] { serve(connection); });
    }
    return 1;
}
