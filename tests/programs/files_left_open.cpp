// Makes the C and C++ libraries take their one-time blocks, and never closes as many files as its
// argument says.
#include <clocale>
#include <cstdlib>
#include <ctime>
#include <iostream>
#include <thread>

int main(int argc, char **argv)
{
    tzset();
    std::setlocale(LC_ALL, "C.UTF-8");
    std::thread([] {}).join();
    std::cout << tzname[0] << std::endl;
    for (long left = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 0; left > 0; left--)
        std::fgetc(std::fopen("/dev/zero", "r")); // NOLINT(clang-analyzer-unix.Stream): the leak
    return 0;
}
